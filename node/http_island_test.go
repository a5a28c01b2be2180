package node_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// gauges reads BraidMQ's own metrics, by name without the prefix.
func gauges(t *testing.T, n *node.Node) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(request(t, n, http.MethodGet, "/metrics").ok(t).body) {
		if sample, ours := strings.CutPrefix(strings.TrimSpace(line), "braidmq_"); ours {
			name, text, _ := strings.Cut(sample, " ")
			value, err := strconv.ParseFloat(text, 64)
			must(t, err)
			values[name] = value
		}
	}
	return values
}

func TestMetricsHaveTheStatus(t *testing.T) {
	config := newConfig(t, "a")
	config.Ack, config.OriginLogSize = node.AckLocal, 3*limits.MiB
	n := start(t, config)
	mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"}).Publish(mqtttest.Message("t", "1"), mqtttest.Message("t", "2"))
	eventually.Check(t, func() error {
		bytes := get[api.Status](t, n, "/v1/status").OriginLog.Bytes
		want := map[string]float64{
			"ready": 1, "island": 0, "position": 2, "connections": 1, "sessions": 1, "reload_failed": 0,
			"unshipped_entries": 0, "unshipped_oldest_seconds": 0, "clock_offset_seconds": 0, "damaged": 0,
			"origin_log_bytes": float64(max(bytes, 1)), "origin_log_limit_bytes": 3 * limits.MiB, "origin_log_lost_entries": 0,
			"messages_received_total": 2, "messages_sent_total": 0, "late_messages_total": 0,
		}
		got := gauges(t, n)
		maps.DeleteFunc(got, func(name string, _ float64) bool { _, wanted := want[name]; return !wanted })
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("-want +got: %s", diff)
		}
		return nil
	})
	if got := gauges(t, launchWaiting(t)); got["ready"] != 0 || got["origin_log_limit_bytes"] == 0 {
		t.Errorf("a node without a cluster has %v", got)
	}
}

func (c trio) makeIsland(t *testing.T) *node.Node {
	c.awaitQuorumOfLast(t)
	c.cutOffLast()
	awaitStatus(t, c.nodes[2], "an island", func(s api.Status) bool { return s.Island && s.Ready })
	return c.nodes[2]
}

func retain(t *testing.T, n *node.Node, topic, payload string) api.Receipt {
	t.Helper()
	return decode[api.Receipt](t, send(t, n, http.MethodPost, "/v1/publish?retain=true&topic="+topic, payload))
}

func awaitStale(t *testing.T, n *node.Node, topic string, code int, value string) (a answer) {
	t.Helper()
	eventually.Check(t, func() error {
		if a = request(t, n, http.MethodGet, "/v1/record?stale=true&topic="+topic); a.code == http.StatusOK && a.body != value {
			return fmt.Errorf("%s is %q, want %q", topic, a.body, value)
		}
		return hasStatus(a, code)
	})
	return a
}

func testIsland(t *testing.T) {
	c := startTrio(t, node.AckLocal)
	majority := c.nodes[0]
	here, there := openStream(t, c.nodes[2], "filter=s/%23"), openStream(t, majority, "filter=s/%23")
	retain(t, majority, "s/both", "b0")
	base := retain(t, majority, "s/deleted", "d0").Position
	island := c.makeIsland(t)
	request(t, island, http.MethodGet, "/readyz").ok(t)

	retain(t, majority, "s/both", "m1")
	if got := retain(t, island, "s/site", "i1"); got != (api.Receipt{Ack: "local"}) {
		t.Errorf("the receipt is %+v, want no position and no token", got)
	}
	retain(t, island, "s/both", "i2")
	retain(t, island, "s/deleted", "")
	awaitStale(t, island, "s/deleted", http.StatusNotFound, "")
	etag := awaitStale(t, island, "s/both", http.StatusOK, "i2").etag()
	retain(t, majority, "s/site", "m2")

	// The fork's positions are in no answer.
	expectWords(t, "stale history", historyOf(t, island, "topic=s/both&stale=true"), "b0")
	begunThere := openStream(t, island, "filter=s/%23&stale=true")
	s := awaitStatus(t, island, "a backlog that ages", func(s api.Status) bool { return s.OriginLog.OldestSeconds > 0 })
	if l := s.OriginLog; !s.Island || !s.Ready || s.Position != base || l.Unshipped < 3 || l.Bytes == 0 || l.LimitBytes != limits.MiB || l.Lost != 0 {
		t.Errorf("got %+v, want a ready island at position %d with its writes unshipped", s, base)
	}
	if g := gauges(t, island); g["island"] != 1 || g["ready"] != 1 || g["unshipped_entries"] < 3 || g["unshipped_oldest_seconds"] < s.OriginLog.OldestSeconds {
		t.Errorf("the metrics are %v after the status %+v", g, s.OriginLog)
	}

	c.heal()
	awaitStatus(t, island, "the heal", func(s api.Status) bool {
		return !s.Island && s.OriginLog == api.OriginLog{Bytes: s.OriginLog.Bytes, LimitBytes: limits.MiB}
	})
	c.awaitQuorumOfLast(t)
	post(t, island, "s/end", "end")
	expectWords(t, "the island's stream", payloadsOf(here.until("end")), "b0 d0 m1 m2 i1 i2 ")
	expectWords(t, "the majority's stream", payloadsOf(there.until("end")), "b0 d0 m1 m2 i1 i2 ")
	expectWords(t, "a stream from the cut", payloadsOf(begunThere.until("end")), "m1 m2 i1 i2 ")
	for _, n := range []*node.Node{majority, island} {
		both, site := request(t, n, http.MethodGet, "/v1/record?topic=s/both").ok(t), request(t, n, http.MethodGet, "/v1/record?topic=s/site").ok(t)
		expectWords(t, "the newer of each side's values, and the island's ETag", []string{both.body, site.body, both.etag()}, "i2 m2 "+etag)
	}
}

