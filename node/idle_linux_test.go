package node_test

import (
	"fmt"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestIdleConnectionHasNoGoroutine(t *testing.T) {
	n := startListening(t)
	for _, scheme := range mqtttest.Schemes {
		c := n.connect(t, scheme, mqtttest.Options{ID: scheme, Keepalive: 600})
		c.Subscribe(packets.Subscription{Filter: "a", Qos: 1})
		eventually.Check(t, func() error {
			var stacks strings.Builder
			if err := pprof.Lookup("goroutine").WriteTo(&stacks, 1); err != nil {
				return err
			}
			for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
				if strings.Contains(stack, "conn.(*connection)") || strings.Contains(stack, "listen.(*wsConn)") {
					return fmt.Errorf("over %s a goroutine is left:\n%s", scheme, stack)
				}
			}
			return nil
		})
		c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
		c.Expect(packets.Pingresp)
	}
}
