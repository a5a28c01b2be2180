package writer

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
)

// deliver carries out the session's steps until the output is full, and reports whether more is to do.
// It stops after one read of the store, so that answers do not wait behind a long backlog.
func (w *Writer) deliver() (more bool, err error) {
	now, count := w.source.Store().SteadyNow(), env.TrafficCount{}
	defer count.MoveTo(&w.node.Meters.Out)
	w.deliverSys(&count)
	w.recheckReplays()
	// An ending connection must stop at once, because it may have lost its lanes without an event.
	for len(w.out.bytes) < limits.WriteBytes && w.large == nil && w.Conn.Ctx.Err() == nil {
		switch d, step := w.session.Next(now); step {
		case session.Publish:
			w.send(&d, now, &count)
		case session.Release:
			w.sendAck(session.Ack{Kind: session.Pubrel, ID: d.ID})
		case session.Wait:
			w.reads.catchingUp.Store(w.reads.waiting)
			hasInput := w.takeInbox()
			if !hasInput || w.island.cannotContinue || w.session.AwaitsRebase() {
				return false, nil
			}
			w.deliverSys(&count) // The inbox may have had a subscription to $SYS.
		default:
			return w.readStore(step)
		}
	}
	return true, nil
}

func (w *Writer) send(d *session.Delivery, now ident.SteadyTime, count *env.TrafficCount) {
	m := d.Message
	d.OmitsPayload, w.out.hasDelivery = m.PayloadSize() > largeAbove, true
	var fits bool
	if (d.Meta != nil || d.Serial != 0) && w.Encoder.Version == codec.V5 {
		fits = w.encodeWithMetadata(*d)
	} else {
		w.out.bytes, fits = w.Encoder.Publish(w.out.bytes, *d)
	}
	switch {
	case fits:
		if d.OmitsPayload {
			w.addLarge(m)
		}
		// Only the first message of a run is timed. The age of a retained value says nothing about delay.
		if count.Messages == 0 && !d.Retain {
			w.node.Meters.Age.Observe(m.Age(now))
		}
		count.AddMessage(m.PayloadSize())
		if d.Dup {
			w.node.Meters.Resent.Add(1)
		}
	case w.Conn.Options.Commits != nil: // Only a commit may complete such a client's delivery.
		w.Conn.End(codec.WithReason(packets.ErrPacketTooLarge,
			fmt.Sprintf("the message at position %d is over the client's Maximum Packet Size", m.Position)))
	default:
		w.session.Discard(*d)
		w.node.Meters.Dropped[stats.TooLarge].Add(1)
		w.node.Logger.Warn("left out a message that is over the client's Maximum Packet Size",
			"client", w.Conn.Client, "topic", m.Topic, "position", uint64(m.Position))
	}
}

// encodeWithMetadata encodes a copy of the message, because other subscribers share it.
func (w *Writer) encodeWithMetadata(d session.Delivery) (fits bool) {
	var token string
	if d.Meta != nil {
		token = d.Meta.Token.Text(w.node.Log.Generation())
	}
	m := *d.Message
	m.Properties = codec.AppendWithMetadata(w.properties[:0], &d, token, w.source.Store().OriginName(m.Stamp.Origin))
	if cap(m.Properties) <= limits.KiB {
		w.properties = m.Properties
	}
	d.Message = &m
	w.out.bytes, fits = w.Encoder.Publish(w.out.bytes, d)
	return fits
}

// takeInbox gives the session the hub's events and live messages, and reports whether it may now have a step.
func (w *Writer) takeInbox() (hasInput bool) {
	events, lives := w.Inbox.Take(w.lives[:0], w.session.NeedsInput)
	if len(events) > 0 {
		w.handleEvents(events)
		w.endStall()
	}
	for _, live := range lives {
		if w.island.cannotContinue { // The session and the hub count in the positions of different stores.
			break
		}
		w.session.FeedLive(live.Group, live.LivePage)
		hasInput = hasInput || !w.session.NeedsInput(live.Group)
	}
	clear(lives)
	w.lives = lives
	return hasInput || len(events) > 0
}

