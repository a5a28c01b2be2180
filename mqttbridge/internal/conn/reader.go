package conn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

type reader struct {
	*conn
	// bridge means that the client is a broker, which must not get its own messages back.
	bridge     bool
	unreleased unreleased
	roster     roster
	// pace is nil if publishes have no limit.
	pace *rate.Limiter
	// skipped means that a publish was left for the client to send again, which none may overtake.
	skipped bool
	// lost is what the CONNACK told of, until a packet shows that it has arrived. One that
	// starts within the first pipelined bytes of the connection was sent too early for that.
	lost, pipelined uint64
	// writer is nil if the connect was given up on.
	writer *writer
	// numbering is that of a producer's latest publish.
	numbering entry.Numbering
	// began is when the connect was read.
	began time.Time
	// farewell is how the connection is to end, as far as the client has said.
	farewell entry.Disconnect
}

// run handles packets until the client leaves or errs. While the connection is
// ending it takes only what needs no answer: the client sends the rest again.
func (r *reader) run() error {
	defer r.input.release()
	var run tally
	defer run.moveTo(&r.Meters.In)
	for {
		start := r.input.received - uint64(r.packets.Buffered())
		pk, err := r.read()
		if err != nil {
			return readFailure(err)
		}
		if run.packets++; pk.FixedHeader.Type == packets.Publish {
			run.message(len(pk.Message.Payload))
		}
		if run.packets >= countEvery || r.packets.Buffered() == 0 {
			run.moveTo(&r.Meters.In)
		}
		if r.lost > 0 && start >= r.pipelined && r.append(&entry.LossReported{Lost: r.lost}, nil) == nil {
			r.lost = 0
		}

		if err := r.handle(pk); err != nil {
			return err
		}
	}
}

func readFailure(err error) error {
	if _, isCode := errors.AsType[packets.Code](err); isCode {
		return err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return packets.ErrKeepAliveTimeout
	}
	return fmt.Errorf("%w: %w", errClientLeft, err)
}

// handle returns an error only if nothing more may be read.
func (r *reader) handle(pk *codec.Packet) error {
	var err error
	switch kind, id := pk.FixedHeader.Type, ident.PacketID(pk.PacketID); kind {
	case packets.Disconnect:
		return r.leave(pk)
	case packets.Publish:
		if r.terms.commits != nil {
			return r.commit(pk)
		}
		return r.publish(&pk.Message, id)
	case packets.Puback, packets.Pubrec, packets.Pubcomp:
		err = r.hear(session.Ack{Kind: session.AckKind(kind), ID: id, Code: pk.ReasonCode})
	case packets.Pubrel:
		err = r.request(1, func() error { return r.release(id) })
	case packets.Pingreq:
		err = r.request(1, func() error { r.desk.leave(func(w *work) { w.pings++ }); return nil })
	case packets.Subscribe:
		err = r.request(weightOf(pk), func() error { return r.subscribe(pk) })
	case packets.Unsubscribe:
		err = r.request(weightOf(pk), func() error { return r.unsubscribe(pk) })
	}
	if err != nil {
		r.end(err)
	}
	return nil
}

func (r *reader) hear(ack session.Ack) (err error) {
	if !r.desk.hear(ack) {
		if err = r.reserve(1); err == nil {
			r.desk.leave(func(*work) { r.desk.receive(ack) })
		}
	} else if !r.packets.AckFollows() {
		r.wake.Raise()
	}
	return err
}

// reserve waits for room on the desk, and so for the client to read.
func (r *reader) reserve(n int) error {
	r.input.hold.Resume()
	defer r.input.hold.Pause()
	return r.desk.reserve(r.ctx, n, &r.Meters.UnansweredWaits)
}

// request starts a packet that needs an answer, and counts as n, on its way to the writer.
func (r *reader) request(n int, start func() error) error {
	err := context.Cause(r.ctx)
	if err == nil {
		err = r.reserve(n)
	}
	if err != nil {
		return err
	}
	if err = start(); err != nil {
		r.desk.release(n)
	}
	return err
}

func (r *reader) release(id ident.PacketID) error {
	ack := session.Ack{Kind: session.Pubcomp, ID: id}
	if !r.unreleased.remove(id) {
		ack.Code = packets.ErrPacketIdentifierNotFound.Code
	}
	// Even then it waits for a commit: the release before may still be on its way.
	return r.append(&entry.Release{ID: id}, r.afterQuorum(r.desk.later(ack)))
}

func (r *reader) leave(pk *codec.Packet) error {
	if pk.Properties.SessionExpiryIntervalFlag {
		expiry := entry.Expiry(pk.Properties.SessionExpiryInterval)
		if r.farewell.Expiry == entry.WithConnection && expiry != entry.WithConnection {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		r.farewell.Expiry = expiry
	}
	r.farewell.Retires, r.farewell.Reason = retires(pk), entry.Disconnected
	r.farewell.DropWill = pk.ReasonCode == packets.CodeDisconnect.Code // [MQTT-3.14.4-3]
	return errClientLeft
}

// unreleased is the ids of the client's QoS 2 publishes that await its PUBREL. Apply
// decides what is a repeat; this only picks reason codes.
type unreleased struct {
	// sentHere tells those that count against this connection's Receive Maximum.
	sentHere map[ident.PacketID]bool
	count    int
}

func (u *unreleased) resume(ids []ident.PacketID) {
	for _, id := range ids {
		u.set(id, false)
	}
}

func (u *unreleased) set(id ident.PacketID, sentHere bool) {
	if u.sentHere == nil {
		u.sentHere = map[ident.PacketID]bool{}
	}
	u.sentHere[id] = sentHere
}

func (u *unreleased) add(id ident.PacketID) (count int) {
	if !u.sentHere[id] {
		u.set(id, true)
		u.count++
	}
	return u.count
}

func (u *unreleased) has(id ident.PacketID) bool {
	_, known := u.sentHere[id]
	return known
}

func (u *unreleased) remove(id ident.PacketID) bool {
	counted, known := u.sentHere[id]
	if delete(u.sentHere, id); counted {
		u.count--
	}
	return known
}
