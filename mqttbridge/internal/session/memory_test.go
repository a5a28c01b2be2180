package session_test

// releaseMessages is what package conn does for a client that has stalled. It must change no delivery.
func (l *link) releaseMessages() {
	if l.session.HoldsMessages() {
		l.reached["shed"]++
	}
	l.session.ReleaseMessages()
	l.inbox.SetStalled(true)
	if l.stalled = true; l.session.HoldsMessages() {
		l.t.Fatalf("%s has messages in hand after it has shed them", l.device.name)
	}
	for _, d := range l.session.Waiting() {
		if l.reached["shed behind a commit"]++; len(d.Message.Payload) > 0 {
			l.t.Fatalf("%s keeps the payload of %+v after it has shed", l.device.name, seen(d))
		}
	}
}

func (l *link) resumeReads() {
	if l.stalled {
		l.stalled = false
		l.session.ResumeReads()
		l.inbox.SetStalled(false)
	}
}
