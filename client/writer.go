package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/client/internal/writing"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// WriterConfig sets up a [Writer].
type WriterConfig struct {
	Cluster Cluster
	// Producer names the sequence of numbers, in up to 256 bytes. One Writer at a time may write
	// under it. The cluster remembers its last number for seven days after its last connection.
	// It defaults to a random name, which is forgotten at Close.
	Producer string
	// BufferBytes bounds the messages that are not yet written. A larger message goes alone. It
	// defaults to 8 MiB.
	BufferBytes int
}

// Writer logs each of its messages once, in order, at QoS 1. It is safe for concurrent use.
type Writer struct {
	driver             driver
	producer, instance string
	anonymous          bool

	machine *writing.Machine[*Message]
	// attempts tells apart the client ids of its connections.
	attempts int
	closing  bool
	failure  *WriteError
}

// NewWriter returns at once, and connects in the background. The Writer must be closed.
func NewWriter(config WriterConfig) (*Writer, error) {
	l, err := config.Cluster.newLink()
	switch {
	case err != nil:
		return nil, err
	case config.BufferBytes < 0:
		return nil, errors.New("the buffer's size cannot be negative")
	case len(config.Producer) > limits.ProducerNameBytes || checkText("", config.Producer) != nil:
		return nil, fmt.Errorf("the producer id must be UTF-8 without NUL, and at most %d bytes", limits.ProducerNameBytes)
	}
	const randomLetters = 16 // 80 bits
	instance := rand.Text()[:randomLetters]
	w := &Writer{
		driver: driver{link: l}, producer: cmp.Or(config.Producer, instance), instance: instance, anonymous: config.Producer == "",
		machine: writing.New[*Message](instance, cmp.Or(config.BufferBytes, 8*limits.MiB)),
	}
	w.driver.start(writerHandler{w}, w.machine.Fail, w.err)
	return w, nil
}

// Write takes a copy of m, to be numbered on from the producer's last number. It waits only
// for room in the buffer, so m is not written until [Writer.Flush] or [Writer.Close] says so.
// After an error m was not taken.
func (w *Writer) Write(ctx context.Context, m Message) error { return w.write(ctx, &m, 0) }

// WriteNumbered is Write under the program's own number, from 1 to 2⁶³-1. Numbers must rise, and
// may leave gaps. A message at or below the number that the producer had when this Writer first
// connected counts as written, so a program that has crashed can simply write everything again.
func (w *Writer) WriteNumbered(ctx context.Context, seq uint64, m Message) error {
	if seq == 0 {
		return fmt.Errorf("%w: numbers start at 1", ErrNumbering)
	}
	return w.write(ctx, &m, ident.Number(seq))
}

func (w *Writer) write(ctx context.Context, m *Message, number ident.Number) error {
	if err := cmp.Or(m.check(), context.Cause(ctx)); err != nil {
		return err
	}
	own, size := m.clone(), m.sizeBound()
	return w.driver.await(ctx, func() (bool, error) {
		if err := w.err(); err != nil {
			return false, err
		} else if w.closing {
			return false, ErrClosed
		}
		wantedConnection := w.machine.WantsConnection()
		err := w.machine.Write(own, size, number)
		if !wantedConnection || w.machine.End() != nil { // ConnectPacket or another caller may be waiting for this
			w.driver.changes.Notify()
		}
		if errors.Is(err, writing.ErrFull) {
			return false, nil
		}
		return true, err
	})
}

// Flush waits until a quorum has every message that was taken before the call. It returns the
// number of the newest message that is written or, before any, the producer's last number.
func (w *Writer) Flush(ctx context.Context) (last uint64, _ error) {
	w.driver.mu.Lock()
	taken := w.machine.Taken()
	w.driver.mu.Unlock()
	err := w.driver.await(ctx, func() (bool, error) {
		number, written := w.machine.Written(taken)
		last = uint64(number)
		if written {
			return true, nil
		}
		return false, w.err()
	})
	return last, err
}

