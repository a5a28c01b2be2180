package httpapi

import (
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/wake"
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
	members int
	// untold has the members that have not been told of a match since their last take. Apply thus
	// spends nothing on streams that are behind.
	untold map[*watcher]struct{}
}

type watcher struct {
	audiences []*audience
	matched   wake.Signal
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
			a = &audience{untold: map[*watcher]struct{}{}}
			ws.byFilter.Set(filter, a)
		}
		a.members++
		a.untold[w], w.audiences = struct{}{}, append(w.audiences, a)
	}
	return w, func() { ws.remove(w, filters) }
}

func (ws *watchers) remove(w *watcher, filters []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.count--
	for _, filter := range filters {
		a, _ := ws.byFilter.Get(filter)
		delete(a.untold, w)
		if a.members--; a.members == 0 {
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
		for _, a := range w.audiences {
			a.untold[w] = struct{}{}
		}
	}
	return span
}

func (ws *watchers) applied(applied state.Applied) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.head = applied.Head.Position
	if ws.count == 0 {
		return
	}
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			ws.byFilter.Match(m.Topic, func(a *audience) { a.tell(m.Position) })
		}
	}
}

func (a *audience) tell(p ident.Position) {
	for w := range a.untold {
		delete(a.untold, w)
		if w.first == 0 {
			w.first = p
			w.matched.Raise()
		}
	}
}
