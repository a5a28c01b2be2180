package writer_test

import (
	"context"
	"encoding/binary"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/worker"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/writer"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

// fixture is a store, a hub and writers, without sockets or replication. It runs the writers on the test's goroutine,
// and its clients answer at once.
type fixture struct {
	env.Log
	tb      testing.TB
	store   *storetest.Store
	node    env.Node
	shared  writer.Shared
	pool    worker.Pool
	clients int
	// deliveries counts what all clients have received.
	deliveries int

	// mu guards what the writers' timers change too.
	mu       sync.Mutex
	appended []entry.Entry
	woken    []*client
}

func newFixture(tb testing.TB) *fixture {
	f := &fixture{tb: tb, store: storetest.Open(tb)}
	f.node = env.Node{Log: f, Store: f.store.Store, Hub: hub.New(0), Logger: slog.New(slog.DiscardHandler)}
	return f
}

func (*fixture) TryTurn(*fair.Account, int) bool { return true }
func (*fixture) Generation() ident.Generation    { return 1 }

func (f *fixture) AppendFor(_ context.Context, _ *fair.Account, e entry.Entry, _ func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.appended = append(f.appended, e)
	return nil
}

func (f *fixture) takeAppended() (entries []entry.Entry) {
	f.mu.Lock()
	defer f.mu.Unlock()
	entries, f.appended = f.appended, nil
	return entries
}

// settle runs the writers, and commits what they append, until nothing is left to do.
func (f *fixture) settle() {
	for f.runWriters(); ; f.runWriters() {
		entries := f.takeAppended()
		if len(entries) == 0 {
			return
		}
		f.node.Hub.Dispatch(f.store.Commit(entries...))
	}
}

func (f *fixture) runWriters() {
	for i := 0; ; i++ {
		f.mu.Lock()
		if i == len(f.woken) {
			clear(f.woken)
			f.woken = f.woken[:0]
			f.mu.Unlock()
			return
		}
		c := f.woken[i]
		c.isWoken = false
		f.mu.Unlock()
		if c.writer != nil {
			c.writer.Run()
		}
	}
}

// client is the socket of one writer, and the other parts of its connection.
type client struct {
	net.Conn
	fixture    *fixture
	conn       env.Conn
	persistent bool
	version    codec.Version
	// wakeup is the writer's. The queue has its own, which does nothing.
	wakeup, queueWakeup worker.Wakeup
	queue               *pending.Queue
	inbox               *hub.Inbox
	writer              *writer.Writer
	isWoken             bool
	// unwritten is how much of the last packet is still to come.
	unwritten int
}

func (f *fixture) newClient(version codec.Version, persistent bool) *client {
	f.clients++
	c := &client{fixture: f, version: version, persistent: persistent}
	c.conn.Node, c.conn.Ctx, c.conn.Rights, c.conn.Socket = &f.node, context.Background(), new(access.Rights), c
	c.conn.Client, c.conn.Epoch = "device"+strconv.Itoa(f.clients), ident.Epoch{Version: ident.Version(f.clients), Origin: storetest.Origin}
	c.wakeup.Pool, c.queue = &f.pool, new(pending.Queue)
	c.queue.Init(&c.queueWakeup, &f.node.Meters.UnansweredWaits, false)
	f.tb.Cleanup(func() {
		if c.writer != nil {
			c.conn.Unhurried = c.conn.Ctx
			c.writer.Finish(entry.Disconnect{})
		}
	})
	return c
}

func (c *client) entry(op entry.Op) entry.Entry {
	return entry.Entry{Client: c.conn.Client, Epoch: c.conn.Epoch, Op: op}
}

func (c *client) connectEntry() entry.Entry {
	if c.persistent {
		return c.entry(&entry.Connect{Expiry: entry.Never})
	}
	return c.entry(&entry.Connect{Clean: true})
}

func (c *client) subscribeEntry(filter entry.Filter) entry.Entry {
	return c.entry(&entry.Subscribe{Filters: []entry.Filter{filter}})
}

// start makes the writer, from the commit that has the client's connect.
func (c *client) start(connected state.Applied) {
	f := c.fixture
	c.inbox = f.node.Hub.Open(c.conn.Epoch, c, func(cause error) { f.tb.Error(cause) })
	f.node.Hub.Dispatch(connected)
	parts := writer.Parts{Conn: &c.conn, Shared: &f.shared, Wakeup: &c.wakeup, Inbox: c.inbox, Queue: c.queue, Encoder: codec.Writer{Version: c.version}}
	settings := session.Connection{Client: c.conn.Client, Window: limits.Window, Persistent: c.persistent}
	c.writer = writer.New(parts, settings, codec.Connack{}, c.inbox.TakeEvents())
	c.wakeup.Job = c.Raise
}

// awaitSuback does what the reader does for a SUBSCRIBE of one filter.
func (c *client) awaitSuback() {
	c.queue.AddRequest(&pending.Request{ID: 1, Codes: []byte{1}, Appended: []int{0}})
}

// join connects a client, and subscribes it. Nothing is sent to it before the next settle.
func (f *fixture) join(version codec.Version, persistent bool, filter entry.Filter) {
	c := f.newClient(version, persistent)
	c.start(f.store.Commit(c.connectEntry()))
	c.awaitSuback()
	f.node.Hub.Dispatch(f.store.Commit(c.subscribeEntry(filter)))
}

func (c *client) Raise() {
	c.fixture.mu.Lock()
	defer c.fixture.mu.Unlock()
	if !c.isWoken {
		c.isWoken, c.fixture.woken = true, append(c.fixture.woken, c)
	}
}

// Write answers each PUBLISH and PUBREL. Only a payload can be split between two writes.
func (c *client) Write(written []byte) (int, error) {
	answered := false
	answer := func(kind session.AckKind, id []byte) {
		answered = true
		if err := c.queue.AddAck(c.conn.Ctx, session.Ack{Kind: kind, ID: ident.PacketID(binary.BigEndian.Uint16(id))}, nil, true); err != nil {
			c.fixture.tb.Error(err)
		}
	}
	at := c.unwritten
	for at < len(written) {
		size, n := binary.Uvarint(written[at+1:])
		kind, qos, body := written[at]>>4, written[at]>>1&3, written[at+1+n:]
		switch kind {
		case packets.Pubrel:
			answer(session.Pubcomp, body)
		case packets.Publish:
			if c.fixture.deliveries++; qos > 0 {
				answer(session.Puback+session.AckKind(qos-1), body[2+binary.BigEndian.Uint16(body):])
			}
		}
		at += 1 + n + int(size)
	}
	if c.unwritten = at - len(written); answered {
		c.Raise()
	}
	return len(written), nil
}
