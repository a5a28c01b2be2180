package httpapi

import (
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// watchers tells each stream the position of its next message, and keeps no messages itself. A stream without
// matches therefore never reads the store, and never falls behind retention.
type watchers struct {
	mu       sync.Mutex
	byFilter topic.Index[*filterWatchers]
	count    int
	// head is the position up to which all watchers have been notified.
	head ident.Position
}

type filterWatchers struct {
	count int
	// waiting holds the watchers that have had no match since their last take, so streams that are behind cost apply nothing.
	waiting map[*watcher]struct{}
}

type watcher struct {
	filters []*filterWatchers
	matched wake.Signal
	// firstMatch is the position of the first match since the last take, or zero.
	firstMatch ident.Position
}

// add starts a watcher, which sees every match after any head of the store that is read later.
func (ws *watchers) add(filters []string) (_ *watcher, remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := &watcher{matched: wake.NewSignal()}
	ws.count++
	for _, filter := range filters {
		fw, ok := ws.byFilter.Get(filter)
		if !ok {
			fw = &filterWatchers{waiting: map[*watcher]struct{}{}}
			ws.byFilter.Set(filter, fw)
		}
		fw.count++
		fw.waiting[w], w.filters = struct{}{}, append(w.filters, fw)
	}
	return w, func() { ws.remove(w, filters) }
}

func (ws *watchers) remove(w *watcher, filters []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.count--
	for _, filter := range filters {
		fw, _ := ws.byFilter.Get(filter)
		delete(fw.waiting, w)
		if fw.count--; fw.count == 0 {
			ws.byFilter.Delete(filter)
		}
	}
}

// take returns the range of the log that holds all of w's matches since the last take, and lets w be notified again.
func (ws *watchers) take(w *watcher) state.Span {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	span := state.Span{After: ws.head, Through: ws.head}
	if w.firstMatch != 0 {
		span.After, w.firstMatch = w.firstMatch-1, 0
		for _, fw := range w.filters {
			fw.waiting[w] = struct{}{}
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
			ws.byFilter.Match(m.Topic, func(fw *filterWatchers) { fw.notify(m.Position) })
		}
	}
}

func (fw *filterWatchers) notify(p ident.Position) {
	for w := range fw.waiting {
		delete(fw.waiting, w)
		if w.firstMatch == 0 {
			w.firstMatch = p
			w.matched.Raise()
		}
	}
}
