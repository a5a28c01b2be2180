// Package reader turns a connected client's packets into entries of the origin log. It never waits for a commit, and
// leaves the answers in a pending.Queue for the writer. Start at Reader.Run. The way of a PUBLISH is in publish.go.
package reader

import (
	"context"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/input"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/throttle"
	"github.com/braidmq/braidmq/mqttbridge/internal/poll"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// meterEvery is how many packets a reader that always has more input counts before it updates the meters.
const meterEvery = 64

var processStart = time.Now()

// Writer is what the reader needs of the connection's writer, which owns the session.
type Writer interface {
	Commit(id ident.PacketID, request extension.CommitRequest)
	BeforeSubscribe() error
	ReserveReplay() bool
}

// Reader is used by one goroutine at a time.
type Reader struct {
	// Disconnect is how the connection is to end, as far as the client has said.
	Disconnect entry.Disconnect

	conn        *env.Conn
	input       *input.Input
	queue       *pending.Queue
	throttle    *throttle.Subscriptions
	writer      Writer        // nil until Start
	connectedAt time.Duration // after processStart
	// isBridge is set if the client is a broker, which must not get its own messages back.
	isBridge, isV5 bool
	// skipped is set once a publish was left for the client to send again. No later publish may overtake it.
	skipped bool
	// These count only up to their limits.
	subscribes, refusedReplays uint8

	rate       *rate.Limiter // nil if publishes have no limit
	unreleased unreleasedIDs
	// numbering is that of a producer's latest publish, and nil for any other client.
	numbering *entry.Numbering

	subscriptions subscriptionSet

	// lost is the count of lost messages in the CONNACK, until a packet shows that the CONNACK has arrived.
	// A packet that starts within the connection's first pipelinedBytes was sent too early to show that.
	lost, pipelinedBytes uint64
}

// Init makes a zero Reader that of a client whose connect is not yet committed.
func (r *Reader) Init(conn *env.Conn, in *input.Input, queue *pending.Queue, bound *throttle.Subscriptions, connect *codec.Packet, expiry entry.Expiry) {
	r.conn, r.input, r.queue, r.throttle, r.connectedAt = conn, in, queue, bound, time.Since(processStart)
	r.isBridge, r.isV5 = connect.Bridge, codec.Version(connect.ProtocolVersion) == codec.V5
	r.Disconnect.Expiry = expiry
	if name := conn.Options.Producer; name != "" {
		r.numbering = &entry.Numbering{Producer: name}
	}
	if n := r.conn.Node.Limits.PublishRate; n > 0 {
		r.rate = rate.NewLimiter(rate.Limit(n), n)
	}
}

// Start gives the reader its session, before the CONNACK is sent. lost is the count of lost messages in that CONNACK.
func (r *Reader) Start(writer Writer, connected state.Connected, lost uint64) {
	r.writer = writer
	if lost > 0 {
		r.input.ReadAhead()
		r.lost, r.pipelinedBytes = lost, r.input.Received
	}
	for _, id := range connected.Unreleased {
		r.unreleased.add(id, false)
	}
	for _, sub := range connected.Subscriptions {
		r.subscriptions.add(sub.Pattern, &r.conn.Node.Meters)
	}
}

// Run handles packets until the client leaves or breaks a rule, and returns the cause. An ending connection takes
// only packets that need no answer, since the client sends the others again. For that, Run needs no Start.
//
// If resume is not nil, Run may instead return nil when it has handled all input. resume is then raised
// once there is more, perhaps even before Run has returned, and must have Run called again.
func (r *Reader) Run(resume poll.Waiter) error {
	cause := r.handleInput(resume)
	if cause != nil {
		r.subscriptions.stopMetering(&r.conn.Node.Meters)
		r.input.ReleasePacket()
		r.input.Decoder.Release()
	}
	return cause
}

// handleInput returns nil once the input sleeps. Another goroutine may be using the Reader by then.
func (r *Reader) handleInput(resume poll.Waiter) error {
	var count env.TrafficCount
	meters := &r.conn.Node.Meters.In
	for {
		offset := r.input.Received - uint64(r.input.Decoder.Buffered())
		pk, err := r.input.NextOrSleep(resume)
		if err != nil {
			count.MoveTo(meters)
			return env.ReadFailure(err)
		} else if pk == nil {
			return nil // Nothing was buffered, so count is empty.
		}
		count.Packets++
		if pk.FixedHeader.Type == packets.Publish {
			count.AddMessage(len(pk.Message.Payload))
		}
		if count.Packets >= meterEvery || r.input.Decoder.Buffered() == 0 {
			count.MoveTo(meters)
		}
		if r.lost > 0 && offset >= r.pipelinedBytes {
			if err := r.conn.Append(&entry.LossReported{Lost: r.lost}, nil); err == nil {
				r.lost = 0
			}
		}
		if err := r.handle(pk); err != nil {
			count.MoveTo(meters)
			return err
		}
	}
}

// handle returns an error only if nothing more may be read. After any other failure it ends the
// connection and lets Run go on, because the client's acknowledgements and DISCONNECT still count.
func (r *Reader) handle(pk *codec.Packet) error {
	var err error
	switch kind, id := pk.FixedHeader.Type, ident.PacketID(pk.PacketID); kind {
	case packets.Publish:
		if r.conn.Options.Commits != nil {
			return r.commit(&pk.Message, id)
		}
		return r.publish(&pk.Message, id)
	case packets.Puback, packets.Pubrec, packets.Pubcomp:
		ack := session.Ack{Kind: session.AckKind(kind), ID: id, Code: pk.ReasonCode}
		err = r.queue.AddAck(r.conn.Ctx, ack, r.input.Hold, r.input.Decoder.AckFollows())
	case packets.Pubrel:
		err = r.request(1, func() error { return r.release(id) })
	case packets.Pingreq:
		err = r.request(1, func() error { r.queue.AddPing(); return nil })
	case packets.Subscribe, packets.Unsubscribe:
		err = r.changeSubscriptions(pk)
	case packets.Disconnect:
		return r.disconnect(pk)
	}
	if err != nil {
		r.conn.End(err)
	}
	return nil
}

// request runs start for a packet that needs an answer, once it fits in the queue, unless the connection is ending.
func (r *Reader) request(weight int, start func() error) error {
	if err := context.Cause(r.conn.Ctx); err != nil {
		return err
	}
	if err := r.queue.Reserve(r.conn.Ctx, weight, r.input.Hold); err != nil {
		return err
	}
	err := start()
	if err != nil {
		r.queue.Release(weight)
	}
	return err
}

// commit takes a PUBLISH of a client that commits. Its PUBACK waits until the progress that holds the commit is applied.
func (r *Reader) commit(p *entry.Publish, id ident.PacketID) error {
	if p.Topic != extension.CommitTopic || p.QoS != 1 {
		return codec.WithReason(packets.ErrProtocolViolation, "a connection that commits publishes only to "+extension.CommitTopic+", at QoS 1")
	}
	request, err := extension.ParseRequest(p.Payload)
	if err != nil {
		return codec.WithReason(packets.ErrProtocolViolation, err.Error())
	}
	_ = r.request(1, func() error { r.writer.Commit(id, request); return nil }) // If this fails, the client sends it again.
	return nil
}

func (r *Reader) disconnect(pk *codec.Packet) error {
	if pk.Properties.SessionExpiryIntervalFlag {
		expiry := entry.Expiry(pk.Properties.SessionExpiryInterval)
		if r.Disconnect.Expiry == entry.WithConnection && expiry != entry.WithConnection {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		r.Disconnect.Expiry = expiry
	}
	r.Disconnect.Reason = entry.Disconnected
	r.Disconnect.RetiresProducer = slices.Contains(pk.Properties.User, packets.UserProperty{Key: extension.Retire, Val: "true"})
	r.Disconnect.DropWill = pk.ReasonCode == packets.CodeDisconnect.Code // [MQTT-3.14.4-3]
	return env.ErrClientLeft
}
