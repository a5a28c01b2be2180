package hub

import (
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
)

// IslandStarted is the event that tells a connection which fork to read.
type IslandStarted struct {
	state.IslandStarted
	Fork *store.Fork
}

// island is the hub's state while it dispatches a fork's commits in place of the cluster's.
type island struct {
	started IslandStarted
	// missedCommits is set if the hub has not seen all of the cluster's commits meanwhile, as after a snapshot.
	missedCommits bool
	byClient      map[string]*Inbox // the connected ones
}

// Fork is the store whose commits are dispatched, or nil if that is the cluster's.
func (h *Hub) Fork() *store.Fork { return h.fork.Load() }

// StartIsland switches to a fork, which must have exactly the commits that were dispatched so far.
func (h *Hub) StartIsland(fork *store.Fork) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.island = &island{started: IslandStarted{state.IslandStarted{Island: fork.Island}, fork}, byClient: map[string]*Inbox{}}
	h.fork.Store(fork)
	h.changes.Add(1)
	for _, in := range h.byEpoch {
		if in.connected {
			in.mu.Lock()
			h.moveToIsland(in, fork.Island.Base)
			in.mu.Unlock()
			in.wake.Raise()
		}
	}
}

// moveToIsland takes away a connection's lanes, and tells it of the fork. It needs the inbox's lock.
func (h *Hub) moveToIsland(in *Inbox, at ident.Position) {
	for pattern := range in.groups {
		h.grant(in, state.Granted{Pattern: pattern}, at)
	}
	h.island.byClient[in.client] = in
	in.events = append(in.events, state.SessionEvent{At: at, Change: h.island.started})
}

// DispatchFork hands out the events of one commit of the fork.
func (h *Hub) DispatchFork(applied state.Applied) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dispatch(applied)
}

// noteWills notes the connected clients whose wills the cluster or another island has published, since the store will not
// show that at the heal. Only this island's own wills are sure to rank below what the client has published since.
func (i *island) noteWills(applied state.Applied) {
	for _, event := range applied.Events {
		m, ok := event.(*state.Message)
		if !ok || i.byClient[m.Client] == nil {
			continue
		}
		if m.Stamp.Origin == ident.Cluster || m.WillOf != nil && i.started.Fork.Site(m.Stamp.Origin) != i.started.Site {
			i.byClient[m.Client].willPublished = true
		}
	}
}

// Rejoin switches back, between two commits, to the cluster's log, which ends at head. If cause is not nil, it first ends every connection.
func (h *Hub) Rejoin(head ident.Position, cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if cause != nil {
		h.endAll(cause)
	}
	missedCommits := h.island.missedCommits
	h.island, h.head = nil, new(atomic.Uint64)
	h.head.Store(uint64(head))
	h.fork.Store(nil)
	h.changes.Add(1)
	for _, in := range h.byEpoch {
		in.mu.Lock()
		if in.connected {
			in.own.restart(head)
			in.events = append(in.events, state.SessionEvent{At: head, Change: state.IslandEnded{WillPublished: in.willPublished, AfterSnapshot: missedCommits}})
		}
		in.head, in.willPublished, in.givenThrough = h.head, false, 0
		in.mu.Unlock()
		in.wake.Raise()
	}
}
