package endpoint

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		text   string
		secure bool
		want   Endpoint
	}{
		{"a:1", false, Endpoint{Address: "a:1"}},
		{" a:65535 ", true, Endpoint{Address: "a:65535", TLS: true}},
		{"a", false, Endpoint{Address: "a:1883"}},
		{"a", true, Endpoint{Address: "a:8883", TLS: true}},
		{"mqtt://a/", true, Endpoint{Address: "a:1883"}},
		{"MQTTS://a", false, Endpoint{Address: "a:8883", TLS: true}},
		{"[::1]:2", false, Endpoint{Address: "[::1]:2"}},
	} {
		if got, err := parse(c.text, c.secure); err != nil || got != c.want {
			t.Errorf("%q: %+v, %v; want %+v", c.text, got, err, c.want)
		}
	}
}

func TestParseRefusesWithoutRepeatingAPassword(t *testing.T) {
	for _, text := range []string{
		"", ":1883", "a:0", "a:65536", "a:port", "::1", "a:1,b:2", "ws://a", "mqtt://", "mqtt://a/topic", "mqtt://a?x", "mqtt://a#x",
		"mqtt://me:secret@a", "me:secret@a:1", "mqtt://me:secret word@a", "mqtt://me:secret/word@a",
	} {
		if got, err := parse(text, false); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}
