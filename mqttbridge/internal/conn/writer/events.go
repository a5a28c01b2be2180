package writer

import (
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
)

// handleEvents passes what apply has done to the session, and answers the client's requests.
func (w *Writer) handleEvents(events []state.SessionEvent) {
	for _, event := range events {
		if w.island.cannotContinue && w.Conn.Options.Commits != nil { // The events are a fork's, and must confirm nothing.
			return
		}
		existed := w.session.Handle(event)
		w.sendCommitReports()
		switch change := event.Change.(type) {
		case state.Subscribed:
			w.subscribeSys(change.Subscriptions, (*sys.Feed).Subscribe)
			w.sendSuback(event.At, change)
		case state.Unsubscribed:
			w.unsubscribe(change.Patterns, existed)
		case state.NeedsQuorum: // The subscribe gets no answer, and the hub has ended the connection.
			w.takeRequest()
		case hub.IslandStarted:
			w.startIsland(change)
		case state.IslandEnded:
			w.endIsland(event.At, change)
		}
	}
}

// takeRequest returns the SUBSCRIBE or UNSUBSCRIBE that an event is about, and counts it as answered.
func (w *Writer) takeRequest() pending.Request {
	r := w.Queue.TakeRequest()
	if r.Release != nil {
		r.Release()
	}
	if r.HasReplaySlot {
		w.replays.reserved--
	}
	w.out.answered += r.Weight
	return r
}

func (w *Writer) sendSuback(at ident.Position, change state.Subscribed) {
	r := w.takeRequest()
	for _, refusal := range change.Refused {
		r.Refuse(r.Appended[refusal.Filter], env.Cannot(refusal.Cause))
	}
	w.node.Meters.RefusedFilters.Add(len(change.Refused))
	var fits bool
	w.out.bytes, fits = w.Encoder.Suback(w.out.bytes, r.ID, r.Codes, strings.Join(r.Reasons, "; "), w.startOf(at, change))
	if !fits {
		w.Conn.End(env.TooLargeForClient("SUBACK"))
	}
}

// startOf returns the one value of braid-from that would start where a committing client's new subscriptions do, or "".
func (w *Writer) startOf(at ident.Position, change state.Subscribed) (from string) {
	if w.Conn.Options.Commits == nil {
		return ""
	}
	for _, sub := range change.Subscriptions {
		var own string
		switch scan := sub.Scan; {
		case scan.SubscribeVersion != change.Version || sub.Start != at || !scan.Replays:
			return ""
		case scan.Since != 0:
			own = scan.Since.Time().Format(time.RFC3339Nano)
		default:
			own = scan.Token.Text(w.node.Log.Generation())
		}
		if from != "" && from != own {
			return ""
		}
		from = own
	}
	return from
}

// subscribeSys calls add for the subscriptions to $SYS. A client that commits may have inherited some with its
// session. Those are ignored, because it cannot take a delivery without a position.
func (w *Writer) subscribeSys(subscriptions []state.Subscription, add func(*sys.Feed, entry.Filter)) {
	sampled := false
	for _, sub := range subscriptions {
		if !topic.IsReserved(sub.Pattern) || w.Conn.Options.Commits != nil || w.finished {
			continue
		}
		if w.sys == nil {
			w.sys = new(sys.Feed)
			w.after(w.Shared.SysEvery, (*Writer).updateSys)
		}
		if !sampled {
			w.sys.Update(w.Shared.Sys.Sample(0))
			sampled = true
		}
		add(w.sys, sub.Filter)
	}
}

func (w *Writer) unsubscribe(patterns []string, existed []bool) {
	codes := make([]byte, len(patterns))
	for i, pattern := range patterns {
		if w.sys != nil {
			w.sys.Unsubscribe(pattern)
		}
		if !existed[i] {
			codes[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	var fits bool
	w.out.bytes, fits = w.Encoder.Unsuback(w.out.bytes, w.takeRequest().ID, codes)
	if !fits {
		w.Conn.End(env.TooLargeForClient("UNSUBACK"))
	}
}

// Commit takes a client's commit request. The reader calls it directly, so that requests do not pile up in the queue.
func (w *Writer) Commit(id ident.PacketID, request extension.CommitRequest) {
	w.lock()
	defer w.unlock()
	w.session.Commit(id, request)
	w.endStall()
	w.scheduleProgress()
	w.Wakeup.Raise()
}

// sendCommitReports sends a client that commits its confirmations and grant notices. An ending
// connection sends neither, because it may have lost its lanes without an event.
func (w *Writer) sendCommitReports() {
	for _, report := range w.session.Reports() {
		if report.Notice == nil {
			w.out.answered++
		}
		switch {
		case w.Conn.Ctx.Err() != nil:
		case report.Notice == nil:
			w.sendAck(session.Ack{Kind: session.Puback, ID: report.Confirms})
		default:
			fits := w.sendUnlogged(extension.GrantTopic, report.Notice.Encode(), session.Delivery{})
			if !fits {
				w.Conn.End(codec.WithReason(packets.ErrPacketTooLarge, "a grant notice is over the client's Maximum Packet Size"))
			}
		}
	}
}

// sendUnlogged encodes a message of the broker's own, at QoS 0.
func (w *Writer) sendUnlogged(topic string, payload []byte, d session.Delivery) (fits bool) {
	d.Message = &state.Message{Publish: entry.Publish{Topic: topic, Payload: payload}}
	w.out.bytes, fits = w.Encoder.Publish(w.out.bytes, d)
	return fits
}

// RecheckRights ends a connection whose will, replays or groups are no longer allowed. The rest is checked per message.
func (w *Writer) RecheckRights() {
	if w.Conn.WillIsDenied() {
		w.Conn.End(env.Forbidden("the will's topic is no longer allowed"))
	}
	w.lock()
	w.recheckReplays()
	groups := w.session.Groups()
	w.unlock()
	if pattern := w.Conn.DeniedGroup(groups); pattern != "" {
		w.Conn.End(env.GroupForbidden(pattern))
	}
}
