package reader

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

var errOverQuota = codec.WithReason(packets.ErrReceiveMaximum,
	fmt.Sprintf("more than %d QoS 2 publishes await their PUBREL", limits.Unanswered))

// publish checks a PUBLISH and appends it to the origin log. It returns an error only if nothing more may be read.
func (r *Reader) publish(p *entry.Publish, id ident.PacketID) error {
	if err := r.conn.Node.Limits.Topic.Check(p.Topic); err != nil {
		return codec.WithReason(packets.ErrTopicNameInvalid, err.Error())
	}
	if len(p.Properties) > limits.PropertyBytes {
		return codec.WithReason(packets.ErrPacketTooLarge, fmt.Sprintf("a message's properties cannot take more than %d KiB", limits.PropertyBytes/limits.KiB))
	}
	if err := r.awaitRate(); err != nil || r.conn.Rights.Revoked() {
		r.skip()
		return nil
	}
	if !r.conn.Rights.MayWrite(p.Topic) {
		return r.deny(p, id)
	}
	if r.numbering != nil {
		if err := r.number(p); err != nil {
			return err
		}
	}
	if r.conn.Node.LocalAck && r.conn.Will != nil && p.Topic == r.conn.Will.Topic {
		r.confirmStillConnected()
	}

	var err error
	switch {
	case p.QoS > 0:
		if err = r.request(1, func() error { return r.appendAcknowledged(p, id) }); err != nil {
			r.skip()
		}
	case r.skipped:
		r.skip()
	default:
		if err = r.conn.Append(p, nil); err != nil {
			r.conn.Node.Meters.Skipped.Add(1) // The client will not send it again, so later ones may pass.
		}
	}
	if errors.Is(err, errOverQuota) {
		return err
	} else if err != nil {
		r.conn.End(err)
	}
	return nil
}

// awaitRate holds the reader to the limit on publishes. It fails if the connection ends.
func (r *Reader) awaitRate() error {
	if r.rate == nil || r.rate.Allow() {
		return nil
	}
	r.conn.Node.Meters.Paced.Add(1)
	return r.rate.Wait(r.conn.Ctx)
}

// skip counts a publish that an ending connection does not log.
func (r *Reader) skip() {
	r.skipped = true
	r.conn.Node.Meters.Skipped.Add(1)
}

// deny drops a publish that the client may not make, and answers it with "not authorized".
func (r *Reader) deny(p *entry.Publish, id ident.PacketID) error {
	r.conn.Node.Meters.Denied.Add(1)
	r.conn.LogDenied("dropped a publish that is not allowed", p.Topic)
	answer := session.Ack{Kind: session.Puback, ID: id, Code: packets.ErrNotAuthorized.Code}
	if p.QoS == 2 {
		answer.Kind = session.Pubrec
		// The repeat of a logged publish needs its PUBREL. Otherwise the next publish with its id would pass for a repeat too.
		if _, isRepeat := r.unreleased.sentHere[id]; isRepeat {
			answer.Code = packets.CodeSuccess.Code
		}
	}
	if p.QoS > 0 {
		_ = r.request(1, func() error { r.queue.AnswerDenied(answer); return nil }) // This fails only if the connection is ending.
	}
	// A producer must not go on, because its next number would imply that this one is logged.
	if r.conn.Options.Producer != "" && len(codec.UserValues(p.Properties, extension.Seq)) > 0 {
		return env.Forbidden("this producer may not publish to %.200q", p.Topic)
	}
	return nil
}

// number adds to a producer's publish its number, if it has one, and the highest number before it. Apply fences the
// publish unless that one is logged, so that a damaged origin log cannot let the last number pass a missing message.
// On other connections braid-seq is a property like any other, since bridges pass it on.
func (r *Reader) number(p *entry.Publish) error {
	values := codec.UserValues(p.Properties, extension.Seq)
	if len(values) == 0 && p.QoS == 0 {
		return nil
	}
	r.numbering.Follows, r.numbering.Number = max(r.numbering.Follows, r.numbering.Number), 0
	if len(values) > 0 {
		n, err := strconv.ParseUint(values[0], 10, 63)
		if err != nil || n == 0 || len(values) > 1 {
			return env.Cannot(fmt.Sprintf("%s must be given once, as a number from 1 to %d, not %.40q", extension.Seq, math.MaxInt64, values[0]))
		}
		r.numbering.Number = ident.Number(n)
	}
	p.Numbering, p.AwaitsQuorum = r.numbering, true
	return nil
}

// confirmStillConnected comes before a publish to the will's topic under --ack local. The cluster may have declared this
// node lost and published the will, which the publish could outrank. The entry undoes that end of the connection.
func (r *Reader) confirmStillConnected() {
	// This is well below the silence after which a node is lost, so a device's first status needs no entry.
	const tooNewToBeLost = 3 * time.Second
	if r.conn.Node.Hub.Fork() != nil {
		r.conn.WroteWillTopic.Store(true)
	} else if time.Since(processStart)-r.connectedAt < tooNewToBeLost {
		return
	}
	op := &entry.StillConnected{User: r.conn.User, Expiry: r.Disconnect.Expiry, Will: *r.conn.Will, WillDelay: r.conn.WillDelay}
	_ = r.conn.Append(op, nil) // If this fails, so does the publish.
}

// appendAcknowledged appends a publish at QoS 1 or 2. The origin log queues the answer once the entry is kept.
// A PUBREC always waits for the commit of the message with its packet id, so that any node can continue the exchange.
func (r *Reader) appendAcknowledged(p *entry.Publish, id ident.PacketID) error {
	answer := session.Ack{Kind: session.Puback, ID: id}
	if p.QoS == 2 {
		// QoS 1 beyond the quota is only slowed down, but these ids would pile up in the session.
		// On an island they would also fill the queue, and so stop the reader until the heal.
		r.unreleased.add(id, true)
		if r.unreleased.countHere > limits.Unanswered && (r.isV5 || r.conn.Node.Hub.Fork() != nil) {
			return errOverQuota
		}
		p.ID, answer.Kind = id, session.Pubrec
	}
	p.AwaitsQuorum = p.AwaitsQuorum || p.QoS == 2 || !r.conn.Node.LocalAck
	return r.conn.Append(p, r.queue.AnswerLater(answer))
}

// release takes a PUBREL. The PUBCOMP waits for the commit of the release, because the client then reuses the id.
// It does so for an unknown id too, whose earlier release may not be committed yet.
func (r *Reader) release(id ident.PacketID) error {
	answer := session.Ack{Kind: session.Pubcomp, ID: id}
	sentHere, known := r.unreleased.sentHere[id]
	delete(r.unreleased.sentHere, id)
	if sentHere {
		r.unreleased.countHere--
	} else if !known {
		answer.Code = packets.ErrPacketIdentifierNotFound.Code
	}
	return r.conn.Append(&entry.Release{ID: id}, r.queue.AnswerLater(answer))
}

// unreleasedIDs is the packet ids of the client's QoS 2 publishes that await its PUBREL. It only serves
// for reason codes and the Receive Maximum: apply decides which publish is a repeat.
type unreleasedIDs struct {
	// sentHere is false for an id of an earlier connection, which does not count against the Receive Maximum.
	sentHere  map[ident.PacketID]bool
	countHere int
}

func (u *unreleasedIDs) add(id ident.PacketID, sentHere bool) {
	if u.sentHere == nil {
		u.sentHere = map[ident.PacketID]bool{}
	}
	if sentHere && !u.sentHere[id] {
		u.countHere++
	}
	u.sentHere[id] = sentHere
}
