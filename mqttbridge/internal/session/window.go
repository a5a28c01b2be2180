package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// window holds the deliveries that are not complete, in the order in which they were first sent.
type window struct {
	// sent were begun or sent again by this connection. toResend were sent only by an earlier one.
	sent, toResend []inflight
	// array is the pooled memory of sent.
	array  *[]inflight
	inUse  idSet
	lastID ident.PacketID
	// lastSerial counts the connection's deliveries. Unlike a packet id, a serial never wraps.
	lastSerial extension.Serial
}

// inflight is one delivery in the window. Its lane is nil outside a shared group.
type inflight struct {
	entry.Inflight
	lane   *lane
	serial extension.Serial
	// islandVersion names the message while it has a position only in an island's fork, and is otherwise zero.
	islandVersion ident.Version
}

// Inflight counts the deliveries that are not complete.
func (s *Session) Inflight() int {
	s.expand()
	return len(s.window.sent) + len(s.window.toResend)
}

func (s *Session) windowFull() bool {
	if s.commits() {
		return len(s.window.sent) >= limits.Uncommitted || len(s.commit.unacked) >= s.conn.Window || s.commit.unackedBytes >= s.conn.Commits.Bytes
	}
	size := s.conn.Window
	if s.conn.FirstWindow != 0 {
		size = min(size, s.conn.FirstWindow+int(s.growth.added)+s.pubrelsAwaitingHeal())
	}
	return len(s.window.sent) >= size
}

// reserveID marks id as in use or, if it is zero or taken, the next free one. A stored id can be taken if both an
// island and the cluster have given it out.
func (w *window) reserveID(id ident.PacketID) ident.PacketID {
	for id == 0 || !w.inUse.add(id) {
		w.lastID++
		id = w.lastID
	}
	return id
}

// add appends a new delivery, which is valid until the window changes. It gets the next free id if id is zero.
func (w *window) add(id ident.PacketID) *inflight {
	if id == 0 {
		id = w.reserveID(0)
	}
	w.lastSerial++
	f := w.extend()
	f.ID, f.serial = id, w.lastSerial
	return f
}

var windowArrays arrayPool[inflight]

func (w *window) extend() *inflight { return windowArrays.extend(&w.sent, &w.array) }

func (w *window) resend() inflight {
	f := pop(&w.toResend)
	*w.extend() = f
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
	return nil, false // An island has suspended the delivery, or has left it without a position.
}

// remove takes out a delivery that is in the window.
func (w *window) remove(id ident.PacketID) inflight {
	w.inUse.remove(id)
	list, i := &w.sent, indexOf(w.sent, id)
	if i < 0 {
		list, i = &w.toResend, indexOf(w.toResend, id)
	}
	f := (*list)[i]
	if i == 0 { // This is the usual case, since most clients acknowledge in order.
		(*list)[0], *list = inflight{}, (*list)[1:]
	} else {
		*list = slices.Delete(*list, i, i+1)
	}
	return f
}

func (w *window) skipResend(id ident.PacketID) {
	f := w.remove(id)
	w.inUse.add(id)
	*w.extend() = f
}

func indexOf(list []inflight, id ident.PacketID) int {
	if len(list) > 0 { // The ids are mostly consecutive.
		if i := int(id - list[0].ID); i < len(list) && list[i].ID == id {
			return i
		}
	}
	for i := range list {
		if list[i].ID == id {
			return i
		}
	}
	return -1
}

// growth is how far the window has grown above FirstWindow. It grows by one for each completed delivery, and so doubles
// with every round trip. The deliveries that were in flight at a SUBACK count as one together. The window thus stays
// small while a device subscribes to one filter after another, and still grows if it never stops subscribing.
type growth struct {
	added, inflightAtSuback, completedSince uint16
}

func (g *growth) pause(count int) { g.inflightAtSuback, g.completedSince = uint16(count), 0 }

func (g *growth) completed() {
	if g.completedSince == 0 || g.completedSince >= g.inflightAtSuback {
		g.added = min(g.added+1, limits.Window)
	}
	g.completedSince = min(g.completedSince+1, limits.Window)
}

// idSet is a sparse bit set of packet ids. The ids in use are mostly consecutive, so they take only a few words.
type idSet struct{ words []idWord }

type idWord struct {
	number ident.PacketID
	bits   uint64
}

// locate finds the index of id's word, and id's bit in it. The set keeps no empty word.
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

// add reports whether id was absent.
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
