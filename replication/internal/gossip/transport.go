package gossip

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

const (
	// queuedPackets bounds the packets that wait for one peer.
	queuedPackets  = 64
	maxPacketBytes = 64 * limits.KiB
	idleTimeout    = 30 * time.Second
)

// placeholder is the address that memberlist sees for every node. It is never dialled: see nameFormat.
var placeholder = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

var errNoName = errors.New("gossip needs a node's name to reach it")

// transport carries memberlist's packets and streams over the cluster port.
type transport struct {
	mux     *peernet.Mux
	packets chan *memberlist.Packet
	streams chan net.Conn

	ctx     context.Context
	cancel  context.CancelFunc
	sending sync.WaitGroup

	mu     sync.Mutex
	queues map[member.Peer]chan []byte
}

func newTransport(mux *peernet.Mux) *transport {
	t := &transport{
		mux:     mux,
		packets: make(chan *memberlist.Packet),
		streams: make(chan net.Conn),
		queues:  map[member.Peer]chan []byte{},
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	mux.Handle(peernet.GossipPacket, t.receive)
	mux.Handle(peernet.GossipStream, func(conn net.Conn, _ member.Peer) {
		select {
		case t.streams <- conn:
		case <-t.ctx.Done():
			_ = conn.Close()
		}
	})
	return t
}

func (t *transport) receive(conn net.Conn, _ member.Peer) {
	defer conn.Close()
	for conn.SetReadDeadline(time.Now().Add(2*idleTimeout)) == nil {
		packet, err := peernet.ReadFrame(conn, maxPacketBytes)
		if err != nil {
			return
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: packet, From: placeholder, Timestamp: time.Now()}:
		case <-t.ctx.Done():
			return
		}
	}
}

// WriteToAddress drops a packet if the peer's queue is full, because memberlist expects a datagram never to block.
func (t *transport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	peer, err := peerOf(to.Name)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := errors.Join(err, t.ctx.Err()); err != nil {
		return time.Time{}, err
	}
	queue := t.queues[peer]
	if queue == nil {
		queue = make(chan []byte, queuedPackets)
		t.queues[peer] = queue
		t.sending.Go(func() { t.send(peer, queue) })
	}
	select {
	case queue <- slices.Clone(packet):
	default:
	}
	return time.Now(), nil
}

func (t *transport) send(peer member.Peer, queue <-chan []byte) {
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.queues, peer)
	}()
	conn, err := t.mux.DialAddr(t.ctx, peer.Addr, peer.ID, peernet.GossipPacket)
	if err != nil {
		return
	}
	conn = peernet.CloseWith(t.ctx, conn)
	defer conn.Close()
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(idleTimeout):
			return
		case packet := <-queue:
			if conn.SetWriteDeadline(time.Now().Add(time.Second)) != nil || peernet.WriteFrame(conn, packet) != nil {
				return
			}
		}
	}
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	peer, err := peerOf(to.Name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	return t.mux.DialAddr(ctx, peer.Addr, peer.ID, peernet.GossipStream)
}

func (t *transport) Shutdown() error {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.sending.Wait()
	return nil
}

func (*transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return placeholder.IP, placeholder.Port, nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet               { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn                         { return t.streams }
func (*transport) WriteTo([]byte, string) (time.Time, error)           { return time.Time{}, errNoName }
func (*transport) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNoName }
