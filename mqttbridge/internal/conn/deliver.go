package conn

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// cannot is the code of what BraidMQ refuses to do in part.
func cannot(cause string) packets.Code {
	return codec.Because(packets.ErrImplementationSpecificError, cause)
}

var errReplayOvertaken = cannot("retention has overtaken the replay, which is incomplete")

// explain is why a connection ends whose messages cannot be read. Going on would skip them.
func (w *writer) explain(err error) packets.Code {
	if code, ok := errors.AsType[packets.Code](err); ok {
		return code
	}
	if errors.Is(err, state.ErrPruned) {
		return hub.ErrOvertaken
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
	now := w.from().Now()
	for len(w.out) < limits.WriteBytes {
		switch d, step := w.session.Next(now); step {
		case session.Publish:
			w.send(d)
		case session.Release:
			w.out = w.encode.Ack(w.out, codec.Ack{Kind: packets.Pubrel, ID: d.ID})
		case session.Wait:
			if isNews := w.takeNews(); !isNews || w.stranded || w.session.Unanchored() {
				return false, nil
			}
		case session.ReadMessages:
			messages, err := w.from().Messages(w.session.Positions())
			w.session.FeedMessages(messages)
			return true, err
		case session.ReadRetained:
			point := w.session.RetainedScan()
			page, err := w.from().Retained(point.Pattern, point.Scan.After, point.Scan.At)
			if err == nil {
				w.session.FeedRetained(page)
			}
			return true, err
		case session.ReadReplay:
			return true, w.readReplay()
		case session.ReadLog:
			return true, w.readLog()
		}
	}
	return true, nil
}

func (w *writer) readReplay() error {
	page, err := w.from().Replay(w.session.Replay())
	if errors.Is(err, state.ErrPruned) {
		w.session.CutShort()
		return errReplayOvertaken
	} else if err == nil {
		w.session.FeedReplay(page)
	}
	return err
}

// readLog takes what has left the log from what is carried over. If that is not all
// that was owed, apply has counted the rest, and ends the connection.
func (w *writer) readLog() error {
	filters, after, through := w.session.Backlog()
	served, done := w.session.Served()
	if w.fork != nil && served.Site == w.fork.Island.Site && after >= w.fork.Island.Base {
		if reach, err := w.fork.Reach(after, through, done); err != nil {
			return err
		} else if reach > after {
			w.session.FeedBacklog(state.LogPage{Through: reach})
			return nil
		}
	}
	page, err := w.from().Backlog(filters, after, through)
	if errors.Is(err, state.ErrPruned) {
		if owner := w.session.Owner(); owner.IsGroup {
			page, err = w.from().Carried(owner, after, through)
		} else if after < w.carried {
			page, err = w.from().Carried(owner, after, min(through, w.carried))
			if err == nil && w.session.WouldMissQoS0(page.Through) {
				err = state.ErrPruned
			}
		}
	}
	if err == nil {
		err = w.from().Rejudge(page.Messages, served)
	}
	if err == nil {
		w.session.FeedBacklog(page)
	}
	return err
}

// takeNews passes on what the hub has, and reports whether that may bring a step.
func (w *writer) takeNews() (isNews bool) {
	events, lives := w.inbox.Take(w.lives[:0], w.session.Starved)
	w.handle(events)
	for _, live := range lives {
		w.session.FeedLive(live.Group, live.Stretch)
		isNews = isNews || !w.session.Starved(live.Group)
	}
	clear(lives)
	w.lives = lives
	return isNews || len(events) > 0
}

func (w *writer) send(d codec.Delivery) {
	if m := d.Message; d.Meta != nil && w.encode.Version == codec.V5 {
		d.Message = codec.Labelled(m, d.Meta.Token.Text(w.Log.Generation()), w.from().OriginName(m.Stamp.Origin), d.Meta.Replayed)
	}
	var fits bool
	if w.out, fits = w.encode.Publish(w.out, d); !fits {
		w.session.Discard(d)
		w.Logger.Warn("left out a message that is over the client's Maximum Packet Size",
			"client", w.client, "topic", d.Message.Topic, "position", uint64(d.Message.Position))
	}
}