// The request comes before the node is an island, and its barrier passes while it still is one.
func testBarrierAcrossAnIsland(t *testing.T) {
	c := startTrio(t, node.AckLocal)
	send(t, c.nodes[2], http.MethodPut, record, "old").ok(t)
	eventually.Check(t, func() error {
		c.awaitQuorumOfLast(t)
		c.cutOffLast()
		value := mqtttest.Unique()
		send(t, c.nodes[0], http.MethodPut, record, value).ok(t)
		read := beginRaw(t, c.nodes[2], http.MethodGet, record, 0)
		awaitStatus(t, c.nodes[2], "an island", func(s api.Status) bool { return s.Island })
		c.heal()
		a := read.answer(t)
		if a.code == http.StatusOK && a.body != value {
			t.Errorf("read %q after %q was acknowledged", a.body, value)
		}
		return hasStatus(a, http.StatusOK) // it is refused if it came late, or the heal did
	})
}

func testFullOriginLog(t *testing.T) {
	c := startTrio(t, node.AckLocal)
	island, payload := c.makeIsland(t), strings.Repeat("x", 100*limits.KiB)
	acknowledged := 0
	for ; acknowledged < 20; acknowledged++ {
		if a := send(t, island, http.MethodPost, "/v1/publish?topic=t", payload); a.code != http.StatusOK {
			expectFailure(t, a, http.StatusServiceUnavailable, "--origin-log-size")
			break
		}
	}
	if acknowledged < 9 || acknowledged > 11 {
		t.Errorf("%d publishes of 100 KiB were acknowledged into 1 MiB", acknowledged)
	}
	expectFailure(t, request(t, island, http.MethodGet, "/readyz"), http.StatusServiceUnavailable, "--origin-log-size")
	if s := get[api.Status](t, island, "/v1/status"); s.Ready || !s.Island || !strings.Contains(s.Problem, "--origin-log-size") || gauges(t, island)["ready"] != 0 {
		t.Errorf("got %+v, want an island that says why it is not ready", s)
	}
	awaitStale(t, island, "t", http.StatusNotFound, "")

	c.heal()
	awaitStatus(t, island, "room", func(s api.Status) bool { return s.Ready && !s.Island })
	c.awaitQuorumOfLast(t)
	post(t, island, "t", "end")
	if got := len(openStream(t, c.nodes[0], "filter=t&from=earliest").until("end")); got != acknowledged {
		t.Errorf("%d publishes were logged, and %d acknowledged", got, acknowledged)
	}
}

// The token is one that an island gives to its MQTT subscribers.
func TestHistoryAndStreamLeaveOutWhatAnIslandHasServed(t *testing.T) {
	config := newConfig(t, "a")
	config.Ack = node.AckLocal
	n := start(t, config)
	send(t, n, http.MethodPut, record, "after a quorum").ok(t)
	fill(t, n, 2*limits.PageMessages+1, 0)
	last := decode[api.Receipt](t, send(t, n, http.MethodPut, record, "also")).Version
	want := append([]string{"after a quorum", "also"}, fill(t, n, limits.PageMessages+1, 1)...)

	var generation ident.Generation
	must(t, generation.UnmarshalText([]byte(get[api.Status](t, n, "/v1/status").Generation)))
	through, err := strconv.ParseUint(last[:16], 16, 64)
	must(t, err)
	from := token.Token{ServedByIsland: token.ServedByIsland{Site: ident.SiteOf("a"), Through: ident.Version(through)}}.Text(generation)

	pages := func(from string) (all api.History) {
		for all.Next = from; all.Next != ""; {
			page := get[api.History](t, n, "/v1/history?topic=t&from="+all.Next)
			all.Messages, all.Next = append(all.Messages, page.Messages...), page.Next
		}
		return all
	}
	all := pages(from)
	if got := payloadsIn(all); !slices.Equal(got, want) {
		t.Fatalf("got %d messages that begin %.20q, want %d", len(got), got[:min(len(got), 4)], len(want))
	}
	if got := payloadsIn(pages(all.Messages[0].Token)); !slices.Equal(got, want[1:]) {
		t.Errorf("got %d messages after the first, want %d", len(got), len(want)-1)
	}
	for _, filter := range []string{"t", "%23"} {
		s := openStream(t, n, "filter="+filter, "Last-Event-ID", from)
		if got := payloadsOf(s.until(want[len(want)-1])); !slices.Equal(got, want[:len(want)-1]) {
			t.Errorf("a stream of %s has %d messages before the last, want %d", filter, len(got), len(want)-1)
		}
	}
}
