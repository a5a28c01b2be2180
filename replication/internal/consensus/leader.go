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

// leaderWatch is who leads, and a context that ends when that changes.
type leaderWatch struct {
	mu    sync.Mutex
	id    member.ID
	reign context.Context
	end   context.CancelFunc
}

func (g *Group) watchLeader() {
	changed := wake.NewSignal()
	g.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			changed.Raise()
		}
		return false
	}))
	w := &g.leader
	w.reign, w.end = context.WithCancel(g.ctx)
	changed.Raise()
	g.running.Go(func() {
		for {
			select {
			case <-g.ctx.Done():
				return
			case <-changed:
			}
			_, raftID := g.raft.LeaderWithID()
			id := member.ID(raftID)
			w.mu.Lock()
			if id != w.id {
				w.end()
				w.id = id
				w.reign, w.end = context.WithCancel(g.ctx)
				g.config.Logger.Info("leader changed", "leader", id.Name())
				if id != "" {
					g.config.Log.Meters.Leaders.Add(1)
				}
			}
			w.mu.Unlock()
		}
	})
}

func (w *leaderWatch) get() (member.ID, context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.id, w.reign
}

// Leader is the leader that this node hears from, or "".
func (g *Group) Leader() member.ID {
	id, _ := g.leader.get()
	return id
}

// Leads reports whether this node is the leader.
func (g *Group) Leads() bool { return g.Leader() == g.config.Self }

// Heard is when a member last answered a heartbeat of this node's.
func (g *Group) Heard(id member.ID) time.Time {
	g.transport.mu.Lock()
	defer g.transport.mu.Unlock()
	return g.transport.heard[raft.ServerID(id)]
}

// OpenStream waits until there is a leader, and opens a stream of commands to it. The stream fails
// when ctx ends or the leader changes.
func (g *Group) OpenStream(ctx context.Context) (*forward.Stream, error) {
	leader, reign := g.leader.get()
	for leader == "" {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-g.ctx.Done():
			return nil, raft.ErrRaftShutdown
		case <-reign.Done():
			leader, reign = g.leader.get()
		}
	}
	if leader == g.config.Self && g.Seated(leader) {
		return forward.OpenLocal(ctx, reign, g.submit), nil
	} else if leader == g.config.Self {
		return nil, raft.ErrNotLeader
	}
	dialing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(reign, cancel)()
	conn, err := g.config.Mux.Dial(dialing, leader, link.Forward)
	if err != nil {
		return nil, err
	}
	return forward.Open(link.CloseWith(ctx, link.CloseWith(reign, conn))), nil
}

func (g *Group) serveForward(conn net.Conn, from member.Peer) {
	leader, reign := g.leader.get()
	// A node that was replaced must not write, least of all a seal of its successor.
	if leader != g.config.Self || !g.Seated(from.ID) {
		_ = conn.Close()
		return
	}
	if err := forward.Serve(reign, conn, g.submit); err != nil {
		g.config.Logger.Error("closed a peer's stream", "peer", from.ID.Name(), "error", err)
	}
}
