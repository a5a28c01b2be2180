package writer

import "time"

// A client that takes nothing for the stall timeout has stalled. Its connection then drops the messages that it holds
// in memory, and reads them from the store when the client goes on. The timeout doubles with each stall, so that the
// messages of a client that is merely slow are not read over and over.
const (
	minStallTimeout = time.Second
	maxStallTimeout = time.Minute
)

type stallState struct {
	// timer is nil until it is first needed. It stays with the work, and so serves one writer after another.
	timer              *time.Timer
	timerRuns, stalled bool
	// writerIdle is set when the writer has done all it can, so that any message left waits for the client.
	writerIdle bool
}

func (w *Writer) startStallTimer(restart bool) {
	const enoughDoublings = 8
	s, timeout := &w.stall, min(minStallTimeout<<min(w.stalls, enoughDoublings), maxStallTimeout)
	switch {
	case w.finished || s.timerRuns && !restart:
	case s.timer == nil:
		s.timerRuns, s.timer = true, time.AfterFunc(timeout, w.onStallTimer)
	default:
		s.timerRuns = true
		s.timer.Reset(timeout)
	}
}

// onStallTimer takes the lock of the work's owner.
func (k *work) onStallTimer() {
	w := k.owner.Load()
	if w == nil {
		return
	}
	w.lock()
	defer w.unlock()
	if w.work == k && !w.finished {
		w.beginStall()
	}
}

// updateStallTimer follows a flush.
func (w *Writer) updateStallTimer() {
	if w.session.HoldsMessages() {
		w.startStallTimer(false)
	} else {
		w.stopStallTimer()
	}
}

func (w *Writer) stopStallTimer() {
	if s := &w.stall; s.timerRuns {
		s.timerRuns = false
		s.timer.Stop()
	}
}

func (w *Writer) beginStall() {
	s := &w.stall
	waitsForClient := s.timerRuns && (s.writerIdle || !w.writingSince.IsZero())
	s.timerRuns = false
	if !waitsForClient { // The node is the slow one, so no packet of the client would end the stall.
		return
	}
	s.stalled, w.stalls = true, w.stalls+1
	w.node.Meters.Stalls.Add(1)
	w.session.ReleaseMessages()
	w.Inbox.SetStalled(true)
	if w.large != nil {
		w.large.unsent = nil
	}
	w.updateReplaySlot()
}

// endStall follows whatever may let deliveries go on.
func (w *Writer) endStall() {
	s := &w.stall
	s.writerIdle = false
	if s.stalled {
		s.stalled = false
		w.session.ResumeReads()
		w.Inbox.SetStalled(false)
		w.startStallTimer(true)
		w.Wakeup.Raise()
	}
}
