package consensus

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/link"
)

// OpenStream waits until there is a leader, and opens a stream of commands to it. The stream fails
// when ctx ends or the leader changes.
func (g *Group) OpenStream(ctx context.Context) (*forward.Stream, error) {
	leader, leadership := g.leader.get()
	for leader == "" {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-g.ctx.Done():
			return nil, raft.ErrRaftShutdown
		case <-leadership.Done():
			leader, leadership = g.leader.get()
		}
	}
	if leader == g.config.Self {
		if !g.Seated(leader) {
			return nil, raft.ErrNotLeader
		}
		return forward.OpenLocal(ctx, leadership, g.submit), nil
	}
	dialing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leadership, cancel)()
	conn, err := g.config.Mux.Dial(dialing, leader, link.Forward)
	if err != nil {
		return nil, err
	}
	return forward.Open(link.CloseWith(ctx, link.CloseWith(leadership, conn))), nil
}

// serveStream is the leader's end of another node's stream.
func (g *Group) serveStream(conn net.Conn, from member.Peer) {
	leader, leadership := g.leader.get()
	// A node that was replaced must not write: it could seal the origin of the node that replaced it.
	if leader != g.config.Self || !g.Seated(from.ID) {
		_ = conn.Close()
		return
	}
	if err := forward.Serve(leadership, conn, g.submit); err != nil {
		g.config.Logger.Error("closed a peer's stream", "peer", from.ID.Name(), "error", err)
	}
}

// Leader is the leader that this node hears from, or "".
func (g *Group) Leader() member.ID {
	id, _ := g.leader.get()
	return id
}

// Leads reports whether this node is the leader.
func (g *Group) Leads() bool { return g.Leader() == g.config.Self }

// Term is the latest term that this node knows of.
func (g *Group) Term() member.Term { return member.Term(g.raft.CurrentTerm()) }

// Heard is when a member last answered one of this node's heartbeats.
func (g *Group) Heard(id member.ID) time.Time { return g.transport.Heard(id) }

// leaderWatch has the leader's ID, and a context that ends when that ID changes.
type leaderWatch struct {
	mu         sync.Mutex
	id         member.ID
	leadership context.Context
	end        context.CancelFunc
}

func (w *leaderWatch) get() (member.ID, context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.id, w.leadership
}

// watchLeader starts the goroutine that keeps g.leader up to date.
func (g *Group) watchLeader() {
	changed := wake.NewSignal()
	g.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			changed.Raise()
		}
		return false
	}))
	g.leader.leadership, g.leader.end = context.WithCancel(g.ctx)
	g.running.Go(func() {
		for more := true; more; more = awaitSignal(g.ctx, changed) {
			_, id := g.raft.LeaderWithID()
			g.setLeader(member.ID(id))
		}
	})
}

func (g *Group) setLeader(id member.ID) {
	w := &g.leader
	w.mu.Lock()
	defer w.mu.Unlock()
	if id == w.id {
		return
	}
	w.end()
	w.id = id
	w.leadership, w.end = context.WithCancel(g.ctx)
	g.config.Logger.Info("leader changed", "leader", id.Name())
	if id != "" {
		g.config.Log.Meters.Leaders.Add(1)
	}
}
