package conn

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// commit takes a PUBLISH of a client that commits. Its PUBACK is the confirmation.
func (r *reader) commit(pk *codec.Packet) error {
	if pk.Message.Topic != extension.CommitTopic || pk.Message.QoS != 1 {
		return codec.WithReason(packets.ErrProtocolViolation, "a connection that commits publishes only to "+extension.CommitTopic+", at QoS 1")
	}
	request, err := extension.ParseRequest(pk.Message.Payload)
	if err != nil {
		return codec.WithReason(packets.ErrProtocolViolation, err.Error())
	}
	_ = r.request(1, func() error { // if it fails, the client sends it again
		r.writer.commit(ident.PacketID(pk.PacketID), request)
		return nil
	})
	return nil
}

// commit is called by the reader, so that requests do not pile up on the desk.
func (w *writer) commit(id ident.PacketID, request extension.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.session.Commit(id, request)
	w.stir()
	w.schedule()
	w.wake.Raise()
}

// passReports passes on confirmations and grant notices. A connection that is ending confirms
// nothing: its lanes may have been taken without a word.
func (w *writer) passReports() {
	for _, report := range w.session.Reports() {
		switch {
		case report.Notice == nil:
			if w.answered++; w.ctx.Err() == nil {
				w.out = w.encode.Ack(w.out, session.Ack{Kind: session.Puback, ID: report.Confirms})
			}
		case w.ctx.Err() == nil:
			var fits bool
			notice := &state.Message{Publish: entry.Publish{Topic: extension.GrantTopic, Payload: report.Notice.Encode()}}
			if w.out, fits = w.encode.Publish(w.out, session.Delivery{Message: notice}); !fits {
				w.end(codec.WithReason(packets.ErrPacketTooLarge, "a grant notice is over the client's Maximum Packet Size"))
			}
		}
	}
}

// startOf is the braid-from that starts where a new subscription does, if one value can.
func (w *writer) startOf(event state.SessionEvent, change state.Subscribed) (from string) {
	if w.terms.commits == nil {
		return ""
	}
	for _, sub := range change.Subscriptions {
		var own string
		switch scan := sub.Scan; {
		case scan.Round != change.Version || sub.Start != event.At || !scan.Replays:
			return ""
		case scan.Since != 0:
			own = scan.Since.Time().Format(time.RFC3339Nano)
		default:
			own = scan.Token.Text(w.Log.Generation())
		}
		if from != "" && from != own {
			return ""
		}
		from = own
	}
	return from
}
