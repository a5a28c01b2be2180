package clustertest_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func TestGroupGetsEverythingWhenAMembersNodeDiesForGood(t *testing.T) {
	t.Parallel()
	for _, r := range []role{following, leading} {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			const count = 1200
			c := testcluster.Start(t, testcluster.Options{Nodes: 3})
			victim := r.in(c)
			join := func(n *testcluster.Node) *mqtttest.Client {
				member := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "member-" + n.Name, Version: 5, Persistent: true})
				member.Subscribe(mqtttest.Filter("$share/workers/jobs"), mqtttest.Filter("end"))
				return member
			}
			doomed := join(victim)
			var workers errgroup.Group
			done := make(chan packets.Packet, 2*count)
			for _, n := range c.Running(victim) {
				member := join(n)
				workers.Go(func() error {
					for {
						pk, err := member.Await(packets.Publish)
						if err != nil || isEnd(pk) {
							return err
						}
						member.Ack(pk)
						done <- pk
					}
				})
			}
			publisher := mqtttest.Connect(t, c.Running(victim)[0].MQTT, mqtttest.Options{ID: "publisher"})
			publish := func(first int) {
				check(t, publisher.Stream(count/2, 32, func(i int) packets.Packet { return mqtttest.Message("jobs", strconv.Itoa(first+i)) }))
			}

			publish(0)
			doomed.Expect(packets.Publish) // it dies with work in hand, and has finished none
			victim.Kill()
			publish(count / 2)

			awaitLength(t, func() int { return len(done) }, count)
			publisher.Publish(mqtttest.Message("end", ""))
			check(t, workers.Wait())
			close(done)
			var got []packets.Packet
			for pk := range done {
				got = append(got, pk)
			}
			expectNumbered(t, "the other members", slices.SortedFunc(slices.Values(got), byNumber), map[string]int{"jobs": count})

			victim.Start()
			c.AwaitSettled()
			c.AwaitEqualDigests()
		})
	}
}
