package node_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

// race runs this many clients on each node at once.
func (c trio) race(t *testing.T, each int, client func(t *testing.T, n *node.Node, name string)) {
	clients := map[string]func(*testing.T){}
	for i := range each * len(c.nodes) {
		name := strconv.Itoa(i)
		clients[name] = func(t *testing.T) { client(t, c.nodes[i%len(c.nodes)], name) }
	}
	together(t, clients)
}

func TestRecordsAcrossNodes(t *testing.T) {
	t.Parallel()
	c := startTrio(t, node.AckLocal)

	send(t, c.nodes[0], http.MethodPut, record, "0").ok(t)

	t.Run("a counter under If-Match loses no increment", func(t *testing.T) {
		c.race(t, 2, func(t *testing.T, n *node.Node, _ string) {
			for won := 0; won < 3; {
				read := request(t, n, http.MethodGet, record)
				if a := send(t, n, http.MethodPut, record, strconv.Itoa(decode[int](t, read)+1), "If-Match", read.etag()); a.code != http.StatusPreconditionFailed {
					a.ok(t)
					won++
				}
			}
		})
		expectRecord(t, c.nodes[0], "18")
	})
	t.Run("one creator wins", func(t *testing.T) {
		c.race(t, 3, func(t *testing.T, n *node.Node, name string) {
			if a := send(t, n, http.MethodPut, "/v1/record?topic=lock", name, "If-None-Match", "*"); a.code != http.StatusPreconditionFailed {
				a.ok(t)
			}
		})
		if got := historyOf(t, c.nodes[1], "topic=lock"); len(got) != 1 {
			t.Errorf("the winners are %q", got)
		}
	})
	t.Run("patches lose no update", func(t *testing.T) {
		c.race(t, 4, func(t *testing.T, n *node.Node, name string) {
			for i := range 4 {
				send(t, n, http.MethodPatch, "/v1/record?topic=shadow", fmt.Sprintf(`{"%s.%d":1}`, name, i)).ok(t)
			}
		})
		if value, logged := get[map[string]int](t, c.nodes[2], "/v1/record?topic=shadow"), historyOf(t, c.nodes[2], "topic=shadow"); len(value) != 48 || len(logged) != 48 {
			t.Errorf("48 patches left %d members and %d messages", len(value), len(logged))
		}
	})
}

// Each request comes to a node that has yet to hear of the write before it.
func TestRequestWaitsForWhatWasAcknowledgedElsewhere(t *testing.T) {
	t.Parallel()
	c := startTrio(t, node.AckLocal)
	for name, ask := range map[string]struct {
		method, route string
		check         func(t *testing.T, response *http.Response, value, etag string)
	}{
		"record": {http.MethodGet, record, func(t *testing.T, r *http.Response, value, _ string) {
			expectWords(t, "the value", []string{finish(t, r).ok(t).body}, value)
		}},
		"history": {http.MethodGet, "/v1/history?topic=t&last=1", func(t *testing.T, r *http.Response, value, _ string) {
			expectWords(t, "history", payloadsIn(decode[api.History](t, finish(t, r))), value)
		}},
		"stream": {http.MethodGet, "/v1/stream?filter=t&last=1", func(t *testing.T, r *http.Response, value, _ string) {
			expectWords(t, "a replay", []string{string(streamOf(t, r).next().Payload)}, value)
		}},
		"condition": {http.MethodPut, record, func(t *testing.T, r *http.Response, _, _ string) { finish(t, r).ok(t) }},
		"version": {http.MethodPut, "/v1/record?topic=other", func(t *testing.T, r *http.Response, _, etag string) {
			if got := finish(t, r).ok(t).etag(); got <= etag {
				t.Errorf("the version is %s after %s", got, etag)
			}
		}},
	} {
		eventually.Check(t, func() error {
			c.awaitQuorumOfLast(t)
			c.cutOffLast()
			c.faults[2].Set(faults.Faults{Skew: -time.Hour, Unreachable: []string{c.nodes[0].ClusterAddr(), c.nodes[1].ClusterAddr()}})
			etag := send(t, c.nodes[0], http.MethodPut, record, name).ok(t).etag()
			var headers []string
			if name == "condition" {
				headers = []string{"If-Match", etag}
			}
			response := c.askLastAndHeal(t, ask.method, ask.route, headers)
			if response.StatusCode == http.StatusServiceUnavailable {
				return errors.New(finish(t, response).body) // the cut was long enough to make an island
			}
			ask.check(t, response, name, etag)
			return nil
		})
	}
}

