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

// WriterConfig configures a [Writer]. Only Cluster is required.
type WriterConfig struct {
	Cluster Cluster
	// Producer is the id, of up to 256 bytes, under which the cluster tracks the message numbers. Only one Writer at a
	// time may write under it. The cluster remembers a producer's last number for seven days after its last connection.
	// The default is a random id, which the cluster forgets at Close.
	Producer string
	// BufferBytes limits the total size of the messages that are accepted but not yet written. A message that is larger
	// than the limit is accepted when the buffer is empty. It defaults to 8 MiB.
	BufferBytes int
}

// Writer publishes at QoS 1, so that the cluster logs each message exactly once and in order. A message is "accepted"
// once Write has returned nil, and "written" once a quorum has it. A Writer is safe for concurrent use.
type Writer struct {
	driver driver
	// instance is a random name that tells this Writer from others of its producer. It is also the default producer id.
	producer, instance string

	// machine, closing and failure are guarded by the driver's lock.
	machine *writing.Machine[*Message]
	// attempts gives each attempt to connect its own client id.
	attempts int
	closing  bool
	failure  *WriteError
}

// NewWriter returns at once, and connects in the background. The caller must close the Writer.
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
		driver: driver{link: l}, producer: cmp.Or(config.Producer, instance), instance: instance,
		machine: writing.New[*Message](instance, cmp.Or(config.BufferBytes, 8*limits.MiB)),
	}
	w.driver.start(writerHandler{w}, w.machine.Fail, w.err)
	return w, nil
}

// Write copies m into the buffer, to be published under the producer's next number. It waits only for space in the
// buffer: call [Writer.Flush] or [Writer.Close] to learn that m is written. After an error, m was not accepted.
func (w *Writer) Write(ctx context.Context, m Message) error { return w.write(ctx, &m, 0) }

// WriteNumbered is like Write, but the program chooses the number, from 1 to 2⁶³-1. Numbers must rise, and may leave
// gaps. A message counts as written if its number is at or below the one that the producer had when this Writer first
// connected. A program that has crashed can therefore simply write everything again.
func (w *Writer) WriteNumbered(ctx context.Context, seq uint64, m Message) error {
	if seq == 0 {
		return fmt.Errorf("%w: numbers start at 1", ErrNumbering)
	}
	return w.write(ctx, &m, ident.Number(seq))
}

// write queues a message. The link takes it in Send, and passes its PUBACK to Receive, which wakes Flush.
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

// Flush waits until a quorum has every message that was accepted before the call. It returns the number of the newest
// written message or, if this Writer has written none, the producer's last number.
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

// Close stops accepting messages, waits until the accepted ones are written, and disconnects. If ctx ends first, or the
// Writer had failed, it returns a [WriteError] with the messages that remain.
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

// closedCleanly reports whether a Writer that has ended was closed with everything written. The cause alone cannot
// tell, because a context may be cancelled with the ErrClosed of another Writer. The caller holds the lock.
func (w *Writer) closedCleanly() bool {
	end := w.machine.End()
	return errors.Is(end.Cause, ErrClosed) && len(end.InDoubt)+len(end.Unwritten) == 0
}

// err returns why the Writer has ended, or nil. The caller holds the lock.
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

// writerHandler is a Writer's [link.Handler].
type writerHandler struct{ *Writer }

// ConnectPacket uses a new client id each time, which avoids a takeover's wait for the old connection to end. That is
// safe because the producer's connect fences the old connection.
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

func (w writerHandler) Send(out *link.Output) (sent bool) {
	type publish struct {
		writing.Entry[*Message]
		id ident.PacketID
	}
	const perTurn = 64 // so that the lock is never held for long
	publishes := make([]publish, 0, perTurn)
	w.driver.mu.Lock()
	disconnects := w.driver.disconnecting || w.machine.End() != nil
	for !disconnects && len(publishes) < perTurn {
		e, id, ok := w.machine.Next()
		if !ok {
			break
		}
		publishes = append(publishes, publish{e, id})
	}
	w.driver.mu.Unlock()

	for _, p := range publishes {
		p.Message.publish(out, p.id, p.Number)
	}
	if disconnects {
		disconnect := &packets.Disconnect{Properties: new(packets.Properties)}
		if w.producer == w.instance {
			disconnect.Properties.User = []packets.User{{Key: extension.Retire, Value: "true"}}
		}
		out.Packet(disconnect)
	}
	return disconnects || len(publishes) > 0
}

func (w writerHandler) Received() { w.driver.handleReceived() }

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
