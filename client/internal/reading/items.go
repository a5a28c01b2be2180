package reading

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// State is the stage that an Item has reached.
type State uint8

// The package comment lists the transitions between these states.
const (
	// Abandoned means that the message is left to the next holder of its lane.
	Abandoned State = iota
	Buffered
	// HandedOut means that the program has read the message, and has not asked to commit it.
	HandedOut
	// CommitQueued means that the commit waits for the next request, and CommitSent that it is in the one in flight.
	CommitQueued
	CommitSent
	Committed
)

// messageKey identifies a message across connections.
type messageKey struct {
	position ident.Position
	lane     Lane
}

// Item tracks one message, across connections.
type Item[M any] struct {
	Message M
	messageKey
	state State
	// indexed means that Machine.unfinished has this item.
	indexed bool
	// serial numbers the delivery, and is valid only on the connection that made it.
	serial     extension.Serial
	connection connection
}

// State returns the stage that the item has reached.
func (i *Item[M]) State() State { return i.state }

// Delivery is a PUBLISH and the broker's metadata for it.
type Delivery[M any] struct {
	Message  M
	ID       ident.PacketID
	Serial   extension.Serial
	Position ident.Position
	Lane     Lane
}

// arrival is a delivery that awaits its PUBACK. Its item is nil if the delivery was not buffered.
type arrival[M any] struct {
	id   ident.PacketID
	item *Item[M]
}

func (a arrival[M]) buffered() bool { return a.item != nil && a.item.state == Buffered }

// Deliver buffers a message, unless the program already has it or its lane is being handed over.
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

// Read hands out the oldest buffered message whose lane is active, or returns nil.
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

// queuePubacks queues a PUBACK for each delivery that has left the buffer, in the order of arrival.
func (m *Machine[M]) queuePubacks() {
	for len(m.arrivals) > 0 && !m.arrivals[0].buffered() {
		m.pubacks = append(m.pubacks, m.arrivals[0].id)
		m.arrivals[0], m.arrivals = arrival[M]{}, m.arrivals[1:]
	}
}

// TakePubacks returns the packet ids to acknowledge. A PUBACK only lets the node send more; it commits nothing.
func (m *Machine[M]) TakePubacks() (ids []ident.PacketID) {
	if m.closing { // a PUBACK would make the node send messages that nobody will read
		return nil
	}
	ids, m.pubacks = m.pubacks, nil
	return ids
}

// Uncommitted counts the messages of a lane that the program has read, and not asked to commit.
func (m *Machine[M]) Uncommitted(lane Lane) int { return m.handedOut[lane] }

func (m *Machine[M]) abandonBuffered(unwanted func(*Item[M]) bool) {
	for _, a := range m.arrivals {
		if a.buffered() && unwanted(a.item) {
			m.setState(a.item, Abandoned)
		}
	}
	m.queuePubacks()
}

// setState also updates handedOut and unfinished. A session can receive one position twice, from the log and as a
// retained value; only the first of those items is indexed.
func (m *Machine[M]) setState(item *Item[M], state State) {
	if item.state == HandedOut {
		m.handedOut[item.lane]--
	}
	item.state = state
	if state == HandedOut {
		m.handedOut[item.lane]++
	}
	switch finished := state == Abandoned || state == Committed; {
	case finished && item.indexed:
		delete(m.unfinished, item.messageKey)
		item.indexed = false
	case !finished && !item.indexed && m.unfinished[item.messageKey] == nil:
		m.unfinished[item.messageKey], item.indexed = item, true
	}
}
