package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// window is the incomplete deliveries, in the order in which they were first sent.
type window struct {
	// sent are this connection's. unsent went out on an earlier one, and go again.
	sent, toResend []inflight
	inUse          idSet
	lastID         ident.PacketID
	lastSerial     extension.Serial
}

// inflight is a delivery in flight, and the lane that it came from, if any.
type inflight struct {
	entry.Inflight
	lane   *lane
	serial extension.Serial
	// islandVersion is set while its position is one of a fork's.
	islandVersion ident.Version
}

// Inflight counts the deliveries that are not complete.
func (s *Session) Inflight() int { return len(s.window.sent) + len(s.window.toResend) }

func (s *Session) windowFull() bool {
	if s.commits() {
		return len(s.window.sent) >= limits.Uncommitted || len(s.commit.unacked) >= s.conn.Window || s.commit.unackedBytes >= s.conn.Commits.Bytes
	}
	size := s.conn.Window
	if s.conn.FirstWindow != 0 {
		size = min(size, s.conn.FirstWindow+s.growth.added+s.pubrelsAwaitingHeal())
	}
	return len(s.window.sent) >= size
}

// reserveID puts id in use or, if it is zero or taken, the next free one. A stored id is taken
// if both sides of a cut have given it.
func (w *window) reserveID(id ident.PacketID) ident.PacketID {
	for id == 0 || !w.inUse.add(id) {
		w.lastID++
		id = w.lastID
	}
	return id
}

// add gives f a packet id, unless it has one.
func (w *window) add(f inflight) ident.PacketID {
	if f.ID == 0 {
		f.ID = w.reserveID(0)
	}
	w.lastSerial++
	f.serial = w.lastSerial
	w.sent = append(w.sent, f)
	return f.ID
}

func (w *window) resend() inflight {
	f := pop(&w.toResend)
	w.sent = append(w.sent, f)
	return f
}

// find returns the delivery with this id, or nil. It is valid until the window changes.
func (w *window) find(id ident.PacketID) (f *inflight, sent bool) {
	if !w.inUse.has(id) {
		return nil, false
	}
	if i := indexOf(w.sent, id); i >= 0 {
		return &w.sent[i], true
	}
	if i := indexOf(w.toResend, id); i >= 0 {
		return &w.toResend[i], false
	}
	return nil, false // an island has set it aside
}

// remove takes out a delivery that is in the window.
func (w *window) remove(id ident.PacketID) inflight {
	w.inUse.remove(id)
	list, i := &w.sent, indexOf(w.sent, id)
	if i < 0 {
		list, i = &w.toResend, indexOf(w.toResend, id)
	}
	f := (*list)[i]
	if i == 0 { // clients acknowledge in order, as a rule
		(*list)[0], *list = inflight{}, (*list)[1:]
	} else {
		*list = slices.Delete(*list, i, i+1)
	}
	return f
}

// skipResend counts an unsent delivery as sent.
func (w *window) skipResend(id ident.PacketID) {
	f := w.remove(id)
	w.inUse.add(id)
	w.sent = append(w.sent, f)
}

func indexOf(flights []inflight, id ident.PacketID) int {
	for i := range flights {
		if flights[i].ID == id {
			return i
		}
	}
	return -1
}

// growth is how far the limit on deliveries in flight has risen above FirstWindow. It rises by one
// for each that is completed, and so doubles with every round trip.
//
// The deliveries that were in flight at a SUBACK count as one together. The window thus stays
// small while a device subscribes to one filter after another, and still grows for a client
// that never stops subscribing.
type growth struct {
	added                            int
	inflightAtSuback, completedSince int
}

func (g *growth) pause(inflight int) { g.inflightAtSuback, g.completedSince = inflight, 0 }

func (g *growth) completed() {
	if g.completedSince == 0 || g.completedSince >= g.inflightAtSuback {
		g.added = min(g.added+1, limits.Window)
	}
	g.completedSince = min(g.completedSince+1, limits.Window)
}

// idSet is packet ids, 64 to a word. Those in use are mostly consecutive, and so take a few words.
type idSet struct{ words []idWord }

type idWord struct {
	number ident.PacketID
	bits   uint64
}

// locate finds the place of id's word, which is never empty, and id's bit in it.
func (s *idSet) locate(id ident.PacketID) (i int, bit uint64, exists bool) {
	number := id / 64
	for end := len(s.words); i < end; {
		if middle := (i + end) / 2; s.words[middle].number < number {
			i = middle + 1
		} else {
			end = middle
		}
	}
	return i, 1 << (id % 64), i < len(s.words) && s.words[i].number == number
}

func (s *idSet) has(id ident.PacketID) bool {
	i, bit, exists := s.locate(id)
	return exists && s.words[i].bits&bit != 0
}

// add reports whether id is new.
func (s *idSet) add(id ident.PacketID) bool {
	i, bit, exists := s.locate(id)
	if !exists {
		s.words = slices.Insert(s.words, i, idWord{number: id / 64})
	}
	was := s.words[i].bits
	s.words[i].bits |= bit
	return was&bit == 0
}

func (s *idSet) remove(id ident.PacketID) {
	if i, bit, exists := s.locate(id); exists {
		if s.words[i].bits &^= bit; s.words[i].bits == 0 {
			s.words = slices.Delete(s.words, i, i+1)
		}
	}
}
