package mqttbridge_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

// startIslandWith makes the node an island, whose fork then applies these entries.
func (s *stepped) startIslandWith(entries ...entry.Entry) {
	s.t.Helper()
	origin := ident.Origin{Node: "test", Incarnation: storetest.Origin}
	fork := s.store.Fork(origin.Node)
	s.t.Cleanup(s.Close) // The connections must end before the fork is closed.
	s.Cut(fork.Fork)
	s.ForkApplied(fork.CommitAt(0, s.store.Batch(origin, entries...)))
}

func TestReplayThatAForkLeavesOutDoesNotShiftLaterAnswers(t *testing.T) {
	t.Parallel()
	s := newStepped(t, localAck)
	c := s.connect(transient(v5))
	replay := mqtttest.SubscribePacket(mqtttest.Filter("t"))
	replay.Properties.User = mqtttest.UserProperties("braid-last", "1")
	c.QueueWithID(replay)
	c.QueueWithID(mqtttest.SubscribePacket(packets.Subscription{Filter: "u"}, packets.Subscription{Filter: "v", Qos: 2}))
	c.QueueWithID(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Unsubscribe, Qos: 1}, Filters: subscriptions([]string{"u"})})
	s.send(c)
	s.startIslandWith(next[*entry.Subscribe](s).Entry, next[*entry.Subscribe](s).Entry, next[*entry.Unsubscribe](s).Entry)

	var got []string
	for _, pk := range c.ExpectClosed() {
		got = append(got, fmt.Sprintf("%s %d %v %#x", packets.PacketNames[pk.FixedHeader.Type], pk.PacketID, pk.ReasonCodes, pk.ReasonCode))
	}
	if want := []string{"Suback 2 [0 2] 0x0", "Unsuback 3 [0] 0x0", "Disconnect 0 [] 0x89"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}
