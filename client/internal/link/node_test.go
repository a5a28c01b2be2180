package link_test

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/client/internal/link"
)

func TestParseNode(t *testing.T) {
	for _, c := range []struct {
		text   string
		secure bool
		want   link.Node
	}{
		{"a:1", false, link.Node{Address: "a:1"}},
		{" a:65535 ", true, link.Node{Address: "a:65535", TLS: true}},
		{"a", false, link.Node{Address: "a:1883"}},
		{"a", true, link.Node{Address: "a:8883", TLS: true}},
		{"mqtt://a/", true, link.Node{Address: "a:1883"}},
		{"MQTTS://a", false, link.Node{Address: "a:8883", TLS: true}},
		{"[::1]:2", false, link.Node{Address: "[::1]:2"}},
	} {
		if got, err := link.ParseNode(c.text, c.secure); err != nil || got != c.want {
			t.Errorf("%q: %+v, %v; want %+v", c.text, got, err, c.want)
		}
	}
}

func TestParseNodeRefusesWithoutRepeatingAPassword(t *testing.T) {
	for _, text := range []string{
		"", ":1883", "a:0", "a:65536", "a:port", "::1", "a:1,b:2", "ws://a", "mqtt://", "mqtt://a/topic", "mqtt://a?x", "mqtt://a#x",
		"mqtt://me:secret@a", "me:secret@a:1", "mqtt://me:secret word@a", "mqtt://me:secret/word@a",
	} {
		if got, err := link.ParseNode(text, false); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}
