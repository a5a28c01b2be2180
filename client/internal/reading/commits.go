package reading

import (
	"math"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Commit queues the commit of an item that Read has handed out. It returns the item to watch, which is a different one
// if the message was delivered again. That item becomes Committed or Abandoned, unless the machine ends first.
func (m *Machine[M]) Commit(item *Item[M]) *Item[M] {
	if item.state >= CommitQueued || m.err != nil {
		return item
	}
	if g := m.grants[item.lane]; g == nil || g.phase == released {
		m.setState(item, Abandoned)
		return item
	}
	if item.state == Abandoned { // its lane has been granted to this member again
		if again := m.unfinished[item.messageKey]; again != nil {
			item = again
		} else {
			item.serial = 0
		}
	}
	if item.state < CommitQueued {
		m.queueCommit(item)
		m.queuePubacks()
	}
	return item
}

func (m *Machine[M]) queueCommit(item *Item[M]) {
	m.setState(item, CommitQueued)
	m.commitQueue = append(m.commitQueue, item)
}

// requeueCommits moves items from the request in flight back to the queue, when its confirmation will not cover them.
func (m *Machine[M]) requeueCommits(again func(*Item[M]) bool) {
	m.commitsSent = slices.DeleteFunc(m.commitsSent, func(item *Item[M]) bool {
		if again(item) {
			m.queueCommit(item)
		}
		return item.state != CommitSent
	})
}

// NextRequest returns the next commit request, with up to limit messages and lanes. Only one request is in flight at a
// time, so the commits that gather meanwhile are merged into the next.
func (m *Machine[M]) NextRequest(limit int) (_ ident.PacketID, r extension.CommitRequest, ok bool) {
	if !m.connected || m.requestID != 0 {
		return 0, r, false
	}
	if m.grantsKnown {
		r = m.buildRequest(limit)
		if len(m.commitsSent)+len(r.Release) == 0 && !m.signOfLifeDue {
			return 0, r, false
		}
	}
	// The group does not count a request that only releases lanes as a sign of life.
	m.signOfLifeDue = m.signOfLifeDue && len(m.commitsSent) == 0 && len(r.Release) > 0
	m.requestID = m.newID()
	return m.requestID, r, true
}

// buildRequest names a message by its serial if it was delivered on this connection, and otherwise by its position.
// After a reconnect a commit thus need not wait for the redelivery, which a full buffer may be holding up.
func (m *Machine[M]) buildRequest(limit int) (r extension.CommitRequest) {
	var (
		n         = min(limit, len(m.commitQueue))
		serials   []extension.Serial
		positions []ident.Position
	)
	m.commitsSent, m.commitQueue = slices.Clone(m.commitQueue[:n]), slices.Delete(m.commitQueue, 0, n)
	for _, item := range m.commitsSent {
		m.setState(item, CommitSent)
		if m.currentSerial(item) != 0 {
			serials = append(serials, item.serial)
		} else {
			positions = append(positions, item.position)
		}
	}
	r.Deliveries, r.Positions = extension.Merge(serials), extension.Merge(positions)
	// Releases use only the space that the commits leave, so a release never overtakes a commit of its lane.
	for ; n < limit && len(m.toRelease) > 0; m.toRelease = m.toRelease[1:] {
		if g := m.toRelease[0]; g.phase == stopped {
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

// Confirmed handles the PUBACK of the commit request in flight. Any other id belongs to an earlier connection.
func (m *Machine[M]) Confirmed(id ident.PacketID) {
	if m.requestID == 0 || id != m.requestID {
		return
	}
	for _, item := range m.commitsSent {
		m.setState(item, Committed)
	}
	m.commitsSent, m.requestID = nil, 0
	if !m.grantsKnown {
		m.grantsKnown = true
		m.endGrants(func(g *grant) bool { return g.stale }, nil)
	}
}
