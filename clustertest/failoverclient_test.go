package clustertest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// errProtocol marks what no failure of a node excuses.
var errProtocol = errors.New("the broker broke the protocol")

// failoverClient is a persistent QoS 2 client that does just what MQTT prescribes, and
// goes to the next node whenever it loses its connection.
type failoverClient struct {
	options mqtttest.Options
	// filters are subscribed to once. A client with none publishes 0, 1, 2… to its id.
	filters []packets.Subscription
	// quiet ends the publishing, and idle says that the last exchange is then complete.
	quiet, idle atomic.Bool
	hasSession  atomic.Bool
	// completed counts the exchanges that it has seen to their end.
	completed atomic.Int64

	mu       sync.Mutex
	addr     string
	socket   net.Conn
	received []packets.Packet

	published int
	// open is the PUBLISH or PUBREL of each unfinished exchange, oldest first.
	open       []packets.Packet
	unreleased map[uint16]bool
}

const (
	roamerWindow = 4
	// Few ids, so that one which the broker failed to release is soon used again.
	roamerIDs = 2 * roamerWindow
)

func (r *failoverClient) run(ctx context.Context, t *testing.T, addrs []string, next int) {
	r.unreleased = map[uint16]bool{}
	for ; ctx.Err() == nil; next++ {
		if err := r.visit(ctx, t, addrs[next%len(addrs)]); errors.Is(err, errProtocol) {
			t.Errorf("%s: %v", r.options.ID, err)
			return
		}
		wake.Sleep(ctx, 10*time.Millisecond)
	}
}

// leave drops the connection if it is to addr, as a client would that has had no answer.
func (r *failoverClient) leave(addr string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.addr == addr {
		_ = r.socket.Close()
	}
}

func (r *failoverClient) at() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.addr
}

func (r *failoverClient) deliveries() []packets.Packet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.received)
}

func (r *failoverClient) visit(ctx context.Context, t *testing.T, addr string) error {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	client := mqtttest.NewClient(t, socket, r.options.Version)
	defer client.Close()
	defer context.AfterFunc(ctx, client.Close)()
	r.mu.Lock()
	r.addr, r.socket = addr, socket
	r.mu.Unlock()

	client.Queue(mqtttest.ConnectPacket(r.options))
	switch connack, err := client.Await(packets.Connack); {
	case err != nil || connack.ReasonCode != 0:
		return err
	case r.hasSession.Load() && !connack.SessionPresent:
		return fmt.Errorf("%w: the session is gone", errProtocol)
	}
	if !r.hasSession.Load() && len(r.filters) > 0 {
		client.QueueWithID(mqtttest.SubscribePacket(r.filters...))
		if _, err := client.Await(packets.Suback); err != nil {
			return err
		}
	}
	r.hasSession.Store(true)
	for _, pk := range r.open {
		pk.FixedHeader.Dup = pk.FixedHeader.Type == packets.Publish
		client.Queue(pk)
	}
	for {
		r.fillWindow(client)
		pk, err := client.Read()
		if err == nil {
			err = r.handle(client, pk)
		}
		if err != nil {
			return err
		}
	}
}

func (r *failoverClient) fillWindow(client *mqtttest.Client) {
	for ; len(r.filters) == 0 && len(r.open) < roamerWindow && !r.quiet.Load(); r.published++ {
		pk := exactlyOnce(r.options.ID, strconv.Itoa(r.published))
		pk.PacketID = uint16(1 + r.published%roamerIDs)
		r.open = append(r.open, pk)
		client.Queue(pk)
	}
	r.idle.Store(len(r.open) == 0)
}

func (r *failoverClient) handle(client *mqtttest.Client, pk packets.Packet) error {
	id := pk.PacketID
	i := slices.IndexFunc(r.open, func(open packets.Packet) bool { return open.PacketID == id })
	switch kind := pk.FixedHeader.Type; {
	case kind == packets.Publish && pk.FixedHeader.Qos == 2:
		if !r.unreleased[id] {
			r.unreleased[id] = true
			r.mu.Lock()
			r.received = append(r.received, pk)
			r.mu.Unlock()
		}
		client.Queue(mqtttest.AckPacket(packets.Pubrec, id))
	case kind == packets.Pubrel:
		delete(r.unreleased, id)
		r.completed.Add(1)
		client.Queue(mqtttest.AckPacket(packets.Pubcomp, id))
	case kind == packets.Pubrec && pk.ReasonCode == 0 && i >= 0 && r.open[i].FixedHeader.Type == packets.Publish:
		r.open[i] = mqtttest.AckPacket(packets.Pubrel, id)
		client.Queue(r.open[i])
	case kind == packets.Pubcomp && i == 0 && r.open[i].FixedHeader.Type == packets.Pubrel:
		r.open = r.open[1:]
		r.completed.Add(1)
	case kind == packets.Disconnect && pk.ReasonCode == packets.ErrServerBusy.Code:
	case kind == packets.Disconnect && pk.ReasonCode == packets.ErrServerShuttingDown.Code:
	default:
		return fmt.Errorf("%w: unexpected %s %d with code %#x %q",
			errProtocol, packets.PacketNames[kind], id, pk.ReasonCode, pk.Properties.ReasonString)
	}
	return nil
}
