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
	// Each timer is nil unless it is running.
	timer, tickTimer, floorTimer *time.Timer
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
	case urgency == session.Soon && p.timer == nil && p.hurry == nil:
		wait := progressEvery
		if commits {
			wait = progressEveryWithCommits
		}
		p.timer = w.after(wait, func() {
			p.timer = nil
			if w.session.Urgency() != session.Never {
				w.appendProgressInTurn(commits) // A client that commits waits for each progress.
			}
		})
	}
	if p.tickTimer == nil && w.session.InGroup() {
		p.tickTimer = w.after(tickEvery, w.tick)
	}
	if p.floorTimer == nil && w.session.HasUnreportedProgress() {
		w.watchFloor(w.node.Store.Now(), minFloorPause)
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
		unhurried, hurry := context.WithCancel(w.Conn.Ctx)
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
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.Conn.Ctx.Err() != nil {
		return // The disconnect carries the progress of an ending connection.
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
	w.progress.tickTimer = nil
	w.takeWork()
	writeBlocked := !w.writingSince.IsZero() && time.Since(w.writingSince) >= tickEvery
	w.session.Tick(writeBlocked)
	w.scheduleProgress()
	w.Wakeup.Raise()
}

// watchFloor is for a session that cannot be resumed, and so needs no regular progress. Retention keeps the log
// from such a session's last progress on, even past its age. The session therefore appends one when its first unreported
// delivery, which was made at since, is half as old as the message at the floor. That is about twice in a retention period.
func (w *Writer) watchFloor(since ident.CommitTime, pause time.Duration) {
	w.progress.floorTimer = w.after(pause, func() {
		w.progress.floorTimer = nil
		floor, now := w.node.Store.Retention().Floor, w.node.Store.Now()
		deliveryAge, floorAge := now-min(now, since), now-min(now, floor.Time)
		halfway := floor.Position != 0 && deliveryAge >= floorAge/2
		switch {
		case !w.session.HasUnreportedProgress():
		case w.source.Fork == nil && (halfway || floor.Position > w.session.ReportedPosition()):
			w.appendProgress(w.session.Progress())
		default:
			w.watchFloor(since, min(2*pause, maxFloorPause))
		}
	})
}

// BeforeSubscribe appends any progress that apply must see ahead of a subscribe.
func (w *Writer) BeforeSubscribe() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.session.BeforeSubscribe(); p != nil {
		return w.Conn.Append(p, nil)
	}
	return nil
}

// Finish appends the disconnect with the session's last progress, once the reader has queued the last acknowledgements.
// It waits for a turn, so that clients that leave together do not fill the origin log. No delivery or progress follows.
func (w *Writer) Finish(disconnect entry.Disconnect) {
	w.mu.Lock()
	cost := entry.ProgressCost(w.session.Inflight())
	w.mu.Unlock()
	if !w.node.Log.TryTurn(&w.Conn.Writes, cost) {
		w.node.Log.AwaitTurn(w.Conn.Unhurried, nil, cost)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.Queue.StopDeferring()
	w.takeWork()
	w.appendWillIfDue(disconnect)
	w.finished, disconnect.Progress = true, w.session.LastProgress()
	for _, timer := range [...]*time.Timer{w.progress.timer, w.progress.tickTimer, w.progress.floorTimer, w.stall.timer, w.sysTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	w.updateReplaySlot()
	w.meterInflight(0)
	_ = w.Conn.Append(&disconnect, nil) // This fails only if the origin has ended, which ends its connections too.
	w.Wakeup.Raise()
}
