package conn

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

var errOverQuota = codec.Because(packets.ErrReceiveMaximum,
	fmt.Sprintf("more than %d QoS 2 publishes await their PUBREL", limits.Unanswered))

type reader struct {
	*conn
	// bridge means that the client is a broker, which must not get its own messages back.
	bridge     bool
	unreleased unreleased
	// groups are the patterns of the session's shared subscriptions.
	groups map[string]bool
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
	for {
		start := r.input.received - uint64(r.packets.Buffered())
		pk, err := r.packets.Read()
		var code packets.Code
		switch {
		case err == nil:
		case errors.As(err, &code):
			return err
		case errors.Is(err, os.ErrDeadlineExceeded):
			return packets.ErrKeepAliveTimeout
		default:
			return fmt.Errorf("%w: %w", errClientLeft, err)
		}

		if r.lost > 0 && start >= r.pipelined && r.append(&entry.Told{Lost: r.lost}, nil) == nil {
			r.lost = 0
		}

		if pk.FixedHeader.Type == packets.Publish && r.terms.producer != "" {
			if err := r.number(&pk.Message); err != nil {
				return err
			}
		}
		if pk.FixedHeader.Type == packets.Publish && r.LocalAck && r.will != nil && pk.Message.Topic == r.will.Topic {
			r.announce()
		}

		switch kind := pk.FixedHeader.Type; {
		case kind == packets.Disconnect:
			return r.leave(pk)
		case kind == packets.Publish && r.terms.commits != nil:
			if err := r.commit(pk); err != nil {
				return err
			}
		case kind == packets.Publish && pk.Message.QoS == 0:
			if !r.skipped {
				err = r.append(&pk.Message, nil)
			}
		case kind == packets.Puback || kind == packets.Pubrec || kind == packets.Pubcomp:
			if err = r.desk.reserve(r.ctx); err == nil {
				ack := codec.Ack{Kind: kind, ID: ident.PacketID(pk.PacketID), Code: pk.ReasonCode}
				r.desk.leave(func(w *work) { w.received = append(w.received, ack) })
			}
		default:
			if err = r.request(pk); errors.Is(err, errOverQuota) {
				return err
			}
			r.skipped = r.skipped || err != nil && kind == packets.Publish
		}
		if err != nil {
			r.end(err)
		}
	}
}

// request starts a packet that needs an answer on its way to the writer.
func (r *reader) request(pk *codec.Packet) error {
	err := context.Cause(r.ctx)
	if err == nil {
		err = r.desk.reserve(r.ctx)
	}
	if err != nil {
		return err
	}
	switch id := ident.PacketID(pk.PacketID); pk.FixedHeader.Type {
	case packets.Publish:
		err = r.publish(&pk.Message, id)
	case packets.Pubrel:
		ack := codec.Ack{Kind: packets.Pubcomp, ID: id}
		if !r.unreleased.remove(id) {
			ack.Code = packets.ErrPacketIdentifierNotFound.Code
		}
		// Even then it waits for a commit: the release before may still be on its way.
		err = r.append(&entry.Release{ID: id}, r.afterQuorum(r.desk.later(ack)))
	case packets.Pingreq:
		r.desk.leave(func(w *work) { w.pings++ })
	case packets.Subscribe:
		err = r.subscribe(pk)
	case packets.Unsubscribe:
		err = r.unsubscribe(pk)
	}
	if err != nil {
		r.desk.release(1)
	}
	return err
}

func (r *reader) publish(p *entry.Publish, id ident.PacketID) error {
	ack := codec.Ack{Kind: packets.Puback, ID: id}
	if p.AwaitsQuorum = p.AwaitsQuorum || !r.LocalAck; p.QoS == 2 {
		// QoS 1 past the quota is only slowed down. These would pile up in the session.
		// On an island they would stop the reader, and all else with it, until the heal.
		if r.unreleased.add(id) > limits.Unanswered && (r.encode.Version == codec.V5 || r.Hub.Fork() != nil) {
			return errOverQuota
		}
		ack.Kind, p.ID, p.AwaitsQuorum = packets.Pubrec, id, true
		return r.append(p, r.afterQuorum(r.desk.later(ack)))
	}
	return r.append(p, r.desk.later(ack))
}

func (r *reader) leave(pk *codec.Packet) error {
	if pk.Properties.SessionExpiryIntervalFlag {
		expiry := entry.Expiry(pk.Properties.SessionExpiryInterval)
		if r.farewell.Expiry == entry.WithConnection && expiry != entry.WithConnection {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		r.farewell.Expiry = expiry
	}
	r.farewell.Retires = retires(pk)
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
	u.sentHere = map[ident.PacketID]bool{}
	for _, id := range ids {
		u.sentHere[id] = false
	}
}

func (u *unreleased) add(id ident.PacketID) (count int) {
	if !u.sentHere[id] {
		u.sentHere[id] = true
		u.count++
	}
	return u.count
}

func (u *unreleased) remove(id ident.PacketID) bool {
	counted, known := u.sentHere[id]
	if delete(u.sentHere, id); counted {
		u.count--
	}
	return known
}
