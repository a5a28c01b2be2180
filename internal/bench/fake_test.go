package bench

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// fakeBroker is a broker of two nodes, which passes each message to a function that the test supplies.
type fakeBroker struct {
	target Target
	// handle is called for one message at a time.
	handle func(message)

	mu    sync.Mutex
	peers []*peer
}

// peer is one client's connection. It stays in the broker's list after it has closed.
type peer struct {
	*conn
	id, filter string
	node       int
}

type message struct {
	stamp
	packet
	from   *peer
	broker *fakeBroker
}

func (m message) ack() {
	if id, _, _, _ := m.message(mqtt311); len(id) > 0 {
		_ = m.from.write(encode(typePuback, id))
	}
}

func (m message) deliver() {
	for _, p := range m.broker.peers {
		if p.filter != "" && topic.Match(p.filter, text(m.body)) {
			_ = p.write(encode(m.first, m.body))
		}
	}
}

func faithfully(m message) {
	m.ack()
	m.deliver()
}

func text(b []byte) string { return string(b[2:][:binary.BigEndian.Uint16(b)]) }

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// serve answers each connection until the test ends.
func serve(t *testing.T, answer func(*conn)) (address string) {
	t.Helper()
	var servers sync.WaitGroup
	t.Cleanup(servers.Wait)
	l := listen(t)
	servers.Go(func() {
		for socket, err := l.Accept(); err == nil; socket, err = l.Accept() {
			servers.Go(func() {
				defer socket.Close()
				answer(newConn(t.Context(), socket, ""))
			})
		}
	})
	return l.Addr().String()
}

func startFake(t *testing.T, handle func(message)) *fakeBroker {
	f := &fakeBroker{handle: handle}
	for node := range 2 {
		f.target.Nodes = append(f.target.Nodes, serve(t, func(c *conn) {
			for p := (&peer{conn: c, node: node}); c.fill() == nil; {
				for next, ok, _ := c.next(); ok; next, ok, _ = c.next() {
					if next.kind() == typeDisconnect {
						return
					}
					f.answer(p, packet{next.first, append([]byte(nil), next.body...)})
				}
			}
		}))
	}
	return f
}

func (f *fakeBroker) answer(from *peer, p packet) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch p.kind() {
	case typeConnect:
		from.id, f.peers = text(p.body[10:]), append(f.peers, from)
		_ = from.write([]byte{typeConnack, 2, 0, 0})
	case typeSubscribe:
		from.filter = text(p.body[2:])
		_ = from.write([]byte{typeSuback, 3, p.body[0], p.body[1], p.body[len(p.body)-1]})
	case typePublish:
		_, _, payload, _ := p.message(mqtt311)
		f.handle(message{readStamp(payload), p, from, f})
	}
}

// nodes lists where a client has connected.
func (f *fakeBroker) nodes(id string) (nodes []int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.peers {
		if p.id == id {
			nodes = append(nodes, p.node)
		}
	}
	return nodes
}

// specWithCount returns a spec that only its count ends. Its timeouts are so long that only a failing test reaches them.
func specWithCount(w Workload, clients, count int) Spec {
	s := w.Spec().WithClients(clients)
	s.Count, s.Duration, s.SilenceTimeout, s.Cleanup = count, 0, eventually.Timeout, eventually.Timeout
	return s
}

func measure(t *testing.T, target Target, s Spec) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
	defer cancel()
	result, err := Run(ctx, target, s, Observer{})
	must(t, err)
	return result
}

// counts is the part of a result that does not depend on speed.
type counts struct{ published, acknowledged, delivered, lost, repeated, reordered, connected uint64 }

func expectCounts(t *testing.T, r Result, want counts) {
	t.Helper()
	if got := (counts{r.Published, r.Acknowledged, r.Delivered, r.Lost, r.Repeated, r.Reordered, r.Connected}); got != want {
		t.Errorf("%s: got %+v, want %+v", r.Workload, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
