package mqttbridge_test

import (
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestManySubscribersOnANodeThatIsBehindGetAFloodOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const subscribers, commits, each = 40, 4, 500
	s := newStepped(t)
	var clients []*mqtttest.Client
	for i := range subscribers {
		c := s.connect(mqtttest.Options{ID: strconv.Itoa(i)})
		filters := []packets.Subscription{{Filter: "t"}, {Filter: "#"}}
		c.QueueWithID(mqtttest.SubscribePacket(filters[:1+i%2]...))
		s.send(c)
		s.commit(next[*entry.Subscribe](s))
		c.Expect(packets.Suback)
		clients = append(clients, c)
	}
	s.behind.Store(true)
	var payloads []string
	publish := func(count int) {
		var all []appended
		for range count {
			payloads = append(payloads, strconv.Itoa(len(payloads)))
			op := &entry.Publish{Topic: "t", Payload: []byte(payloads[len(payloads)-1])}
			all = append(all, appended{Entry: entry.Entry{Epoch: s.NewEpoch(ident.Epoch{}), Version: s.clock.Next(), Op: op}})
		}
		s.commit(all...)
	}
	for range commits {
		publish(each)
	}
	publish(1)
	for i, c := range clients {
		for _, want := range payloads {
			if got := string(c.Receive().Payload); got != want {
				t.Fatalf("subscriber %d got message %s, want %s", i, got, want)
			}
		}
	}
	if s.Load().Hub.Overflows == 0 {
		t.Error("the flood was queued for every subscriber")
	}
}
