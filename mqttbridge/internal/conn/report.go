package conn

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

const (
	// progressEvery is how long progress gathers, and so about how much a crash repeats.
	progressEvery = 200 * time.Millisecond
	// bindEvery takes its place for a client that commits, whose deliveries wait for it.
	bindEvery = 20 * time.Millisecond
	// tickEvery is what session.Tick counts.
	tickEvery = time.Second
)

// schedule commits the session's progress if something waits for it, and starts the
// timers that the session needs.
func (w *writer) schedule() {
	if w.countInflight(); w.finished {
		return
	}
	switch urgency := w.session.Urgency(); {
	case urgency == session.Now:
		w.reportInTurn(true)
	case urgency == session.Soon && w.progressTimer == nil && w.hurryReport == nil:
		wait := progressEvery
		if w.terms.commits != nil {
			wait = bindEvery
		}
		w.progressTimer = w.after(wait, func() {
			if w.progressTimer = nil; w.session.Urgency() != session.Never {
				w.reportInTurn(w.terms.commits != nil)
			}
		})
	}
	if w.session.Shares() && w.tickTimer == nil {
		w.tickTimer = w.after(tickEvery, w.tick)
	}
	w.watchLag()
}

func (w *writer) after(d time.Duration, do func()) *time.Timer {
	return time.AfterFunc(d, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.finished {
			do()
		}
	})
}

// reportInTurn keeps thousands of sessions from filling the origin log with their progress. While
// the log is busy, the report waits on a goroutine of its own, and deliveries go on. It is urgent if a
// packet or another member waits for it.
func (w *writer) reportInTurn(urgent bool) {
	if w.hurryReport == nil {
		cost := entry.ProgressCost(w.session.Inflight())
		if w.Log.TryTurn(&w.writes, cost) {
			w.report()
			return
		}
		unhurried, hurry := context.WithCancel(w.ctx)
		w.hurryReport = hurry
		w.reporting.Go(func() {
			defer hurry()
			w.reportLater(unhurried, cost)
		})
	}
	if urgent {
		w.hurryReport()
	}
}

func (w *writer) reportLater(unhurried context.Context, cost int) {
	w.Log.AwaitTurn(unhurried, nil, cost)
	if unhurried.Err() != nil {
		w.Log.AwaitTurn(w.ctx, &w.writes, cost)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return // The disconnect reports for a connection that is ending.
	}
	w.hurryReport = nil
	if w.session.Urgency() != session.Never {
		w.report()
	}
}

// awaitLastTurn comes before finish, so that clients that leave together do not fill the origin log.
func (w *writer) awaitLastTurn(ctx context.Context) {
	w.mu.Lock()
	cost := entry.ProgressCost(w.session.Inflight())
	w.mu.Unlock()
	if !w.Log.TryTurn(&w.writes, cost) {
		w.Log.AwaitTurn(ctx, nil, cost)
	}
}

func (w *writer) report() { w.submit(w.session.Progress()) }

func (w *writer) submit(p *entry.Progress) {
	if err := w.append(p, nil); err != nil {
		w.end(err)
	}
}

// beforeSubscribe is called by the reader.
func (w *writer) beforeSubscribe() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.session.BeforeSubscribe(); p != nil {
		return w.append(p, nil)
	}
	return nil
}

// tick stands in for the writer, which a stuck member holds in a write.
func (w *writer) tick() {
	w.tickTimer = nil
	w.catchUp()
	w.session.Tick(!w.writing.IsZero() && time.Since(w.writing) >= tickEvery)
	w.schedule()
	w.wake.Raise()
}

// finish appends the connection's last word, once the reader has taken the last
// acknowledgements. Nothing is delivered or reported after it.
func (w *writer) finish(farewell entry.Disconnect) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.desk.releaseDeferred()
	w.catchUp()
	w.lastWill(farewell)
	w.finished, farewell.Progress = true, w.session.LastProgress()
	for _, timer := range [...]*time.Timer{w.progressTimer, w.tickTimer, w.lagTimer, w.stall.timer} {
		if timer != nil {
			timer.Stop()
		}
	}
	w.stopSys()
	w.countReplay()
	w.countInflight()
	w.disconnect(farewell)
	w.wake.Raise()
}
