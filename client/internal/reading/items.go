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
	Handed
	// Wanted is to be committed, and Asked is in a request.
	Wanted
	Asked
	Committed
)

// identity names a message on any connection.
type identity struct {
	position ident.Position
	lane     Lane
}

// Item is one message, across connections.
type Item[M any] struct {
	Message M
	identity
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
	id := identity{d.Position, d.Lane}
	switch known := m.open[id]; {
	case known != nil && m.serial(known) == 0:
		known.serial, known.connection = d.Serial, m.connection
	case g != nil && !g.stale && g.phase <= active && !m.closing:
		a.item = &Item[M]{Message: d.Message, identity: id, serial: d.Serial, connection: m.connection}
		if m.set(a.item, Buffered); d.Position <= g.after {
			m.want(a.item)
		}
	}
	m.arrivals = append(m.arrivals, a)
	m.receive()
}

// Read hands out the oldest message whose lane has started, or returns nil.
func (m *Machine[M]) Read() *Item[M] {
	for _, a := range m.arrivals {
		if a.buffered() && m.grants[a.item.lane].phase == active {
			m.set(a.item, Handed)
			m.receive()
			return a.item
		}
	}
	m.lively, m.idle = m.lively || m.idle, false
	return nil
}

// receive acknowledges, in order, the deliveries that have left the buffer.
func (m *Machine[M]) receive() {
	for len(m.arrivals) > 0 && !m.arrivals[0].buffered() {
		m.receipts = append(m.receipts, m.arrivals[0].id)
		m.arrivals[0], m.arrivals = arrival[M]{}, m.arrivals[1:]
	}
}

// Receipts takes the packet ids to send a PUBACK for. That makes room, and commits nothing.
func (m *Machine[M]) Receipts() (ids []ident.PacketID) {
	if m.closing { // or the node would send what is only thrown away
		return nil
	}
	ids, m.receipts = m.receipts, nil
	return ids
}

// Uncommitted counts the messages of a lane that the program has read, and not asked to commit.
func (m *Machine[M]) Uncommitted(lane Lane) int { return m.handed[lane] }

// discard abandons the buffered messages that are unwanted.
func (m *Machine[M]) discard(unwanted func(*Item[M]) bool) {
	for _, a := range m.arrivals {
		if a.buffered() && unwanted(a.item) {
			m.set(a.item, Abandoned)
		}
	}
	m.receive()
}

// set keeps the index and the counts true. A position that a session is owed twice, as a
// retained value too, is indexed once.
func (m *Machine[M]) set(item *Item[M], state State) {
	if item.state == Handed {
		m.handed[item.lane]--
	}
	if item.state = state; state == Handed {
		m.handed[item.lane]++
	}
	switch indexed := m.open[item.identity]; {
	case state != Abandoned && state != Committed:
		if indexed == nil {
			m.open[item.identity] = item
		}
	case indexed == item:
		delete(m.open, item.identity)
	}
}
