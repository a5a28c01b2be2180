package mqttbridge_test

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
)

// watchingHook passes on one client, and why its connection has ended.
type watchingHook struct {
	mqtt.HookBase
	connected chan *mqtt.Client
	left      chan error
}

func (*watchingHook) Provides(event byte) bool {
	return event == mqtt.OnConnect || event == mqtt.OnDisconnect
}

func (h *watchingHook) OnConnect(client *mqtt.Client, _ packets.Packet) error {
	h.connected <- client
	return nil
}

func (h *watchingHook) OnDisconnect(_ *mqtt.Client, cause error, _ bool) { h.left <- cause }

func TestHookIsToldWhyAnIdleConnectionHasEnded(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(socket *net.TCPConn, client *mqtt.Client)
		want error
	}{
		"the client resets it": {func(socket *net.TCPConn, _ *mqtt.Client) { _, _ = socket.SetLinger(0), socket.Close() }, syscall.ECONNRESET},
		"the hook stops it":    {func(_ *net.TCPConn, client *mqtt.Client) { client.Stop(nil) }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			hook := &watchingHook{connected: make(chan *mqtt.Client, 1), left: make(chan error, 1)}
			f := newAutoCommit(t, func(c *mqttbridge.Config) { c.Hooks = []mqtt.HookLoadConfig{{Hook: hook}} })
			socket := mqtttest.Dial(t, "mqtt", f.addr, nil)
			client := mqtttest.NewClient(t, socket, v5)
			client.Queue(mqtttest.ConnectPacket(transient(v5)))
			client.Expect(packets.Connack)
			c.end(socket.(*net.TCPConn), <-hook.connected)
			select {
			case cause := <-hook.left:
				if !errors.Is(cause, c.want) {
					t.Errorf("the cause is %q, want %q", cause, c.want)
				}
			case <-time.After(eventually.Timeout):
				t.Error("the connection has not ended")
			}
		})
	}
}
