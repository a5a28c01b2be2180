package node_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestHistoryDescribesEachMessage(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	if got := request(t, n, http.MethodGet, "/v1/history?topic=t").body; !strings.HasPrefix(got, `{"messages":[],"token":"`) {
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
		want.Messages[i].Version, want.Messages[i].Time, want.Messages[i].Token = m.Version, m.Time, m.Token
	}
	want.Token = got.Messages[1].Token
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
		expectFailure(t, ask(t, n, "u", token), http.StatusBadRequest, "other filters")
	})
	t.Run("in another cluster", func(t *testing.T) {
		expectFailure(t, ask(t, start(t, newConfig(t, "c")), "t", token), http.StatusGone, "another cluster")
	})
}

func TestHistoryGoesOnPastTheReplayThatItsTokenIsFrom(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	publish(t, n, mqtttest.Message("s/a", "a1"), mqtttest.Message("s/a", "a2"), mqtttest.Message("s/b", "b1"))
	events := openStream(t, n, "filter=s/%23&from=earliest").until("b1")
	publish(t, n, mqtttest.Message("s/a", "a3"), mqtttest.Message("s/a", "a4"))
	for i, want := range []string{"a2 a3 a4", "a3 a4"} {
		var got []string
		for page := (api.History{Next: events[i].Token}); page.Next != ""; {
			page = get[api.History](t, n, "/v1/history?topic=s/a&last=1&from="+page.Next)
			for _, m := range page.Messages {
				got = append(got, string(m.Payload))
			}
		}
		expectWords(t, "the pages", got, want)
	}
}

func TestEmptyPageMovesItsToken(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	from, other := post(t, n, "quiet", "1").Token, post(t, n, "busy", "2").Token
	if page := get[api.History](t, n, "/v1/history?topic=quiet&from="+from); len(page.Messages) > 0 || page.Token != other {
		t.Errorf("got %+v, want no messages and the token %s", page, other)
	}
}

func historyOf(t *testing.T, n *node.Node, query string) []string {
	t.Helper()
	return payloadsIn(get[api.History](t, n, "/v1/history?"+query))
}

func payloadsIn(page api.History) (payloads []string) {
	for _, m := range page.Messages {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}

func TestHistoryStartsWhereItIsAskedTo(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	fill(t, n, 4, 0)
	all := get[api.History](t, n, "/v1/history?topic=t").Messages
	east := time.FixedZone("", 2*3600)
	for query, want := range map[string]string{
		"last=2":               "2 3",
		"last=9":               "0 1 2 3",
		"from=1h&last=1":       "3",
		"from=" + all[1].Token: "2 3",
		"from=" + all[3].Token: "",
		// The + of the offset is not escaped.
		"from=" + all[0].Time.In(east).Format(time.RFC3339Nano):                       "0 1 2 3",
		"from=" + all[3].Time.Add(time.Millisecond).In(east).Format(time.RFC3339Nano): "",
	} {
		expectWords(t, query, historyOf(t, n, "topic=t&"+query), want)
	}
}

func TestPagesOfTheLastMessagesIgnoreLastOnceBegun(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	want := fill(t, n, 5, limits.PageBytes)[2:]
	var got []string
	for page := (api.History{Next: "earliest"}); page.Next != ""; post(t, n, "t", "newer") {
		page = get[api.History](t, n, "/v1/history?topic=t&last=3&from="+page.Next)
		for _, m := range page.Messages {
			got = append(got, string(m.Payload))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %d messages, want the last %d of the first request's", len(got), len(want))
	}
}