// deliverSys sends at QoS 0, outside the session's window and ahead of its backlog. It leaves out what is too large.
func (w *Writer) deliverSys(count *env.TrafficCount) {
	for w.sys != nil && len(w.out.bytes) < limits.WriteBytes {
		m, due := w.sys.Next()
		if !due {
			return
		}
		if w.Conn.Rights.MayRead(m.Topic) {
			fits := w.sendUnlogged(m.Topic, []byte(m.Payload), session.Delivery{Retain: m.Retain, Subscriptions: m.Subscriptions})
			if fits {
				count.AddMessage(len(m.Payload))
			}
		}
	}
}

// updateSys accepts a sample that is a little old, so that many subscribers share few samples.
func (w *Writer) updateSys() {
	if w.sys.Empty() {
		w.sys = nil
		return
	}
	w.sys.Update(w.Shared.Sys.Sample(w.Shared.SysEvery / 10))
	w.after(w.Shared.SysEvery, (*Writer).updateSys)
	w.Wakeup.Raise()
}

type readState struct {
	account fair.Account
	waiting bool // for a turn, in readInTurn
	// lookups counts the retained values that were looked up without a turn.
	lookups uint8
	// catchingUp is set from the step that asks for a read until the session has no further step. Run reads it without the lock.
	catchingUp atomic.Bool
}

// awaitBroadcastTurn does not need the lock. A connection that is catching up is paced by its turns at reading. If it
// waited here too, each of thousands would hold a page of the store meanwhile.
func (w *Writer) awaitBroadcastTurn() (end func()) {
	if w.reads.catchingUp.Load() {
		return func() {}
	}
	return w.Inbox.AwaitBroadcastTurn(w.Conn.Ctx)
}

// readStore carries out a step that reads the store, and reports whether it has. If it is not the connection's
// turn, another goroutine waits for that, and the writer goes on answering its client.
func (w *Writer) readStore(step session.Step) (done bool, _ error) {
	w.reads.catchingUp.Store(true)
	switch {
	case step == session.ReadRetained && w.reads.lookups < env.SetupRequests && !topic.HasWildcard(w.session.RetainedToRead().Pattern):
		w.reads.lookups++ // These need no turn: they cost less than the connect, which had one.
	case w.source.Turn != nil: // readInTurn has the turn.
	case w.reads.waiting:
		return false, nil
	default:
		turn, ok := w.node.Store.Reads().Try(&w.reads.account)
		if !ok {
			w.reads.waiting = true
			w.Wakeup.Pool.Go(w.readInTurn)
			return false, nil
		}
		w.source.Turn = &turn
		defer w.endReadTurn()
	}
	defer w.node.Meters.Read.Since(time.Now())
	err := w.source.Read(w.session, step)
	if w.source.Fork == nil {
		w.session.OmitPayloads(w.node.Hub.OmitPayload)
	}
	return true, err
}

// readInTurn waits for a turn without the lock, and then reads. It does not leave the read to Run,
// which would keep the turn for as long as a write to the client is blocked.
func (w *Writer) readInTurn() {
	turn, err := w.node.Store.Reads().Wait(w.Conn.Ctx, &w.reads.account)
	if err != nil {
		return
	}
	defer w.Wakeup.Raise()
	w.lock()
	defer w.unlock()
	w.source.Turn, w.reads.waiting = &turn, false
	defer w.endReadTurn()
	if !w.finished {
		w.fill()
	}
}

func (w *Writer) endReadTurn() {
	w.source.Turn.End()
	w.source.Turn = nil
}

// failRead ends a connection whose messages cannot be read, because going on would skip them.
func (w *Writer) failRead(err error) {
	switch {
	case errors.Is(err, source.ErrReplayTruncated):
		w.Conn.End(env.Cannot(err.Error()))
	case errors.Is(err, state.ErrPruned):
		w.Conn.End(hub.ErrBacklogDropped)
	default:
		w.node.Logger.Error("cannot read the store", "client", w.Conn.Client, "error", err)
		reason := "this node cannot read the session's messages"
		if unreadable, ok := errors.AsType[*state.UnreadableError](err); ok {
			reason = unreadable.Public()
		}
		w.Conn.End(env.Cannot(reason))
	}
}
