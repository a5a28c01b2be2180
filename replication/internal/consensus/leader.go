package consensus

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// OpenStream implements shipper.Cluster.
func (g *Group) OpenStream(ctx context.Context) (*forward.Stream, error) {
	current := g.leadership.Load()
	for ; current.leader == ""; current = g.leadership.Load() {
		if !wake.Await(ctx, current.Done()) || g.ctx.Err() != nil {
			return nil, cmp.Or(context.Cause(ctx), raft.ErrRaftShutdown)
		}
	}
	if current.leader == g.config.Self {
		if !g.IsMember(current.leader) {
			return nil, raft.ErrNotLeader
		}
		return forward.OpenLocal(ctx, current, g.submit, func(err error) { g.logRefusal(current.leader, err) }), nil
	}
	dialing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(current, cancel)()
	conn, err := g.config.Mux.Dial(dialing, current.leader, peernet.Forward)
	if err != nil {
		return nil, err
	}
	return forward.Open(peernet.CloseWith(ctx, peernet.CloseWith(current, conn))), nil
}

func (g *Group) serveStream(conn net.Conn, from member.Peer) {
	current := g.leadership.Load()
	// A node that was replaced must not write: it could seal the origin of the node that replaced it.
	if current.leader != g.config.Self || !g.IsMember(from.ID) {
		_ = conn.Close()
		return
	}
	if err := forward.Serve(current, conn, g.submit); err != nil {
		g.logRefusal(from.ID, err)
	}
}

func (g *Group) logRefusal(from member.ID, err error) {
	g.config.Logger.Error("closed a peer's stream", "peer", from.Name(), "error", err)
}

// Leader is the leader that this node hears from, or "".
func (g *Group) Leader() member.ID { return g.leadership.Load().leader }

// Leads reports whether this node is the leader.
func (g *Group) Leads() bool { return g.Leader() == g.config.Self }

// Term is the latest term that this node knows of.
func (g *Group) Term() member.Term { return member.Term(g.raft.CurrentTerm()) }

// Heard is when a member last answered one of this node's heartbeats.
func (g *Group) Heard(id member.ID) time.Time { return g.transport.Heard(id) }

// leadership is the time for which this node hears from one leader, or from none. Its Context ends with it.
type leadership struct {
	context.Context
	leader member.ID
}

func (g *Group) watchLeader() {
	changed := wake.NewSignal()
	g.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			changed.Raise()
		}
		return false
	}))
	begin := func(leader member.ID) (end context.CancelFunc) {
		ctx, end := context.WithCancel(g.ctx)
		g.leadership.Store(&leadership{ctx, leader})
		return end
	}
	end := begin("")
	g.running.Go(func() {
		for more := true; more; more = wake.Await(g.ctx, changed) {
			_, raftID := g.raft.LeaderWithID()
			leader, endLast := member.ID(raftID), end
			if leader == g.Leader() {
				continue
			}
			end = begin(leader)
			endLast() // This comes second, so that whoever it wakes finds the new leader.
			g.config.Logger.Info("leader changed", "leader", leader.Name())
			if leader != "" {
				g.config.Log.Meters.Leaders.Add(1)
			}
		}
	})
}
