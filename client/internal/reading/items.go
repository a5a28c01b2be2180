package reading

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// State is how far an Item has got.
type State uint8

// The states.
const (
	// Abandoned is left to whoever holds its lane next.
	Abandoned State = iota
	Buffered
	HandedOut
	// CommitQueued is to be committed, and Asked is in a request.
	CommitQueued
	CommitSent
	Committed
)

// messageKey names a message on any connection.
type messageKey struct {
	position ident.Position
	lane     Lane
}

// Item is one message, across connections.
type Item[M any] struct {
	Message M
	messageKey
	state State
	// serial is its name on one connection.
	serial     extension.Serial
	connection connection
}

// State says how far the item has got.
func (i *Item[M]) State() State { return i.state }

// Delivery is a PUBLISH and its labels.
type Delivery[M any] struct {
	Message  M
	ID       ident.PacketID
	Serial   extension.Serial
	Position ident.Position
	Lane     Lane
}

// arrival has no item if it was not for the program.
type arrival[M any] struct {
	id   ident.PacketID
	item *Item[M]
}

func (a arrival[M]) buffered() bool { return a.item != nil && a.item.state == Buffered }

// Deliver buffers a message, unless the program has it from before or its lane is being handed over.
func (m *Machine[M]) Deliver(d Delivery[M]) {
	if !m.connected {
		return
	}
	a, g := arrival[M]{id: d.ID}, m.grants[d.Lane]
	id := messageKey{d.Position, d.Lane}
	switch known := m.unfinished[id]; {
	case known != nil && m.currentSerial(known) == 0:
		known.serial, known.connection = d.Serial, m.connection
	case g != nil && !g.stale && g.phase <= active && !m.closing:
		a.item = &Item[M]{Message: d.Message, messageKey: id, serial: d.Serial, connection: m.connection}
		m.setState(a.item, Buffered)
		if d.Position <= g.skipThrough {
			m.queueCommit(a.item)
		}
	}
	m.arrivals = append(m.arrivals, a)
	m.queuePubacks()
}

// Read hands out the oldest message whose lane has started, or returns nil.
func (m *Machine[M]) Read() *Item[M] {
	for _, a := range m.arrivals {
		if a.buffered() && m.grants[a.item.lane].phase == active {
			m.setState(a.item, HandedOut)
			m.queuePubacks()
			return a.item
		}
	}
	m.signOfLifeDue, m.allLanesRevoked = m.signOfLifeDue || m.allLanesRevoked, false
	return nil
}

// queuePubacks acknowledges, in order, the deliveries that have left the buffer.
func (m *Machine[M]) queuePubacks() {
	for len(m.arrivals) > 0 && !m.arrivals[0].buffered() {
		m.pubacks = append(m.pubacks, m.arrivals[0].id)
		m.arrivals[0], m.arrivals = arrival[M]{}, m.arrivals[1:]
	}
}

// TakePubacks takes the packet ids to send a PUBACK for. That makes room, and commits nothing.
func (m *Machine[M]) TakePubacks() (ids []ident.PacketID) {
	if m.closing { // or the node would send what is only thrown away
		return nil
	}
	ids, m.pubacks = m.pubacks, nil
	return ids
}

// Uncommitted counts the messages of a lane that the program has read, and not asked to commit.
func (m *Machine[M]) Uncommitted(lane Lane) int { return m.handedOut[lane] }

// abandonBuffered abandons the buffered messages that are unwanted.
func (m *Machine[M]) abandonBuffered(unwanted func(*Item[M]) bool) {
	for _, a := range m.arrivals {
		if a.buffered() && unwanted(a.item) {
			m.setState(a.item, Abandoned)
		}
	}
	m.queuePubacks()
}

// setState keeps the index and the counts true. A position that a session is owed twice, as a
// retained value too, is indexed once.
func (m *Machine[M]) setState(item *Item[M], state State) {
	if item.state == HandedOut {
		m.handedOut[item.lane]--
	}
	item.state = state
	if state == HandedOut {
		m.handedOut[item.lane]++
	}
	switch indexed := m.unfinished[item.messageKey]; {
	case state != Abandoned && state != Committed:
		if indexed == nil {
			m.unfinished[item.messageKey] = item
		}
	case indexed == item:
		delete(m.unfinished, item.messageKey)
	}
}