// askLastAndHeal sends a request to the last node, and heals the links once that request waits for the cluster.
func (c trio) askLastAndHeal(t *testing.T, method, route string, headers []string) *http.Response {
	var answered atomic.Bool
	var healing sync.WaitGroup
	defer healing.Wait()
	defer answered.Store(true)
	healing.Go(func() {
		defer c.heal()
		t.Run("heal", func(t *testing.T) {
			awaitStatus(t, c.nodes[2], "a request that waits", func(s api.Status) bool { return s.OriginLog.Unshipped > 0 || answered.Load() })
		})
	})
	return open(t, c.nodes[2], method, route, strings.NewReader("1"), headers...)
}

// lateMessages logs a1 b1 a4 b4 a2 a3 b2 a5 to the topics s/a and s/b. The digits give the
// order of versions. It returns streams that were open all the while.
func (c trio) lateMessages(t *testing.T, queries ...string) (streams []*stream) {
	for _, query := range queries {
		streams = append(streams, openStream(t, c.nodes[1], query))
	}
	postAll := func(n *node.Node, payloads ...string) {
		for _, p := range payloads {
			send(t, n, http.MethodPost, "/v1/publish?retain=true&topic=s/"+p[:1], p).ok(t)
		}
	}
	postAll(c.nodes[0], "a1", "b1")
	expectWords(t, "before the cut", historyOf(t, c.nodes[2], "topic=s/b"), "b1")
	c.cutOffLast()
	postAll(c.nodes[2], "a2", "a3", "b2")
	// Writes on two sides of a cut are ordered by the wall clock, whose unit is a millisecond.
	written := time.Now().UnixMilli()
	eventually.Check(t, func() error {
		if time.Now().UnixMilli() == written {
			return errors.New("the clock has not moved")
		}
		return nil
	})
	postAll(c.nodes[0], "a4", "b4")
	c.heal()
	c.awaitQuorumOfLast(t)
	postAll(c.nodes[2], "a5")
	expectWords(t, "after the heal", historyOf(t, c.nodes[2], "topic=s/a"), "a1 a2 a3 a4 a5")
	return streams
}

