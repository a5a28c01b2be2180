package writer

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

const (
	// progressEvery is how long progress gathers. It bounds a session's cost to the log, and how much a crash repeats.
	progressEvery = 200 * time.Millisecond
	// progressEveryWithCommits is shorter, because such a client's deliveries wait for a progress. They still
	// gather for a moment, since each progress repeats the whole list of deliveries in flight.
	progressEveryWithCommits = 20 * time.Millisecond
	// tickEvery is the time that one session.Tick stands for.
	tickEvery = time.Second
	// The pause between two checks of the floor doubles each time.
	minFloorPause = time.Second
	maxFloorPause = 10 * time.Minute
)

type progressState struct {
	// Each of these is set while its delayed call is to come.
	gathering, ticking, watchingFloor bool
	// floorChecks counts the checks of the floor since the first unreported delivery, which was made at unreportedSince.
	floorChecks     uint8
	unreportedSince ident.CommitTime
	// hurry is not nil while a progress waits for its turn in the background. Call it once the client is waiting for that
	// progress, which then takes a turn of its own connection.
	hurry context.CancelFunc
}

// scheduleProgress appends the session's progress if something waits for it, and starts the timers that the session needs.
func (w *Writer) scheduleProgress() {
	if w.finished {
		return
	}
	w.meterInflight(w.session.Inflight())
	p, commits := &w.progress, w.Conn.Options.Commits != nil
	switch urgency := w.session.Urgency(); {
	case urgency == session.Now:
		w.appendProgressInTurn(true)
	case urgency == session.Soon && !p.gathering && p.hurry == nil:
		wait := progressEvery
		if commits {
			wait = progressEveryWithCommits
		}
		p.gathering = true
		w.after(wait, (*Writer).appendGathered)
	}
	if !p.ticking && w.session.InGroup() {
		p.ticking = true
		w.after(tickEvery, (*Writer).tick)
	}
	if !p.watchingFloor && w.session.HasUnreportedProgress() {
		p.unreportedSince, p.floorChecks = w.node.Store.Now(), 0
		w.watchFloor()
	}
}

func (w *Writer) appendGathered() {
	w.progress.gathering = false
	if w.session.Urgency() != session.Never {
		w.appendProgressInTurn(w.Conn.Options.Commits != nil) // A client that commits waits for each progress.
	}
}

func (w *Writer) meterInflight(inflight int) {
	w.node.Meters.Inflight.Add(inflight - w.meteredInflight)
	w.meteredInflight = inflight
}

// appendProgressInTurn keeps thousands of sessions from filling the origin log. While that is busy, another goroutine
// waits for the turn, and makes the progress only then, so that it is up to date. urgent means that someone waits for it.
func (w *Writer) appendProgressInTurn(urgent bool) {
	if w.progress.hurry == nil {
		cost := entry.ProgressCost(w.session.Inflight())
		if w.node.Log.TryTurn(&w.Conn.Writes, cost) {
			w.appendProgress(w.session.Progress())
			return
		}
		if w.Conn.Ctx.Err() != nil {
			return // The disconnect carries the progress of an ending connection.
		}
		// Finish ends this context too. A child of the connection's own would leave memory on that for good.
		unhurried, hurry := context.WithCancel(context.Background())
		w.progress.hurry = hurry
		w.running.Go(func() {
			defer hurry()
			w.appendProgressLater(unhurried, cost)
		})
	}
	if urgent {
		w.progress.hurry()
	}
}

// appendProgressLater takes the lock once it has the turn.
func (w *Writer) appendProgressLater(unhurried context.Context, cost int) {
	w.node.Log.AwaitTurn(unhurried, nil, cost)
	if unhurried.Err() != nil {
		w.node.Log.AwaitTurn(w.Conn.Ctx, &w.Conn.Writes, cost)
	}
	w.lock()
	defer w.unlock()
	if w.Conn.Ctx.Err() != nil {
		return
	}
	w.progress.hurry = nil
	if w.session.Urgency() != session.Never {
		w.appendProgress(w.session.Progress())
	}
}

func (w *Writer) appendProgress(p *entry.Progress) {
	if p == nil || w.finished {
		return
	}
	if err := w.Conn.Append(p, nil); err != nil {
		w.Conn.End(err)
	}
}

// tick times the shared groups. It takes the pending work itself, since a client that does not read keeps Run in a write.
func (w *Writer) tick() {
	w.progress.ticking = false
	w.takeWork()
	writeBlocked := !w.writingSince.IsZero() && time.Since(w.writingSince) >= tickEvery
	w.session.Tick(writeBlocked)
	w.scheduleProgress()
	w.Wakeup.Raise()
}

// watchFloor is for a session that cannot be resumed, and so needs no regular progress. Retention keeps the log
// from such a session's last progress on, even past its age. The session therefore appends one when its first unreported
// delivery is half as old as the message at the floor. That is about twice in a retention period.
func (w *Writer) watchFloor() {
	p, pause := &w.progress, minFloorPause<<w.progress.floorChecks
	if pause < maxFloorPause {
		p.floorChecks++
	}
	p.watchingFloor = true
	w.after(min(pause, maxFloorPause), (*Writer).checkFloor)
}

func (w *Writer) checkFloor() {
	w.progress.watchingFloor = false
	floor, now := w.node.Store.Retention().Floor, w.node.Store.Now()
	deliveryAge, floorAge := now-min(now, w.progress.unreportedSince), now-min(now, floor.Time)
	halfway := floor.Position != 0 && deliveryAge >= floorAge/2
	switch {
	case !w.session.HasUnreportedProgress():
	case w.source.Fork == nil && (halfway || floor.Position > w.session.ReportedPosition()):
		w.appendProgress(w.session.Progress())
	default:
		w.watchFloor()
	}
}

// BeforeSubscribe appends any progress that apply must see ahead of a subscribe.
func (w *Writer) BeforeSubscribe() error {
	w.lock()
	defer w.unlock()
	if p := w.session.BeforeSubscribe(); p != nil {
		return w.Conn.Append(p, nil)
	}
	return nil
}

// Finish appends the disconnect with the session's last progress, once the connection has been ended and the reader has
// queued the last acknowledgements. It waits for a turn, so that clients that leave together do not fill the origin log.
// No delivery or progress follows.
func (w *Writer) Finish(disconnect entry.Disconnect) {
	w.lock()
	cost := entry.ProgressCost(w.session.Inflight())
	if w.progress.hurry != nil {
		w.progress.hurry()
	}
	w.unlock()
	if !w.node.Log.TryTurn(&w.Conn.Writes, cost) {
		w.node.Log.AwaitTurn(w.Conn.Unhurried, nil, cost)
	}

	w.lock()
	defer w.unlock()
	w.Queue.StopDeferring()
	w.takeWork()
	w.appendWillIfDue(disconnect)
	w.finished, disconnect.Progress = true, w.session.LastProgress()
	if w.self != nil {
		w.self.Store(nil)
	}
	w.stopStallTimer()
	w.updateReplaySlot()
	w.meterInflight(0)
	_ = w.Conn.Append(&disconnect, nil) // This fails only if the origin has ended, which ends its connections too.
	w.Wakeup.Raise()
}
