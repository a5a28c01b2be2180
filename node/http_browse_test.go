package node_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestTopicsAreListedLevelByLevelWithTheirValues(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	long := strings.Repeat("\xff", 300)
	publish(t, n, mqtttest.Retained("a", long), mqtttest.Message("a/plain", "m"), mqtttest.Retained("a/b/c", "deep"),
		mqtttest.Retained("a/deleted", "v"), mqtttest.Retained("a/deleted", ""))
	version := strings.Trim(request(t, n, http.MethodGet, "/v1/record?topic=a").etag(), `"`)
	for query, want := range map[string]api.Topics{
		"":                             {Topics: []api.Topic{{Name: "a", Value: &api.Value{Preview: []byte(long[:256]), Size: 300, Version: version}}, {Name: "a/", Branch: true}}},
		"prefix=a/&limit=1":            {Topics: []api.Topic{{Name: "a/b/", Branch: true}}, Next: "a/b/"},
		"prefix=a/&limit=2&after=a/b/": {Topics: []api.Topic{{Name: "a/deleted"}, {Name: "a/plain"}}},
		"prefix=a/p":                   {Topics: []api.Topic{{Name: "a/plain"}}},
		"prefix=b":                     {Topics: []api.Topic{}},
	} {
		if diff := cmp.Diff(want, get[api.Topics](t, n, "/v1/topics?"+query)); diff != "" {
			t.Errorf("%s: %s", query, diff)
		}
	}
	expectFailure(t, request(t, n, http.MethodGet, "/v1/topics?limit=1025"), http.StatusBadRequest, "1 to 1024")
}

func TestGroupShowsItsBacklogAndWhoHoldsTheLanes(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	const pattern = "$share/g/jobs/#"
	route := "/v1/group?group=" + url.QueryEscape(pattern)
	join := func(id string) *mqtttest.Client {
		member := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: id, Persistent: true})
		member.Subscribe(mqtttest.Filter(pattern))
		return member
	}
	await := func(what string, holds func(api.Group) bool) {
		t.Helper()
		eventually.Check(t, func() error {
			if g := get[api.Group](t, n, route); !holds(g) {
				return fmt.Errorf("no sign of %s in %+v, %d owed, %+v", what, g.GroupSummary, g.Owed, g.Members)
			}
			return nil
		})
	}
	expectFailure(t, request(t, n, http.MethodGet, route), http.StatusNotFound, "no session subscribes")
	join("one").Disconnect()
	awaitOffline(t, n, "one")
	publish(t, n, mqtttest.Message("jobs/1", "a"), mqtttest.Message("other", "b"), mqtttest.AtQoS0(mqtttest.Message("jobs/2", "c")), mqtttest.Message("jobs/3", "d"))
	if g := get[api.Group](t, n, route); g.Owed != 2 || g.Holders != 0 || g.Subscribers != 1 || len(g.Lanes) != ruleset.Lanes || g.Lanes[0].Member != nil {
		t.Fatalf("with its member offline: %+v, %d owed", g.GroupSummary, g.Owed)
	}

	one := join("one")
	one.Receive()
	one.Receive()
	one.Ping() // sends the acknowledgements
	await("a served backlog", func(g api.Group) bool { return g.Owed == 0 })
	two := join("two")
	await("an even split", func(g api.Group) bool {
		held := [2]int{}
		for _, lane := range g.Lanes {
			if lane.Member != nil && !lane.Moving {
				held[*lane.Member]++
			}
		}
		const half = ruleset.Lanes / 2
		return held == [2]int{half, half} && cmp.Equal(g.Members, []api.GroupMember{{Client: "one", Node: "a", Lanes: half}, {Client: "two", Node: "a", Lanes: half}})
	})

	two.Subscribe(mqtttest.Filter("$share/h/x"))
	first := get[api.Groups](t, n, "/v1/groups?limit=1")
	if len(first.Groups) != 1 || first.Groups[0].Group != pattern || first.Groups[0].Holders != 2 || first.Next != pattern {
		t.Errorf("the first page is %+v", first)
	}
	for _, query := range []string{"after=" + url.QueryEscape(first.Next), "prefix=$share/h"} {
		if rest := get[api.Groups](t, n, "/v1/groups?"+query); len(rest.Groups) != 1 || rest.Groups[0].Group != "$share/h/x" || rest.Next != "" {
			t.Errorf("%s gives %+v", query, rest)
		}
	}
	two.Unsubscribe("$share/h/x")
	if left := get[api.Groups](t, n, "/v1/groups").Groups; len(left) != 1 {
		t.Errorf("a group without subscribers is listed: %+v", left)
	}
}

func TestMembersAreSeenFromBothSidesOfACut(t *testing.T) {
	t.Parallel()
	c := startTrio(t, node.AckLocal)
	device := mqtttest.Connect(t, c.nodes[2].MQTTAddr(), mqtttest.Options{ID: "device"})
	await := func(asked int, want string) {
		t.Helper()
		eventually.Check(t, func() error {
			var got []string
			for _, m := range get[api.Members](t, c.nodes[asked], "/v1/members").Members {
				if got = append(got, m.Node, m.State, fmt.Sprint(m.LocalAck)); m.Lag != nil {
					got = append(got, fmt.Sprintf("at %d-%d with %d", *m.Position, *m.Lag, *m.Connections))
				}
			}
			if got := strings.Join(got, " "); got != want {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return nil
		})
	}
	device.Publish(mqtttest.Message("t", "before"))
	await(0, "a ready false at 1-0 with 0 b ready false at 1-0 with 0 c ready true at 1-0 with 1")
	c.cutOffLast()
	device.Publish(mqtttest.Retained("island/only", "here"))
	await(2, "a silent false b silent false c island true at 1-0 with 1")
	await(0, "a ready false at 1-0 with 0 b ready false at 1-0 with 0 c silent true")
	if topics := get[api.Topics](t, c.nodes[2], "/v1/topics?prefix=island/&stale=true").Topics; len(topics) != 1 || string(topics[0].Value.Preview) != "here" {
		t.Errorf("the island lists %+v", topics)
	}
}

func TestProfiles(t *testing.T) {
	n := start(t, newConfig(t, "a"))
	for route, sample := range map[string]string{"profile?seconds=1": "cpu", "heap": "inuse_space", "goroutine": "goroutine"} {
		packed, err := gzip.NewReader(strings.NewReader(request(t, n, http.MethodGet, "/debug/pprof/"+route).ok(t).body))
		must(t, err)
		profile, err := io.ReadAll(packed)
		if must(t, err); !bytes.Contains(profile, []byte(sample)) {
			t.Errorf("%s has no samples of the kind %s", route, sample)
		}
	}
	if stacks := request(t, n, http.MethodGet, "/debug/pprof/goroutine?debug=2").ok(t).body; !strings.Contains(stacks, "node.(*Node).run") {
		t.Errorf("the stacks lack the node: %.200s", stacks)
	}
	expectFailure(t, request(t, n, http.MethodGet, "/debug/pprof/profile?seconds=301"), http.StatusBadRequest, "1 to 300")
	if _, pattern := http.DefaultServeMux.Handler(&http.Request{URL: &url.URL{Path: "/debug/pprof/"}, Method: http.MethodGet}); pattern != "" {
		t.Errorf("a program that embeds a node would serve %s unguarded", pattern)
	}
}
