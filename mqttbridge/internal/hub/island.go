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
	cut   IslandStarted
	blind bool
	// byClient has the connected inboxes.
	byClient map[string]*Inbox
}

// Fork is the store that is being dispatched, if that is not the cluster's.
func (h *Hub) Fork() *store.Fork { return h.fork.Load() }

// StartIsland goes over to a fork of the store as it has been dispatched so far.
func (h *Hub) StartIsland(fork *store.Fork) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.island = &island{cut: IslandStarted{state.IslandStarted{Island: fork.Island}, fork}, byClient: map[string]*Inbox{}}
	h.fork.Store(fork)
	h.changes.Add(1)
	for _, in := range h.byEpoch {
		if in.connected {
			in.mu.Lock()
			h.maroon(in, fork.Island.Base)
			in.mu.Unlock()
			in.wake.Raise()
		}
	}
}

// maroon is called with the inbox's lock held. An island serves no lanes.
func (h *Hub) maroon(in *Inbox, at ident.Position) {
	for pattern := range in.groups {
		h.grant(in, state.Granted{Pattern: pattern}, at)
	}
	h.island.byClient[in.client] = in
	in.events = append(in.events, state.SessionEvent{At: at, Change: h.island.cut})
}

// overhear takes from a commit of the cluster's only what its state will not show at the end.
func (i *island) overhear(applied state.Applied) {
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok && i.byClient[m.Client] != nil && i.isForeignWill(m) {
			i.byClient[m.Client].willPublished = true
		}
	}
}

// isForeignWill reports whether the cluster or another island has published m as a will.
// Only this island's own are sure to come before what the client has said since.
func (i *island) isForeignWill(m *state.Message) bool {
	return m.Stamp.Origin == ident.Cluster || m.WillOf != nil && i.cut.Fork.Site(m.Stamp.Origin) != i.cut.Site
}

// DispatchFork hands out the events of one commit of the fork.
func (h *Hub) DispatchFork(applied state.Applied) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dispatch(applied)
}

// Rejoin goes back to the cluster's log, which ends at head. If cause is not nil, it first
// ends every connection.
func (h *Hub) Rejoin(head ident.Position, cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if cause != nil {
		h.endAll(cause)
	}
	blind := h.island.blind
	h.island, h.head = nil, newHead(head)
	h.fork.Store(nil)
	h.changes.Add(1)
	for _, in := range h.byEpoch {
		in.mu.Lock()
		if in.head = h.head; in.connected {
			in.own.restart(head)
			in.events = append(in.events, state.SessionEvent{At: head, Change: state.IslandEnded{WillPublished: in.willPublished, AfterSnapshot: blind}})
		}
		in.willPublished, in.matched = false, 0
		in.mu.Unlock()
		in.wake.Raise()
	}
}

func newHead(p ident.Position) *atomic.Uint64 {
	head := new(atomic.Uint64)
	head.Store(uint64(p))
	return head
}
