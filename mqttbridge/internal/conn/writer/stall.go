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
	timer              *time.Timer
	timeout            time.Duration
	timerRuns, stalled bool
	// writerIdle is set when the writer has done all it can, so that any message left waits for the client.
	writerIdle bool
	// count lets a write see that a stall began while it was blocked.
	count int
}

func (w *Writer) startStallTimer(restart bool) {
	switch s := &w.stall; {
	case w.finished || s.timerRuns && !restart:
	case s.timer == nil:
		s.timerRuns, s.timeout, s.timer = true, minStallTimeout, w.after(minStallTimeout, w.beginStall)
	default:
		s.timerRuns = true
		s.timer.Reset(s.timeout)
	}
}

// updateStallTimer follows a flush.
func (w *Writer) updateStallTimer() {
	if s := &w.stall; w.session.HoldsMessages() {
		w.startStallTimer(false)
	} else if s.timerRuns {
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
	s.stalled, s.count = true, s.count+1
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
		s.stalled, s.timeout = false, min(2*s.timeout, maxStallTimeout)
		w.session.ResumeReads()
		w.Inbox.SetStalled(false)
		w.startStallTimer(true)
		w.Wakeup.Raise()
	}
}
