package conn

import "time"

// How long a client may take nothing before the messages in memory for it are let go of. One that
// was only slow gets twice the time from then on, or each of its messages would cost a page.
const (
	firstStall = time.Second
	lastStall  = time.Minute
)

// stall is guarded by the writer's lock.
type stall struct {
	timer          *time.Timer
	after          time.Duration
	armed, stalled bool
	// idle means that the writer has done all it can, so that any stream with a message waits for the client.
	idle bool
	// count tells a write that it has stalled.
	count int
}

// expect starts the wait for the client, or starts it anew if the client has moved.
func (w *writer) expect(moved bool) {
	switch s := &w.stall; {
	case w.finished || s.armed && !moved:
	case s.timer == nil:
		s.armed, s.after, s.timer = true, firstStall, w.after(firstStall, w.shed)
	default:
		s.armed = true
		s.timer.Reset(s.after)
	}
}

// settle follows a flush. The client is waited for only if messages are left in hand.
func (w *writer) settle() {
	if s := &w.stall; w.session.HoldsMessages() {
		w.expect(false)
	} else if s.armed {
		s.armed = false
		s.timer.Stop()
	}
}

func (w *writer) shed() {
	s := &w.stall
	waits := s.armed && (s.idle || !w.writing.IsZero())
	if s.armed = false; !waits { // nothing would stir it
		return
	}
	s.stalled, s.count = true, s.count+1
	w.Meters.Stalls.Add(1)
	w.session.ReleaseMessages()
	w.inbox.Park(true)
	if w.bulk != nil {
		w.bulk.shed()
	}
	w.countReplay()
}

// stir follows whatever may let deliveries go on.
func (w *writer) stir() {
	s := &w.stall
	if s.idle = false; s.stalled {
		s.stalled, s.after = false, min(2*s.after, lastStall)
		w.session.ResumeReads()
		w.inbox.Park(false)
		w.expect(true)
		w.wake.Raise()
	}
}