func TestStreamResumesOnAnotherNodeFromEveryEvent(t *testing.T) {
	t.Parallel()
	c := startTrio(t, node.AckLocal)
	live := c.lateMessages(t, "filter=s/%23", "filter=s/%23&late=skip")
	expectWords(t, "live", payloadsOf(live[0].until("a5")), "a1 b1 a4 b4 a2 a3 b2")
	expectWords(t, "live without late ones", payloadsOf(live[1].until("a5")), "a1 b1 a4 b4")
	expectWords(t, "history without late ones", historyOf(t, c.nodes[0], "topic=s/a&late=skip"), "a1 a4 a5")
	for _, m := range get[api.History](t, c.nodes[0], "/v1/history?topic=s/a").Messages {
		if late := slices.Contains([]string{"a2", "a3"}, string(m.Payload)); m.Late != late || m.Superseded != late {
			t.Errorf("%s has late %t and superseded %t", m.Payload, m.Late, m.Superseded)
		}
	}

	replays := map[string]string{
		"filter=s/a&from=earliest":           "a1 a2 a3 a4 a5",
		"filter=s/a&last=3":                  "a3 a4 a5",
		"filter=s/%23&from=1h":               "a1 b1 a4 b4 a2 a3 b2 a5",
		"filter=s/%2B&last=2":                "a4 a5 b2 b4",
		"filter=s/b&filter=s/a&last=4":       "a2 a3 a4 a5 b1 b2 b4",
		"filter=s/%23&last=2&late=skip":      "a4 a5 b1 b4",
		"filter=s/a&from=earliest&late=skip": "a1 a4 a5",
	}
	streams := map[string]*stream{}
	for query := range replays {
		streams[query] = openStream(t, c.nodes[0], query)
	}
	post(t, c.nodes[0], "s/a", "a6")
	post(t, c.nodes[0], "s/a", "end")
	for query, want := range replays {
		whole := streams[query].until("end")
		expectWords(t, query, payloadsOf(whole), want+" a6")
		for i, event := range whole {
			if event.Replay != (i < len(whole)-1) {
				t.Errorf("%s: %s has replay %t", query, event.Payload, event.Replay)
			}
			rest := openStream(t, c.nodes[1+i%2], query, "Last-Event-ID", event.Token).until("end")
			expectWords(t, query+" after "+string(event.Payload), payloadsOf(rest), strings.Join(payloadsOf(whole[i+1:]), " "))
		}
	}
}

func testWithoutAQuorum(t *testing.T, ack node.AckMode) {
	c := startTrio(t, ack)
	alone := c.nodes[2]
	send(t, alone, http.MethodPut, record, "old").ok(t)
	s := openStream(t, alone, "filter=t")
	c.cutOffLast()
	newer := decode[api.Receipt](t, send(t, c.nodes[0], http.MethodPut, record, "new"))

	cutOff := map[node.AckMode]string{node.AckQuorum: "cannot reach a quorum", node.AckLocal: "is an island, and this needs a quorum"}[ack]
	refused := func(method, route string) func(*testing.T) {
		return func(t *testing.T) {
			expectFailure(t, send(t, alone, method, route, "1"), http.StatusServiceUnavailable, cutOff+": try again")
		}
	}
	appended := 0
	requests := map[string]func(*testing.T){
		"get":     refused(http.MethodGet, record),
		"history": refused(http.MethodGet, "/v1/history?topic=t"),
		"stream":  refused(http.MethodGet, "/v1/stream?filter=t"),
		"put":     refused(http.MethodPut, record),
		"patch":   refused(http.MethodPatch, record),
		"delete":  refused(http.MethodDelete, record),
		"publish": func(t *testing.T) {
			a := send(t, alone, http.MethodPost, "/v1/publish?topic=u", "1")
			if ack == node.AckLocal {
				a.ok(t)
			} else {
				expectFailure(t, a, http.StatusServiceUnavailable, cutOff)
			}
			if a.code == http.StatusOK || strings.Contains(a.body, "the outcome is unknown") {
				appended++
			}
		},
	}
	together(t, requests) // while the node still hopes for a leader
	together(t, requests) // once it knows
	if ack == node.AckQuorum {
		s.expectError(cutOff)
	}

	if got := request(t, alone, http.MethodGet, record+"&stale=true").ok(t).body; got != "old" {
		t.Errorf("the stale value is %q", got)
	}
	expectWords(t, "stale history", historyOf(t, alone, "topic=t&stale=true"), "old")
	expectFailure(t, request(t, alone, http.MethodGet, "/v1/history?topic=t&stale=true&from="+newer.Token), http.StatusServiceUnavailable, "not yet caught up")
	stale := openStream(t, alone, "filter=t&stale=true&last=1")

	c.heal()
	expectWords(t, "a stale stream", payloadsOf(stale.until("new")), "old")
	c.awaitQuorumOfLast(t)
	expectRecord(t, alone, "new")
	if logged := len(historyOf(t, alone, "topic=u")); logged != appended || ack == node.AckQuorum && logged > 1 {
		t.Errorf("%d publishes were logged, and %d were acknowledged or left open", logged, appended)
	}
}
