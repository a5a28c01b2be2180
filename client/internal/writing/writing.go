package writing

import (
	"errors"
	"fmt"
	"math"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// These errors say why Write did not accept a message, or why the machine has ended.
var (
	ErrFull          = errors.New("the buffer is full")
	ErrNumbering     = errors.New("the message's number is not valid")
	ErrTooLarge      = errors.New("the message is over the node's packet size")
	ErrOtherInstance = errors.New("another instance has written under this producer id")
	ErrForgotten     = errors.New("the cluster no longer knows this producer's last number")
)

// Overhead is the number of bytes that each buffered message is charged in addition to its packet.
const Overhead = 256

// Count is a number of messages that Write has accepted.
type Count uint64

// Entry is a message that is not yet known to be written.
type Entry[M any] struct {
	Message M
	// Number is zero until the first CONNACK, unless the caller chose it.
	Number ident.Number
	size   int
	// id is the packet id under which the message was last sent.
	id ident.PacketID
}

// LastWrite is a producer's highest logged number, and the instance that wrote it.
type LastWrite struct {
	Number   ident.Number
	Instance string
}

// Connack is what the machine needs from a CONNACK.
type Connack struct {
	Last LastWrite
	// Window limits the publishes that await a PUBACK, and MaxSize limits the size of each packet.
	Window, MaxSize int
}

// End says why a machine has ended, and lists its remaining messages as client.WriteError does.
type End[M any] struct {
	Cause              error
	InDoubt, Unwritten []Entry[M]
}

// Machine is the state of one Writer, whose messages have type M. It is not safe for concurrent use.
type Machine[M any] struct {
	instance string
	capacity int

	// queue has the unwritten messages, which take up bytes. Its first sent entries were sent since the last CONNACK.
	queue       []Entry[M]
	sent, bytes int
	// taken counts the messages that Write has accepted, and written those that have since left the queue.
	taken, written Count

	// manual means that the caller chooses the numbers.
	manual bool
	// lastNumber is the number of the newest message that has one, and lastWritten that of the newest written message.
	lastNumber, lastWritten ident.Number
	// Once there has been a CONNACK, lastKnown is the producer's last write according to the latest CONNACK or PUBACK.
	everConnected bool
	lastKnown     LastWrite
	// initialNumber is the last number in the first CONNACK. Unlike lastKnown, it is not reset if the producer expires.
	initialNumber ident.Number

	connected bool
	connack   Connack
	lastID    ident.PacketID
	// takenOver means that the last connection ended because another one connected as this producer.
	takenOver bool

	end *End[M]
}

// New returns a machine that buffers capacity bytes, or a single message that is larger.
func New[M any](instance string, capacity int) *Machine[M] {
	return &Machine[M]{instance: instance, capacity: capacity}
}

// Write queues a message whose packet has size bytes. With number zero, the machine chooses the number. After an error
// the machine is unchanged. Write must not be called once the machine has ended.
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

// Connected handles a CONNACK. The connect has fenced earlier connections, so connack.Last is final for what they sent.
func (m *Machine[M]) Connected(connack Connack) {
	switch last := connack.Last; {
	case m.end != nil:
		return
	case !m.everConnected:
		m.firstConnected(last.Number)
	case last == m.lastKnown, last.Number == 0 && m.sent == 0: // nothing new is logged, or an idle producer has expired
	case last.Number <= m.lastKnown.Number:
		if last.Number == 0 || last.Instance == m.instance || last.Instance == m.lastKnown.Instance {
			m.Fail(ErrForgotten)
		} else {
			m.Fail(ErrOtherInstance)
		}
		return
	case last.Instance != m.instance:
		// The other instance wrote last.Number, and nothing higher is logged. Messages from there on are not in doubt.
		for m.sent > 0 && m.queue[m.sent-1].Number >= last.Number {
			m.sent--
		}
		m.Fail(ErrOtherInstance)
		return
	}
	m.lastKnown, m.connack, m.connected, m.takenOver, m.sent = connack.Last, connack, true, false, 0
	m.dropWritten()
}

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

// dropWritten removes the written messages, and ends the machine if the node would refuse the oldest one that remains.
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

// Disconnected handles the end of a connection.
func (m *Machine[M]) Disconnected(takenOver bool) { m.connected, m.takenOver = false, takenOver }

// WantsConnection is false after a takeover, until there is something to write. Otherwise two idle instances would take
// the producer from each other for ever.
func (m *Machine[M]) WantsConnection() bool { return !m.takenOver || len(m.queue) > 0 }

// Next returns the next message to publish, and its packet id.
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

// Acknowledged handles a PUBACK. They come in order, so one that is not for the oldest message is an earlier
// connection's.
func (m *Machine[M]) Acknowledged(id ident.PacketID) {
	if m.isOldest(id) {
		m.lastKnown = LastWrite{Number: m.queue[0].Number, Instance: m.instance}
		m.dropWritten()
	}
}

// Refused handles a PUBACK with a failure code, and returns the refused message. The node reads nothing after that
// message, so no message is in doubt. The caller must then call Fail.
func (m *Machine[M]) Refused(id ident.PacketID) (message M, ok bool) {
	if ok = m.isOldest(id); ok {
		message, m.sent, m.connected = m.queue[0].Message, 0, false
	}
	return message, ok
}

func (m *Machine[M]) isOldest(id ident.PacketID) bool {
	return m.connected && m.sent > 0 && m.queue[0].id == id
}

// Fail ends the machine, unless it has already ended.
func (m *Machine[M]) Fail(cause error) {
	if m.end == nil {
		m.end = &End[M]{Cause: cause, InDoubt: m.queue[:m.sent:m.sent], Unwritten: m.queue[m.sent:]}
		m.queue, m.sent, m.bytes, m.connected = nil, 0, 0, false
	}
}

// End returns nil until the machine has ended.
func (m *Machine[M]) End() *End[M] { return m.end }

// Taken returns how many messages Write has accepted.
func (m *Machine[M]) Taken() Count { return m.taken }

// Written reports whether the first n messages are written. last is the number of the newest written message or, if
// there is none, the producer's last number.
func (m *Machine[M]) Written(n Count) (last ident.Number, ok bool) {
	return m.lastWritten, m.everConnected && m.written >= n
}
