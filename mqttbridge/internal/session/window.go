package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
)

// window is the unacknowledged deliveries, in the order in which they were first sent.
type window struct {
	// sent went out on this connection. unsent went out on an earlier one, and go again.
	sent, unsent []entry.Inflight
	inUse        map[ident.PacketID]bool
	lastID       ident.PacketID
}

func newWindow(inflight []entry.Inflight) window {
	w := window{unsent: slices.Clone(inflight), inUse: map[ident.PacketID]bool{}}
	for _, f := range inflight {
		w.inUse[f.ID], w.lastID = true, f.ID
	}
	return w
}

func (w *window) add(position ident.Position, retain bool) ident.PacketID {
	w.lastID++
	for w.lastID == 0 || w.inUse[w.lastID] {
		w.lastID++
	}
	w.inUse[w.lastID] = true
	w.sent = append(w.sent, entry.Inflight{ID: w.lastID, Position: position, Retain: retain})
	return w.lastID
}

func (w *window) resend() entry.Inflight {
	f := w.unsent[0]
	w.sent, w.unsent = append(w.sent, f), w.unsent[1:]
	return f
}

func (w *window) release(id ident.PacketID) bool {
	if !w.inUse[id] {
		return false
	}
	delete(w.inUse, id)
	if len(w.sent) > 0 && w.sent[0].ID == id { // clients acknowledge in order, as a rule
		w.sent = w.sent[1:]
		return true
	}
	isIt := func(f entry.Inflight) bool { return f.ID == id }
	w.sent, w.unsent = slices.DeleteFunc(w.sent, isIt), slices.DeleteFunc(w.unsent, isIt)
	return true
}
