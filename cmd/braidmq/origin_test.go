package main

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestSealOfTheAskedNodesOwnOrigin(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{NodeID: "a"})
	device := mqtttest.Connect(t, b.MQTTAddr(), mqtttest.Options{ID: "device"})
	list := b.runAPICommand(t, "origin list")
	origin, state, _ := strings.Cut(strings.Split(list.stdout, "\n")[1], "  ")
	if !strings.HasPrefix(state, "alive") {
		t.Fatalf("got %+v", list)
	}

	b.runAPICommand(t, "origin seal", "z/1").expectOneLine(t, `no origin "z/1"`, "braidmq origin list")
	if o := b.runAPICommand(t, "origin seal", origin); o.status != 1 || !strings.Contains(o.stderr, "  - Node a is alive.") || !strings.Contains(o.stderr, "--force") {
		t.Errorf("got %+v", o)
	}
	device.Ping()
	if o := b.runAPICommand(t, "origin seal", origin, "--force"); o.status != 0 || !strings.HasPrefix(o.stdout, origin+" is sealed at entry ") {
		t.Errorf("got %+v", o)
	}
	device.ExpectClosed()
	b.runAPICommand(t, "origin seal", origin).expectLike(t, origin+" was sealed already, at entry *; recorded as lost: none\n")
	b.pub(t, "t", "goes on").expect(t, "")
}

func TestOriginListPutsTroubleFirst(t *testing.T) {
	t.Parallel()
	var got strings.Builder
	printOrigins(&got, []api.Origin{
		{Node: "a", Incarnation: "1", Applied: 5, Sealed: true},
		{Node: "a", Incarnation: "2", Applied: 9, Duplicates: 3, Alive: true},
		{Node: "b", Incarnation: "3", Applied: 4, Sealed: true, Lost: []api.Range{{First: 2, Last: 2}}},
		{Node: "c", Incarnation: "4", Applied: 1},
		{Node: "d", Incarnation: "5", Applied: 1, Held: 2, Alive: true, Gaps: []api.Range{{First: 2, Last: 3}, {First: 5, Last: 5}}},
	}, false)
	const want = `ORIGIN  STATE   APPLIED  DUPLICATES  HELD  GAPS   LOST
d/5     alive   1        0           2     2-3,5  -
c/4     silent  1        0           0     -      -
b/3     sealed  4        0           0     -      2
a/2     alive   9        3           0     -      -
and 1 sealed with nothing lost (--all)
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}
