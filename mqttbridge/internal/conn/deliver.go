package conn

import (
	"errors"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
)

// cannot is the code of what BraidMQ refuses to do in part.
func cannot(cause string) packets.Code {
	return codec.WithReason(packets.ErrImplementationSpecificError, cause)
}

// explain is why a connection ends whose messages cannot be read. Going on would skip them.
func (w *writer) explain(err error) packets.Code {
	if errors.Is(err, source.ErrCutShort) {
		return cannot(err.Error())
	}
	if errors.Is(err, state.ErrPruned) {
		return hub.ErrBacklogDropped
	}
	w.Logger.Error("cannot read the store", "client", w.client, "error", err)
	if damage, ok := errors.AsType[*state.UnreadableError](err); ok {
		return cannot(damage.Public())
	}
	return cannot("this node cannot read the session's messages")
}

// deliver fills the output buffer. It stops after one read of the store, so that
// answers do not wait behind a long backlog, and reports whether more is to do.
func (w *writer) deliver() (more bool, err error) {
	now, run := w.source.Store().SteadyNow(), tally{}
	defer run.moveTo(&w.Meters.Out)
	w.deliverSys(&run)
	w.reviewReplays()
	// A connection that is to end may have lost its lanes without a word.
	for len(w.out) < limits.WriteBytes && w.bulk == nil && w.ctx.Err() == nil {
		switch d, step := w.session.Next(now); step {
		case session.Publish:
			if w.send(d) {
				w.countSent(&run, &d, now)
			}
		case session.Release:
			w.out = w.encode.Ack(w.out, session.Ack{Kind: session.Pubrel, ID: d.ID})
		case session.Wait:
			if isNews := w.takeNews(); !isNews || w.stranded || w.session.AwaitsRebase() {
				return false, nil
			}
			w.deliverSys(&run) // the news may be a subscription
		default:
			return w.read(step)
		}
	}
	return true, nil
}

// takeNews passes on what the hub has, and reports whether that may bring a step.
func (w *writer) takeNews() (isNews bool) {
	events, lives := w.inbox.Take(w.lives[:0], w.session.NeedsInput)
	if w.handle(events); len(events) > 0 {
		w.stir()
	}
	for _, live := range lives {
		if w.stranded { // it still counts in the fork's positions
			break
		}
		w.session.FeedLive(live.Group, live.LivePage)
		isNews = isNews || !w.session.NeedsInput(live.Group)
	}
	clear(lives)
	w.lives = lives
	return isNews || len(events) > 0
}

func (w *writer) send(d session.Delivery) (fits bool) {
	if (d.Meta != nil || d.Serial != 0) && w.encode.Version == codec.V5 {
		var token string
		if d.Meta != nil {
			token = d.Meta.Token.Text(w.Log.Generation())
		}
		d.Message = codec.WithMetadata(d, token, w.source.Store().OriginName(d.Message.Stamp.Origin))
	}
	d.OmitsPayload, w.moved = d.Message.PayloadSize() > bulkBytes, true
	switch w.out, fits = w.encode.Publish(w.out, d); {
	case fits && d.OmitsPayload:
		w.bulk = w.newBulk(d.Message)
	case fits:
	case w.terms.commits != nil: // only a commit may complete it
		w.end(codec.WithReason(packets.ErrPacketTooLarge,
			fmt.Sprintf("the message at position %d is over the client's Maximum Packet Size", d.Message.Position)))
	default:
		w.session.Discard(d)
		w.Meters.Dropped[stats.TooLarge].Add(1)
		w.Logger.Warn("left out a message that is over the client's Maximum Packet Size",
			"client", w.client, "topic", d.Message.Topic, "position", uint64(d.Message.Position))
	}
	return fits
}
