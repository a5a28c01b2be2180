package node_test

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestRecordIsTheRetainedValue(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	const topic = "/a//../Zürich & co" // would not survive in a path
	route := "/v1/record?topic=" + url.QueryEscape(topic)
	expectValue := func(want string) (etag string) {
		t.Helper()
		a := request(t, n, http.MethodGet, route)
		if a.code != http.StatusOK || a.body != want {
			t.Fatalf("got status %d and %q, want %q", a.code, a.body, want)
		}
		if a.header.Get("Content-Type") != "application/octet-stream" || a.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("a browser could render this value: %v", a.header)
		}
		return a.header.Get("ETag")
	}

	publish(t, n, mqtttest.Message(topic, "not retained"))
	expectFailure(t, request(t, n, http.MethodGet, route), http.StatusNotFound, "has no retained value")

	publish(t, n, mqtttest.Retained(topic, "<html>"))
	first := expectValue("<html>")
	publish(t, n, mqtttest.Message(topic, "not retained"))
	if etag := expectValue("<html>"); etag != first {
		t.Errorf("a plain message moved the ETag from %s to %s", first, etag)
	}

	publish(t, n, mqtttest.Retained(topic, "\x00\xff"))
	history := get[api.History](t, n, "/v1/history?topic="+url.QueryEscape(topic)).Messages
	if etag := expectValue("\x00\xff"); etag <= first || etag != strconv.Quote(history[3].Version) {
		t.Errorf("the ETag is %s after %s, want the newer version %s", etag, first, history[3].Version)
	}

	publish(t, n, mqtttest.Retained(topic, ""))
	expectFailure(t, request(t, n, http.MethodGet, route), http.StatusNotFound, "has no retained value")
}

func TestHistoryDescribesEachMessage(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	if got := request(t, n, http.MethodGet, "/v1/history?topic=t").body; got != `{"messages":[]}`+"\n" {
		t.Errorf("an unknown topic has the history %s", got)
	}
	publish(t, n, mqtttest.Retained("t", "one"), mqtttest.Message("other", "two"), mqtttest.Message("t", ""))

	got := get[api.History](t, n, "/v1/history?topic=t&from=earliest")
	if len(got.Messages) != 2 {
		t.Fatalf("got %+v, want two messages", got)
	}
	origin := "a/" + get[api.Status](t, n, "/v1/status").Incarnation
	want := api.History{Messages: []api.Message{
		{Payload: []byte("one"), Origin: origin, Retain: true, Position: 1},
		{Payload: []byte{}, Origin: origin, Position: 3},
	}}
	for i, m := range got.Messages {
		if m.Version == "" || m.Time.Unix() <= 0 {
			t.Errorf("%+v lacks a version or a time", m)
		}
		want.Messages[i].Version, want.Messages[i].Time = m.Version, m.Time
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// fill publishes count numbered messages of at least size bytes to topic t.
func fill(t *testing.T, n *node.Node, count, size int) (payloads []string) {
	t.Helper()
	var messages []packets.Packet
	for i := range count {
		payloads = append(payloads, strconv.Itoa(i)+strings.Repeat(".", size))
		messages = append(messages, mqtttest.Message("t", payloads[i]))
	}
	publish(t, n, messages...)
	return payloads
}

func TestHistoryPagesThroughWhatWasThereAtFirst(t *testing.T) {
	for name, c := range map[string]struct{ count, size, pages int }{
		"exactly one page": {limits.PageMessages, 0, 1},
		"many messages":    {2*limits.PageMessages + 1, 0, 3},
		"large messages":   {3, limits.PageBytes, 3},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, newConfig(t, "a"))
			want := fill(t, n, c.count, c.size)

			var payloads, versions []string
			from := ""
			for page := 1; page <= c.pages; page++ {
				history := get[api.History](t, n, "/v1/history?topic=t&from="+from)
				for _, m := range history.Messages {
					payloads, versions = append(payloads, string(m.Payload)), append(versions, m.Version)
				}
				if from = history.Next; (from == "") != (page == c.pages) {
					t.Fatalf("page %d of %d has next %q", page, c.pages, from)
				}
				publish(t, n, mqtttest.Message("t", "newer than the first page"))
			}
			if !slices.Equal(payloads, want) {
				t.Errorf("got %d messages, want the first %d in order", len(payloads), len(want))
			}
			if !slices.IsSorted(versions) {
				t.Error("the versions do not sort as text")
			}
		})
	}
}

func TestHistoryTokens(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	payloads := fill(t, n, 2, limits.PageBytes)
	token := get[api.History](t, n, "/v1/history?topic=t").Next
	ask := func(t *testing.T, n *node.Node, topic, from string) answer {
		return request(t, n, http.MethodGet, "/v1/history?topic="+topic+"&from="+from)
	}

	t.Run("on another node", func(t *testing.T) {
		config := newConfig(t, "b")
		config.Join = []string{n.ClusterAddr()}
		page := get[api.History](t, start(t, config), "/v1/history?topic=t&from="+token)
		if len(page.Messages) != 1 || string(page.Messages[0].Payload) != payloads[1] {
			t.Errorf("got %d messages, want the second alone", len(page.Messages))
		}
	})
	t.Run("garbled", func(t *testing.T) {
		for _, from := range []string{"x", "yesterday", token[:len(token)-2], token + "AA", "B" + token[1:]} {
			expectFailure(t, ask(t, n, "t", from), http.StatusBadRequest, "garbled")
		}
	})
	t.Run("for another topic", func(t *testing.T) {
		expectFailure(t, ask(t, n, "u", token), http.StatusBadRequest, "another topic")
	})
	t.Run("in another cluster", func(t *testing.T) {
		expectFailure(t, ask(t, start(t, newConfig(t, "c")), "t", token), http.StatusGone, "another cluster")
	})
	t.Run("on a node that has yet to join", func(t *testing.T) {
		expectFailure(t, ask(t, launchWaiting(t), "t", token), http.StatusServiceUnavailable, "try again")
	})
}
