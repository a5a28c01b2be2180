package peernet_test

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

var purposes = []peernet.Purpose{peernet.Raft, peernet.Forward, peernet.GossipPacket, peernet.GossipStream, peernet.Control}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

// echoNode is a node that echoes one frame, for every purpose.
type echoNode struct {
	*peernet.Mux
	self       member.Peer
	generation ident.Generation
	// effects counts the peers that it has learned of, and the calls that it has served.
	effects atomic.Int64
}

func (e *echoNode) Self() member.Peer            { return e.self }
func (e *echoNode) Generation() ident.Generation { return e.generation }
func (*echoNode) Addr(member.ID) string          { return "" }
func (e *echoNode) Learn(member.Peer)            { e.effects.Add(1) }

func newEchoNode(t *testing.T, id member.ID, generation ident.Generation, keys *peernet.Keys) *echoNode {
	listener := listen(t)
	e := &echoNode{self: member.Peer{ID: id, Addr: listener.Addr().String()}, generation: generation}
	e.Mux = peernet.Serve(listener, host.Real().Dial, keys, e, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = e.Close() })
	for _, purpose := range purposes {
		e.Handle(purpose, func(conn net.Conn, _ member.Peer) {
			defer conn.Close()
			e.effects.Add(1)
			if frame, err := peernet.ReadFrame(conn, len(payload)); err == nil {
				_ = peernet.WriteFrame(conn, frame)
			}
		})
	}
	return e
}

// expectUntouched checks that no call has had any effect on e. It closes e first, which waits for the handlers.
func (e *echoNode) expectUntouched(t *testing.T) {
	t.Helper()
	must(t, e.Close())
	if effects, foreign := e.effects.Load(), len(e.ForeignCalls()); effects > 0 || foreign > 0 {
		t.Errorf("%s has learned of or served a peer %d times, and reports %d foreign calls", e.self.ID, effects, foreign)
	}
}

const payload = "a message that is nobody else's business"

// call goes through a relay, and returns all that the relay has seen each side send.
func (e *echoNode) call(t *testing.T, callee *echoNode, purpose peernet.Purpose) (said, answered string, _ error) {
	t.Helper()
	var (
		relaying sync.WaitGroup
		up, down bytes.Buffer
	)
	relay := listen(t)
	defer relay.Close()
	far, err := net.Dial("tcp", callee.self.Addr)
	must(t, err)
	defer far.Close()
	carry := func(to, from net.Conn, record io.Writer) {
		_ = from.SetDeadline(time.Now().Add(eventually.Timeout))
		_, _ = io.Copy(io.MultiWriter(record, to), from)
		_ = to.(*net.TCPConn).CloseWrite()
	}
	relaying.Go(func() {
		if near, err := relay.Accept(); err == nil {
			t.Cleanup(func() { _ = near.Close() })
			relaying.Go(func() { carry(near, far, &down) })
			carry(far, near, &up)
		}
	})

	conn, err := e.DialAddr(t.Context(), relay.Addr().String(), "", purpose)
	if err == nil {
		must(t, peernet.WriteFrame(conn, []byte(payload)))
		if echo, err := peernet.ReadFrame(conn, len(payload)); string(echo) != payload {
			t.Errorf("%s: the echo is %q (%v)", purpose, echo, err)
		}
		must(t, conn.Close())
	}
	relaying.Wait()
	return up.String(), down.String(), err
}
