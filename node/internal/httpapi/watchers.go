package httpapi

import (
	"sync"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
	"github.com/braidmq/braidmq/internal/wake"
)

// watchers tells each stream where its next message is, and keeps no messages. A
// quiet stream thus never reads the store, and retention cannot overtake it.
type watchers struct {
	mu       sync.Mutex
	byFilter topic.Index[*audience]
	count    int
	// head is as far as all watchers have been told.
	head ident.Position
}

// audience is the watchers of one filter.
type audience struct {
	members map[*watcher]struct{}
	// told is the last commit with a match. Only a commit's first is news.
	told ident.Index
}

type watcher struct {
	matched wake.Signal
	// first is the first match since the last take, or zero.
	first ident.Position
}

// add watches at least all that follows the store's head as it is afterwards.
func (ws *watchers) add(filters []string) (_ *watcher, remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := &watcher{matched: wake.NewSignal()}
	ws.count++
	for _, filter := range filters {
		a, ok := ws.byFilter.Get(filter)
		if !ok {
			a = &audience{members: map[*watcher]struct{}{}}
			ws.byFilter.Set(filter, a)
		}
		a.members[w] = struct{}{}
	}
	return w, func() { ws.remove(w, filters) }
}

func (ws *watchers) remove(w *watcher, filters []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.count--
	for _, filter := range filters {
		a, _ := ws.byFilter.Get(filter)
		if delete(a.members, w); len(a.members) == 0 {
			ws.byFilter.Delete(filter)
		}
	}
}

// take returns the part of the log that holds all of w's matches since the last take.
func (ws *watchers) take(w *watcher) state.Span {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	span := state.Span{After: ws.head, Through: ws.head}
	if w.first != 0 {
		span.After, w.first = w.first-1, 0
	}
	return span
}

func (ws *watchers) applied(applied state.Applied) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.head = applied.Head.Position; ws.count == 0 {
		return
	}
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			ws.byFilter.Match(m.Topic, func(a *audience) { a.tell(applied.Head.Index, m.Position) })
		}
	}
}

func (a *audience) tell(commit ident.Index, p ident.Position) {
	if a.told == commit {
		return
	}
	a.told = commit
	for w := range a.members {
		if w.first == 0 {
			w.first = p
			w.matched.Raise()
		}
	}
}
