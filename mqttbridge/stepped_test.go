package mqttbridge_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

// stepped is a bridge whose log commits only the entries that the test names, in that order.
// It lets a test force the races that a cluster has only now and then.
type stepped struct {
	*mqttbridge.Bridge
	t        *testing.T
	addr     string
	store    *storetest.Store
	clock    *ident.Clock
	appended chan appended
	// awaitService holds what the next client waits for before its connect is made.
	awaitService chan func(context.Context)
	// nodesAreDead makes every connection's node look dead.
	nodesAreDead atomic.Bool
	// busy keeps entries that no client waits for from ever having a turn. held counts them.
	busy atomic.Bool
	held atomic.Int32
	// behind makes it look as if commits were waiting for the node.
	behind atomic.Bool
}

type appended struct {
	entry.Entry
	acknowledge func()
}

func localAck(c *mqttbridge.Config) { c.LocalAck = true }

func newStepped(t *testing.T, changes ...func(*mqttbridge.Config)) *stepped {
	listener, err := mqttbridge.Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &stepped{
		t: t, addr: listener.Addr().String(), store: storetest.Open(t), clock: ident.NewClock(time.Now),
		appended: make(chan appended, 100), awaitService: make(chan func(context.Context), 1),
	}
	config := mqttbridge.Config{Listener: listener, Log: s, Store: s.store.Store, MaxPacketSize: maxPacketSize, Logger: slog.New(slog.DiscardHandler)}
	for _, change := range changes {
		change(&config)
	}
	if s.Bridge, err = mqttbridge.Serve(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func (s *stepped) AwaitService(ctx context.Context) error {
	select {
	case wait := <-s.awaitService:
		wait(ctx)
	default:
	}
	return nil
}

func (s *stepped) IsBehind() bool { return s.behind.Load() }

func (s *stepped) Answers(ident.Incarnation) bool { return !s.nodesAreDead.Load() }

// Barrier is used only under an ACL or with users, which these tests do not have.
func (*stepped) Barrier(context.Context) error { return errors.ErrUnsupported }

func (s *stepped) NewEpoch(ident.Epoch) ident.Epoch {
	return ident.Epoch{Version: s.clock.Next(), Origin: storetest.Origin}
}

func (s *stepped) TryTurn(*fair.Account, int) bool { return !s.busy.Load() }

func (s *stepped) AwaitTurn(ctx context.Context, writer *fair.Account, _ int) {
	if writer == nil {
		s.held.Add(1)
		<-ctx.Done()
	}
}

// AppendFor keeps a copy, because e aliases the connection's buffer.
func (s *stepped) AppendFor(_ context.Context, _ *fair.Account, e entry.Entry, acknowledge func()) error {
	e.Version = s.clock.Next()
	e, err := entry.Decode(e.Append(nil), storetest.Origin)
	s.appended <- appended{e, acknowledge}
	return err
}

// next returns the next entry of this kind. It commits progress that is not asked
// for, since that comes by a timer.
func next[Op entry.Op](s *stepped) appended {
	s.t.Helper()
	for {
		select {
		case a := <-s.appended:
			if _, ok := a.Op.(Op); ok {
				return a
			}
			if _, ok := a.Op.(*entry.Progress); !ok {
				s.t.Fatalf("appended %T, want %T", a.Op, *new(Op))
			}
			s.commit(a)
		case <-time.After(eventually.Timeout):
			s.t.Fatalf("no %T was appended", *new(Op))
		}
	}
}

func (s *stepped) commit(all ...appended) {
	s.t.Helper()
	entries := make([]entry.Entry, len(all))
	for i, a := range all {
		entries[i] = a.Entry
	}
	applied := s.store.Commit(entries...)
	for _, a := range all {
		if a.acknowledge != nil {
			a.acknowledge()
		}
	}
	s.Applied(applied)
}

func (s *stepped) send(c *mqtttest.Client) {
	s.t.Helper()
	if err := c.Flush(); err != nil {
		s.t.Fatal(err)
	}
}

// dial sends a CONNECT.
func (s *stepped) dial(o mqtttest.Options) *mqtttest.Client {
	s.t.Helper()
	c := mqtttest.Open(s.t, s.addr, o.Version)
	c.Queue(mqtttest.ConnectPacket(o))
	s.send(c)
	return c
}

func (s *stepped) connect(o mqtttest.Options) *mqtttest.Client {
	s.t.Helper()
	c := s.dial(o)
	s.commit(next[*entry.Connect](s))
	expectConnack(s.t, c, 0)
	return c
}

// both returns the next two entries, which two connections append in either order.
func both[A, B entry.Op](s *stepped) (a, b appended) {
	s.t.Helper()
	for a.Op == nil || b.Op == nil {
		got := next[entry.Op](s)
		_, isA := got.Op.(A)
		_, isB := got.Op.(B)
		switch _, isProgress := got.Op.(*entry.Progress); {
		case isA:
			a = got
		case isB:
			b = got
		case isProgress:
			s.commit(got)
		default:
			s.t.Fatalf("appended %T, want %T and %T", got.Op, *new(A), *new(B))
		}
	}
	return a, b
}

// forceTakeover takes a session as if the node of its connection had died. It returns that
// connection's disconnect, uncommitted.
func (s *stepped) forceTakeover(o mqtttest.Options) (c *mqtttest.Client, disconnect appended) {
	s.t.Helper()
	s.nodesAreDead.Store(true)
	defer s.nodesAreDead.Store(false)
	c = s.dial(o)
	s.commit(next[*entry.Evict](s))
	connect, disconnect := both[*entry.Connect, *entry.Disconnect](s)
	s.commit(connect)
	expectConnack(s.t, c, 0)
	return c, disconnect
}

func (s *stepped) subscribe(c *mqtttest.Client, filter packets.Subscription) {
	s.t.Helper()
	c.QueueWithID(mqtttest.SubscribePacket(filter))
	s.send(c)
	s.commit(next[*entry.Subscribe](s))
	c.Expect(packets.Suback)
}

// put is a retained write to the topic t, from elsewhere.
func put(payload string, version ident.Version) appended {
	return appended{Entry: entry.Entry{Version: version, Op: &entry.Publish{Topic: "t", QoS: 1, Retain: true, Payload: []byte(payload)}}}
}

func expectConnack(t *testing.T, c *mqtttest.Client, code byte) {
	t.Helper()
	if got := c.Expect(packets.Connack).ReasonCode; got != code {
		t.Fatalf("CONNACK has code %#x, want %#x", got, code)
	}
}

func (*stepped) Generation() ident.Generation { return 1 }
