package reading

import (
	"math"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Commit asks for an item that Read has handed out to be committed. It returns the item that
// stands for its message now, which ends as Committed or as Abandoned unless the machine ends first.
func (m *Machine[M]) Commit(item *Item[M]) *Item[M] {
	if item.state >= Wanted || m.err != nil {
		return item
	}
	if g := m.grants[item.lane]; g == nil || g.phase == released {
		m.set(item, Abandoned)
		return item
	}
	if item.state == Abandoned { // its lane has come back
		if again := m.open[item.identity]; again != nil {
			item = again
		} else {
			item.serial = 0
		}
	}
	if item.state < Wanted {
		m.want(item)
		m.receive()
	}
	return item
}

func (m *Machine[M]) want(item *Item[M]) {
	m.set(item, Wanted)
	m.wanted = append(m.wanted, item)
}

// askAgain takes items out of the request under way, whose confirmation will not speak for them.
func (m *Machine[M]) askAgain(again func(*Item[M]) bool) {
	m.asked = slices.DeleteFunc(m.asked, func(item *Item[M]) bool {
		if again(item) {
			m.want(item)
		}
		return item.state != Asked
	})
}

// NextRequest gives the next commit, with up to room messages and lanes. One is under way at
// a time, so what gathers meanwhile is merged.
func (m *Machine[M]) NextRequest(room int) (_ ident.PacketID, r extension.Request, ok bool) {
	if !m.connected || m.awaited != 0 {
		return 0, r, false
	}
	if m.synced {
		r = m.request(room)
		if len(m.asked)+len(r.Release) == 0 && !m.lively {
			return 0, r, false
		}
	}
	// A request that only releases is no sign of life.
	m.lively = m.lively && len(m.asked) == 0 && len(r.Release) > 0
	m.awaited = m.newID()
	return m.awaited, r, true
}

func (m *Machine[M]) request(room int) (r extension.Request) {
	var (
		n         = min(room, len(m.wanted))
		serials   []extension.Serial
		positions []ident.Position
	)
	m.asked, m.wanted = slices.Clone(m.wanted[:n]), slices.Delete(m.wanted, 0, n)
	for _, item := range m.asked {
		if m.set(item, Asked); m.serial(item) != 0 {
			serials = append(serials, item.serial)
		} else {
			positions = append(positions, item.position)
		}
	}
	r.Deliveries, r.Positions = extension.Merge(serials), extension.Merge(positions)
	// There is room for a release only once all commits are on their way.
	for ; n < room && len(m.yielded) > 0; m.yielded = m.yielded[1:] {
		if g := m.yielded[0]; g.phase == stopped {
			g.phase, r.Group = released, m.config.Group
			r.Release = append(r.Release, extension.Grant{Lane: ident.Lane(g.lane), Grant: g.number})
			n++
		}
	}
	return r
}

func (m *Machine[M]) newID() ident.PacketID {
	m.lastID = m.lastID%math.MaxUint16 + 1
	return m.lastID
}

// Confirmed takes a PUBACK. Any but that of the request under way is an earlier connection's.
func (m *Machine[M]) Confirmed(id ident.PacketID) {
	if m.awaited == 0 || id != m.awaited {
		return
	}
	for _, item := range m.asked {
		m.set(item, Committed)
	}
	if m.asked, m.awaited = nil, 0; !m.synced {
		m.synced = true
		m.lose(func(g *grant) bool { return g.stale }, nil)
	}
}
