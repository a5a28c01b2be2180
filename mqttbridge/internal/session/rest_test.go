package session_test

// shed is what package conn does for a client that has stalled. It must change no delivery.
func (l *link) shed() {
	if l.session.Laden() {
		l.reached["shed"]++
	}
	l.session.Shed()
	l.inbox.Park(true)
	if l.stalled = true; l.session.Laden() {
		l.t.Fatalf("%s has messages in hand after it has shed them", l.device.name)
	}
}

func (l *link) stir() {
	if l.stalled {
		l.stalled = false
		l.session.Stir()
		l.inbox.Park(false)
	}
}
