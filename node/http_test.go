package node_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
	"github.com/braidmq/braidmq/node"
)

func TestNodeIsAliveButNotReadyUntilItsClusterForms(t *testing.T) {
	config := newConfig(t, "a")
	config.Cluster = testcluster.ReserveAddr(t)
	config.Join, config.Expect = []string{config.Cluster}, 2
	a := launch(t, config)

	if !get[map[string]bool](t, a, "/healthz")["alive"] {
		t.Error("/healthz does not say alive")
	}
	expectFailure(t, request(t, a, http.MethodGet, "/readyz"), http.StatusServiceUnavailable, "not yet joined")
	s := get[api.Status](t, a, "/v1/status")
	if s.Ready || !strings.Contains(s.Problem, "not yet joined") || s.Leader != "" || s.Generation != "" || s.Members == nil || len(s.Members) > 0 {
		t.Errorf("got %+v, want a problem, no leader, no cluster and an empty list of members", s)
	}

	config = newConfig(t, "b")
	config.Join, config.Expect = []string{a.ClusterAddr()}, 2
	start(t, config)
	must(t, a.WaitReady(testContext(t)))
	if !get[map[string]bool](t, a, "/readyz")["ready"] {
		t.Error("/readyz does not say ready")
	}
}

func TestStatus(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
	c.Publish(mqtttest.Message("t", "1"), mqtttest.Message("t", "2"))

	got := get[api.Status](t, n, "/v1/status")
	if id := regexp.MustCompile(`^[0-9a-f]{16}$`); !id.MatchString(got.Generation) || !id.MatchString(got.Incarnation) || got.Index == 0 || got.Release == "" {
		t.Errorf("got %+v, want a generation, an incarnation, an index and a release", got)
	}
	want := api.Status{
		Node: "a", Leader: "a", Term: max(got.Term, 1), Ack: "quorum", Ready: true, Position: 2, Connections: 1, Sessions: 1,
		Members:    []api.Member{{Node: "a", Address: n.ClusterAddr(), Voter: true, Alive: true}},
		Generation: got.Generation, Incarnation: got.Incarnation, Index: got.Index, Release: got.Release,
		OriginLog: api.OriginLog{Unshipped: got.OriginLog.Unshipped, OldestSeconds: got.OriginLog.OldestSeconds, LimitBytes: 4 << 30},
		Retention: api.Retention{AgeSeconds: 72 * 3600, SizeBytes: 10 << 30, LogBytes: max(got.Retention.LogBytes, 1), HoldingTombstones: []string{}},
		Rules:     api.Rules{Level: 2, Supported: 2, HeldBy: []string{}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDigestFollowsTheStateAndAgreesAcrossNodes(t *testing.T) {
	a := start(t, newConfig(t, "a"))
	empty := get[api.Digest](t, a, "/v1/digest")
	publish(t, a, mqtttest.Retained("t", "1"))
	config := newConfig(t, "b")
	config.Join = []string{a.ClusterAddr()}
	b := start(t, config)

	eventually.Check(t, func() error {
		onA, onB := get[api.Digest](t, a, "/v1/digest"), get[api.Digest](t, b, "/v1/digest")
		if onA != onB || onA.Position != 1 || onA.Digest == empty.Digest {
			return fmt.Errorf("a has %+v and b has %+v, want both at position 1 and unlike %+v", onA, onB, empty)
		}
		return nil
	})
}

func TestOriginsListsEachRun(t *testing.T) {
	config := newConfig(t, "a")
	n := start(t, config)
	publish(t, n, mqtttest.Message("t", "1"))
	first := get[api.Status](t, n, "/v1/status").Incarnation
	must(t, n.Close())
	n = start(t, config)
	publish(t, n, mqtttest.Message("t", "2"))
	second := get[api.Status](t, n, "/v1/status").Incarnation

	sealed := map[string]bool{}
	for _, o := range get[api.Origins](t, n, "/v1/origins").Origins {
		sealed[o.Incarnation] = o.Sealed
		if o.Node != "a" || o.Applied == 0 || o.Held != 0 || o.Gaps == nil || o.Lost == nil || len(o.Gaps)+len(o.Lost) > 0 {
			t.Errorf("got %+v, want entries applied, none held, and empty lists of gaps and losses", o)
		}
	}
	if diff := cmp.Diff(map[string]bool{first: true, second: false}, sealed); diff != "" {
		t.Errorf("seals by incarnation: %s", diff)
	}
}

func TestErrorsAreJSONWithACause(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	for _, c := range []struct {
		route string
		code  int
		cause string
	}{
		{"/v1", http.StatusNotFound, "/v1/status are good starts"},
		{"/v1/record/a/b", http.StatusNotFound, `no route "/v1/record/a/b"`},
		{"/v1/record", http.StatusBadRequest, "cannot be empty"},
		{"/v1/record?topic=a/%23", http.StatusBadRequest, "cannot hold + or #"},
		{"/v1/record?topic=%ff", http.StatusBadRequest, "UTF-8"},
		{"/v1/record?topic=100%", http.StatusBadRequest, "invalid URL escape"},
		{"/v1/record?topic=a&topic=b", http.StatusBadRequest, `"topic" is given twice`},
		{"/v1/record?topic=a&from=earliest", http.StatusBadRequest, `unknown parameter "from"`},
		{"/v1/history?topic=a/%2B", http.StatusBadRequest, "cannot hold + or #"},
		{"/v1/history?topic=a&form=earliest", http.StatusBadRequest, `unknown parameter "form"`},
		{"/v1/history?topic=a&last=0", http.StatusBadRequest, "last must be a number from 1"},
		{"/v1/history?topic=a&late=keep", http.StatusBadRequest, `late must be skip, not "keep"`},
		{"/v1/history?topic=a&stale=1", http.StatusBadRequest, "stale must be true or false"},
		{"/v1/stream", http.StatusBadRequest, "give 1 to 64 filters"},
		{"/v1/stream?topic=a", http.StatusBadRequest, "this route takes filter"},
		{"/v1/stream?filter=#", http.StatusBadRequest, "write the wildcard # as %23"},
		{"/v1/stream?filter=a/#&from=10m", http.StatusBadRequest, "write the wildcard # as %23"},
		{"/v1/stream?filter=a/+/b", http.StatusBadRequest, "write the wildcard + as %2B"},
		{"/v1/stream?filter=a/%23/b", http.StatusBadRequest, "# must be the last level"},
		{"/v1/stream?filter=$share/g/a", http.StatusBadRequest, "shared subscription"},
		{"/v1/stream?filter=$replay/last=1/a", http.StatusBadRequest, "give the parameters from and last"},
		{"/v1/stream?filter=a&from=yesterday", http.StatusBadRequest, "from must be earliest"},
	} {
		t.Run(c.route, func(t *testing.T) { expectFailure(t, request(t, n, http.MethodGet, c.route), c.code, c.cause) })
	}

	a := request(t, n, http.MethodPost, "/v1/status")
	expectFailure(t, a, http.StatusMethodNotAllowed, "does not take POST")
	if got := a.header.Get("Allow"); got != "GET, HEAD" {
		t.Errorf("Allow is %q", got)
	}
	expectFailure(t, request(t, n, http.MethodPost, "/v1/record?topic=a"), http.StatusMethodNotAllowed, "only GET, HEAD, PUT, PATCH, DELETE")
}

func TestStatusNamesTheAckMode(t *testing.T) {
	config := newConfig(t, "a")
	config.Ack = node.AckLocal
	if got := get[api.Status](t, start(t, config), "/v1/status").Ack; got != "local" {
		t.Errorf("ack is %q, want local", got)
	}
}
