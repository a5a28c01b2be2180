package conformance

import (
	"cmp"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestChoice_RetentionKeepsValuesAndCommandsAndTellsOfTheRest(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]node.Config{"by size": {RetentionSize: limits.MiB}, "by age": {RetentionAge: time.Second}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const count, size = 10, 64 * limits.KiB
			config.DataDir = t.TempDir()
			s := newFixture(t, v5, ownNode(t, config).MQTTAddr())
			flood, value := unique(), unique()
			device, backend, watchWill := s.subscriber(1), s.connect(s.device(), filter(flood, 1)), s.metaSubscriber()
			device.Disconnect()
			backend.Disconnect()

			p := s.publisher()
			p.Publish(retained(value, "value", 1))
			p.send(1, "command")
			watchWill.ExpectPayloads("command")
			s.must(p.Stream(count, 8, func(i int) packets.Packet { return message(flood, numbered(i, size), 1) }))

			// The floor passes the flood, and moves again only once that is swept.
			for range 2 {
				p.send(0, "tick")
				token := mqtttest.UserProperty(watchWill.Receive(), "braid-token")
				s.must(p.Stream(2*count, 8, func(int) packets.Packet { return message("filler", numbered(0, size), 1) }))
				eventually.Check(t, func() error {
					probe := s.publisher()
					defer probe.Close()
					if probe.ask([]string{"from", token}, unique()).ReasonCodes[0] != 0x83 {
						return errors.New("the token is still good")
					}
					return nil
				})
			}

			s.connect(s.transient(), filter(value, 1)).ExpectDeliveries(kept("value", 1))
			device = device.resume()
			s.equal("the device's braid-lost", mqtttest.UserProperty(device.Connack, "braid-lost"), "")
			device.ExpectPayloads("command")

			backend = backend.resume()
			lost, err := strconv.Atoi(cmp.Or(mqtttest.UserProperty(backend.Connack, "braid-lost"), "0"))
			s.must(err)
			s.equal("whether it is past its quota, which follows the size", lost > 0, config.RetentionSize != 0)
			p.Publish(message(flood, "marker", 1))
			got := 0
			for n := number(backend.Receive()); n >= 0; n = number(backend.Receive()) {
				s.equal("the next of the oldest", n, got)
				got++
			}
			s.equal("received and lost together", got+lost, count)
		})
	}
}