// Close takes no more messages, waits until the others are written, and disconnects. If ctx ends
// first, or the Writer had failed, it returns a [WriteError] with those that are left.
func (w *Writer) Close(ctx context.Context) (err error) {
	w.driver.update(func() { w.closing = true })
	gaveUp := w.driver.await(ctx, func() (bool, error) {
		taken := w.machine.Taken()
		_, written := w.machine.Written(taken)
		return written || taken == 0 || w.machine.End() != nil, nil
	})
	if gaveUp != nil {
		w.driver.update(func() { w.machine.Fail(gaveUp) })
	}
	w.driver.disconnect(ctx)
	w.driver.update(func() {
		if !w.closedCleanly() {
			err = w.err()
		}
	})
	return err
}

// closedCleanly is called under the lock, after the end. It does not go by the cause alone, since
// that of a context may be another's ErrClosed.
func (w *Writer) closedCleanly() bool {
	end := w.machine.End()
	return errors.Is(end.Cause, ErrClosed) && len(end.InDoubt)+len(end.Unwritten) == 0
}

// err is called under the lock.
func (w *Writer) err() error {
	end := w.machine.End()
	switch {
	case end == nil:
		return nil
	case w.closedCleanly():
		return ErrClosed
	case w.failure == nil:
		w.failure = &WriteError{Cause: end.Cause, InDoubt: numbered(end.InDoubt), Unwritten: numbered(end.Unwritten)}
	}
	return w.failure
}

func numbered(entries []writing.Entry[*Message]) (messages []Numbered) {
	for _, e := range entries {
		messages = append(messages, Numbered{Message: *e.Message, Seq: uint64(e.Number)})
	}
	return messages
}

// writerHandler turns packets into the events of a Writer's machine, and back.
type writerHandler struct{ *Writer }

// ConnectPacket uses a new client id each time. The producer fences the connection before, so there is
// no need to wait for its node to end it.
func (w writerHandler) ConnectPacket(ctx context.Context) (*packets.Connect, error) {
	w.attempts++
	err := w.driver.await(ctx, func() (bool, error) { return w.machine.WantsConnection(), nil })
	return &packets.Connect{
		ClientID: fmt.Sprintf("braid-writer-%s-%d", w.instance, w.attempts), CleanStart: true,
		Properties: &packets.Properties{User: []packets.User{{Key: extension.Producer, Value: w.producer}, {Key: extension.Instance, Value: w.instance}}},
	}, err
}

func (w writerHandler) Connected(connack *packets.Connack) error {
	last := userProperty(connack.Properties, extension.LastSeq)
	if last == "" {
		return errNotBraid
	}
	return w.driver.handleEvent(func() {
		w.driver.connected = true
		w.machine.Connected(writing.Connack{
			Last:   writing.LastWrite{Number: ident.Number(parseNumber(last)), Instance: userProperty(connack.Properties, extension.LastInstance)},
			Window: int(*cmp.Or(connack.Properties.ReceiveMaximum, new(uint16(math.MaxUint16)))), MaxSize: packetLimit(connack),
		})
	})
}

func (w writerHandler) Outgoing() (outgoing []packets.Packet) {
	const perTurn = 256 // so that the lock is never held for long
	w.driver.mu.Lock()
	defer w.driver.mu.Unlock()
	if w.driver.disconnecting || w.machine.End() != nil {
		disconnect := &packets.Disconnect{Properties: new(packets.Properties)}
		if w.anonymous {
			disconnect.Properties.User = []packets.User{{Key: extension.Retire, Value: "true"}}
		}
		return append(outgoing, disconnect)
	}
	for len(outgoing) < perTurn {
		e, id, ok := w.machine.Next()
		if !ok {
			break
		}
		outgoing = append(outgoing, e.Message.publishPacket(id, e.Number))
	}
	return outgoing
}

func (w writerHandler) Receive(packet packets.Packet) error {
	ack, ok := packet.(*packets.Puback)
	if !ok {
		return fmt.Errorf("%w: it sent a Writer a %T", errNotBraid, packet)
	}
	if ack.ReasonCode == packets.PubackNotAuthorized {
		w.driver.update(func() {
			if m, ok := w.machine.Refused(ident.PacketID(ack.PacketID)); ok {
				ack.Properties.ReasonString = fmt.Sprintf("this client may not publish to %.200q", m.Topic)
			}
		})
	}
	return w.driver.handlePuback(ack, w.machine.Acknowledged)
}

func (w writerHandler) Disconnected(cause error) error {
	return w.driver.handleDisconnect(func() { w.machine.Disconnected(link.IsTakenOver(cause)) })
}
