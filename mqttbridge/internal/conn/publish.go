package conn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

var errOverQuota = codec.WithReason(packets.ErrReceiveMaximum,
	fmt.Sprintf("more than %d QoS 2 publishes await their PUBREL", limits.Unanswered))

// publish takes a PUBLISH. Its error is one after which nothing more may be read.
func (r *reader) publish(p *entry.Publish, id ident.PacketID) error {
	if err := r.Limits.Topic.Check(p.Topic); err != nil {
		return codec.WithReason(packets.ErrTopicNameInvalid, err.Error())
	}
	if len(p.Properties) > limits.PropertyBytes {
		return codec.WithReason(packets.ErrPacketTooLarge, fmt.Sprintf("a message's properties cannot take more than %d KiB", limits.PropertyBytes/limits.KiB))
	}
	if !r.keepPace() || r.pass.Revoked() {
		r.skipped = true
		r.Meters.Skipped.Add(1)
		return nil
	}
	if !r.pass.MayWrite(p.Topic) {
		return r.deny(p, id)
	}
	if r.terms.producer != "" {
		if err := r.number(p); err != nil {
			return err
		}
	}
	if r.LocalAck && r.will != nil && p.Topic == r.will.Topic {
		r.announce()
	}
	var err error
	if p.QoS == 0 && !r.skipped {
		err = r.append(p, nil)
	} else if p.QoS > 0 {
		err = r.request(1, func() error { return r.appendPublish(p, id) })
		r.skipped = r.skipped || err != nil
	}
	if err != nil || p.QoS == 0 && r.skipped {
		r.Meters.Skipped.Add(1)
	}
	if errors.Is(err, errOverQuota) {
		return err
	} else if err != nil {
		r.end(err)
	}
	return nil
}

// keepPace reports false if the connection ends first. Not reading on is what pushes back.
func (r *reader) keepPace() bool {
	if r.pace == nil || r.pace.Allow() {
		return true
	}
	r.Meters.Paced.Add(1)
	return r.pace.Wait(r.ctx) == nil
}

func receiptFor(p *entry.Publish, id ident.PacketID) session.Ack {
	if p.QoS == 2 {
		return session.Ack{Kind: session.Pubrec, ID: id}
	}
	return session.Ack{Kind: session.Puback, ID: id}
}

func (r *reader) appendPublish(p *entry.Publish, id ident.PacketID) error {
	if p.AwaitsQuorum = p.AwaitsQuorum || !r.LocalAck; p.QoS == 2 {
		// QoS 1 past the quota is only slowed down. These would pile up in the session.
		// On an island they would stop the reader, and all else with it, until the heal.
		if r.unreleased.add(id) > limits.Unanswered && (r.encode.Version == codec.V5 || r.Hub.Fork() != nil) {
			return errOverQuota
		}
		p.ID, p.AwaitsQuorum = id, true
		return r.append(p, r.afterQuorum(r.desk.receipt(receiptFor(p, id))))
	}
	return r.append(p, r.desk.receipt(receiptFor(p, id)))
}

// deny drops a publish, and acknowledges it in its turn.
func (r *reader) deny(p *entry.Publish, id ident.PacketID) error {
	r.Meters.Denied.Add(1)
	r.logDenied("dropped a publish that is not allowed", p.Topic)
	ack := receiptFor(p, id)
	// A repeat of one that is logged needs its PUBREL, or the next under its id would pass for a repeat too.
	if p.QoS < 2 || !r.unreleased.has(id) {
		ack.Code = packets.ErrNotAuthorized.Code
	}
	if p.QoS > 0 {
		_ = r.request(1, func() error { r.desk.inTurn(ack); return nil }) // fails only once the connection is ending
	}
	if r.terms.producer != "" && len(codec.UserValues(p.Properties, extension.Seq)) > 0 { // a later number would stand for this one
		return forbidden("this producer may not publish to %.200q", p.Topic)
	}
	return nil
}

// logDenied warns once for each connection.
func (c *conn) logDenied(message, name string) {
	level := slog.LevelDebug
	if !c.warned {
		level, c.warned = slog.LevelWarn, true
	}
	if c.Logger.Enabled(context.Background(), level) {
		c.log(level, message, slog.String("topic", clipped(name)))
	}
}
