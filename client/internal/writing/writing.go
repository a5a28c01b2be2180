package writing

import (
	"errors"
	"fmt"
	"math"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Why a message is not taken, or the machine has ended.
var (
	ErrFull          = errors.New("the buffer is full")
	ErrNumbering     = errors.New("the message's number is not valid")
	ErrTooLarge      = errors.New("the message is over the node's packet size")
	ErrOtherInstance = errors.New("another instance has written under this producer id")
	ErrForgotten     = errors.New("the cluster no longer knows this producer's last number")
)

// Overhead is what a buffered message counts for beside its packet.
const Overhead = 256

// Count counts the messages that were taken.
type Count uint64

// Entry is a message that is not yet known to be written.
type Entry[M any] struct {
	Message M
	// Number is zero until the first CONNACK, unless it is the caller's own.
	Number ident.Number
	size   int
	// id is its packet id on the connection that sent it last.
	id ident.PacketID
}

// LastWrite is a producer's highest logged number, and the instance that wrote it.
type LastWrite struct {
	Number   ident.Number
	Instance string
}

// Connack are what a CONNACK says.
type Connack struct {
	Last LastWrite
	// Window bounds the publishes that await their PUBACK, and MaxSize each one's packet.
	Window, MaxSize int
}

// End is why a machine has ended, and what it leaves, oldest first.
type End[M any] struct {
	Cause error
	// InDoubt may have been written. Unwritten, which follow them, were not.
	InDoubt, Unwritten []Entry[M]
}

// Machine is not safe for concurrent use.
type Machine[M any] struct {
	instance string
	capacity int

	// The first sent of queue have gone out since the last CONNACK.
	queue          []Entry[M]
	sent, bytes    int
	taken, written Count

	manual bool
	// lastNumber is the last number that a message has got, and final that of the last one done.
	lastNumber, lastWritten ident.Number
	// everConnected means that there has been a CONNACK. known is then the last write that is accounted for.
	everConnected bool
	lastKnown     LastWrite
	// initialNumber is the number in the first CONNACK. Unlike known, it outlasts the producer's expiry.
	initialNumber ident.Number

	connected bool
	connack   Connack
	lastID    ident.PacketID
	// takenOver means that someone else has connected as this producer since.
	takenOver bool

	end *End[M]
}

// New returns a machine that buffers capacity bytes, or one larger message.
func New[M any](instance string, capacity int) *Machine[M] {
	return &Machine[M]{instance: instance, capacity: capacity}
}

// Write takes a message whose packet has size bytes. A number of zero asks for the next one.
// An error leaves the machine as it was. It must not have ended.
func (m *Machine[M]) Write(message M, size int, number ident.Number) error {
	switch manual := number != 0; {
	case m.taken > 0 && manual != m.manual:
		return fmt.Errorf("%w: a Writer numbers either all of its messages or none", ErrNumbering)
	case manual && m.taken > 0 && number <= m.lastNumber:
		return fmt.Errorf("%w: %d is not above %d, the one before", ErrNumbering, number, m.lastNumber)
	case number > math.MaxInt64:
		return fmt.Errorf("%w: %d is above %d", ErrNumbering, number, math.MaxInt64)
	case m.everConnected && size > m.connack.MaxSize:
		return m.tooLarge(size)
	case len(m.queue) > 0 && m.bytes+size+Overhead > m.capacity:
		return ErrFull
	}
	m.manual = number != 0
	if m.manual {
		m.lastNumber = number
	} else if m.everConnected {
		m.lastNumber++
		number = m.lastNumber
	}
	m.queue, m.bytes = append(m.queue, Entry[M]{Message: message, Number: number, size: size}), m.bytes+size+Overhead
	m.taken++
	m.dropWritten()
	return nil
}

func (m *Machine[M]) tooLarge(size int) error {
	return fmt.Errorf("%w: it takes up to %d bytes, and the limit is %d", ErrTooLarge, size, m.connack.MaxSize)
}

// Connected takes a CONNACK, which has fenced all that was sent before it.
func (m *Machine[M]) Connected(connack Connack) {
	switch last := connack.Last; {
	case m.end != nil:
		return
	case !m.everConnected:
		m.firstConnected(last.Number)
	case last == m.lastKnown, last.Number == 0 && m.sent == 0:
	case last.Number <= m.lastKnown.Number:
		if last.Number == 0 || last.Instance == m.instance || last.Instance == m.lastKnown.Instance {
			m.Fail(ErrForgotten)
		} else {
			m.Fail(ErrOtherInstance)
		}
		return
	case last.Instance != m.instance:
		// The other's last number is its own, and nothing above it is logged.
		for m.sent > 0 && m.queue[m.sent-1].Number >= last.Number {
			m.sent--
		}
		m.Fail(ErrOtherInstance)
		return
	}
	m.lastKnown, m.connack, m.connected, m.takenOver, m.sent = connack.Last, connack, true, false, 0
	m.dropWritten()
}

// firstConnected numbers on from the producer's last number.
func (m *Machine[M]) firstConnected(last ident.Number) {
	m.everConnected, m.initialNumber, m.lastWritten = true, last, last
	if m.manual {
		return
	}
	m.lastNumber = last
	for i := range m.queue {
		m.lastNumber++
		m.queue[i].Number = m.lastNumber
	}
}

// dropWritten lets go of what is written, and ends at a message that the node would refuse, once
// nothing before it is left.
func (m *Machine[M]) dropWritten() {
	for m.everConnected && len(m.queue) > 0 && m.queue[0].Number <= max(m.initialNumber, m.lastKnown.Number) {
		m.lastWritten, m.bytes, m.sent = m.queue[0].Number, m.bytes-m.queue[0].size-Overhead, max(m.sent-1, 0)
		m.queue[0], m.queue = Entry[M]{}, m.queue[1:]
		m.written++
	}
	switch {
	case !m.connected || len(m.queue) == 0:
	case m.queue[0].size > m.connack.MaxSize:
		m.Fail(m.tooLarge(m.queue[0].size))
	case m.queue[0].Number > math.MaxInt64:
		m.Fail(fmt.Errorf("%w: this producer has used up its numbers", ErrNumbering))
	}
}

// Disconnected takes the end of a connection. displaced says that its producer has connected again.
func (m *Machine[M]) Disconnected(takenOver bool) { m.connected, m.takenOver = false, takenOver }

// WantsConnection keeps two idle instances from displacing each other for ever.
func (m *Machine[M]) WantsConnection() bool { return !m.takenOver || len(m.queue) > 0 }

// Next gives the next message to publish, and its packet id.
func (m *Machine[M]) Next() (_ Entry[M], _ ident.PacketID, ok bool) {
	if !m.connected || m.sent >= min(len(m.queue), m.connack.Window) {
		return Entry[M]{}, 0, false
	}
	e := &m.queue[m.sent]
	if e.size > m.connack.MaxSize || e.Number > math.MaxInt64 {
		return Entry[M]{}, 0, false
	}
	m.lastID = m.lastID%math.MaxUint16 + 1
	e.id = m.lastID
	m.sent++
	return *e, e.id, true
}

// Acknowledged takes a PUBACK. They come in order, so any but the oldest's is not this connection's.
func (m *Machine[M]) Acknowledged(id ident.PacketID) {
	if m.isOldest(id) {
		m.lastKnown = LastWrite{Number: m.queue[0].Number, Instance: m.instance}
		m.dropWritten()
	}
}

// Refused takes a PUBACK that refuses, and returns its message. The node reads nothing after
// that one, so none is in doubt. The caller must then end the machine.
func (m *Machine[M]) Refused(id ident.PacketID) (message M, ok bool) {
	if ok = m.isOldest(id); ok {
		message, m.sent, m.connected = m.queue[0].Message, 0, false
	}
	return message, ok
}

func (m *Machine[M]) isOldest(id ident.PacketID) bool {
	return m.connected && m.sent > 0 && m.queue[0].id == id
}

// Fail ends the machine, unless it has ended.
func (m *Machine[M]) Fail(cause error) {
	if m.end == nil {
		m.end = &End[M]{Cause: cause, InDoubt: m.queue[:m.sent:m.sent], Unwritten: m.queue[m.sent:]}
		m.queue, m.sent, m.bytes, m.connected = nil, 0, 0, false
	}
}

// End is nil until the machine has ended.
func (m *Machine[M]) End() *End[M] { return m.end }

// Taken is how many messages Write has taken.
func (m *Machine[M]) Taken() Count { return m.taken }

// Written reports whether the first n messages are written. last is then the number of the
// newest that is, or before any, the producer's last.
func (m *Machine[M]) Written(n Count) (last ident.Number, ok bool) {
	return m.lastWritten, m.everConnected && m.written >= n
}
