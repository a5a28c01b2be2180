package session

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
)

// scanDue is where the own stream must pause for retained values or a replay.
func (s *Session) scanDue() ident.Position {
	if len(s.scans) == 0 {
		return noLimit
	}
	return s.scans[0].Scan.At
}

// nextOwn passes over what is not to be sent, until it has a step.
func (s *Session) nextOwn(now ident.SteadyTime) (p parcel, step Step) {
	if s.own.resting {
		return p, Wait
	}
	for step = Publish; step == Publish && p.Message == nil; {
		s.own.advance(s.scanDue())
		s.passSubscribes()
		switch {
		case s.own.cursor < s.scanDue():
			p, step = s.nextLogged(now)
		case s.scans[0].Scan.Replays:
			p, step = s.nextReplayed(now)
		default:
			p, step = s.nextRetained(now)
		}
	}
	return p, step
}

func (s *Session) nextRetained(now ident.SteadyTime) (parcel, Step) {
	sub, page := s.scans[0], s.retained
	if page == nil {
		return parcel{}, ReadRetained
	}
	if len(page.Messages) == 0 {
		sub.Scan.After, s.retained = page.Last, nil
		if page.Done {
			s.markFinished(pop(&s.scans))
		}
		return parcel{}, Publish
	}
	var d Delivery
	if m := page.Messages[0]; s.hears(sub, m) && !m.Expired(now) { // an expired value is no value
		if s.mayRead(m) {
			s.match(&d, &sub.Filter, m)
			d.Retain = true
		} else {
			d = s.leaveOut(stats.Denied)
		}
	}
	p, ok := s.admit(d, nil)
	if !ok {
		return parcel{}, Wait
	}
	sub.Scan.After = pop(&page.Messages).Topic
	s.changed(nil)
	return p, Publish
}

func (s *Session) markFinished(sub *state.Subscription) {
	sub.Scan.Pending, sub.Scan.After = false, ""
	if s.finished == nil {
		s.finished = map[string]bool{}
	}
	s.finished[sub.Pattern] = true
	s.changed(nil)
}

func (s *Session) nextLogged(now ident.SteadyTime) (parcel, Step) {
	m, step := s.own.front()
	if m == nil {
		return parcel{}, step
	}
	if s.island != nil || !s.served.IsZero() {
		return s.nextAfterIsland(m, now)
	}
	p, ok := s.admit(s.logged(m, now), nil)
	if !ok {
		return parcel{}, Wait
	}
	s.own.pass()
	return p, Publish
}

// logged makes one copy for all subscriptions that match, at their highest QoS.
func (s *Session) logged(m *state.Message, now ident.SteadyTime) (d Delivery) {
	s.subs.Match(m.Topic, func(sub *state.Subscription) {
		if m.Position > sub.Start && s.hears(sub, m) && (!m.Late || !sub.SkipLate) {
			s.match(&d, &sub.Filter, m)
		}
	})
	switch {
	case d.Message == nil:
	case d.QoS == 0 && m.Position <= s.conn.Since:
		return s.leaveOut(stats.Offline)
	case d.QoS == 0 && m.Superseded: // whoever shows the last value that it heard must not hear one that has lost
		return s.leaveOut(stats.Superseded)
	case stale(m, s.conn.Since, now):
		return s.leaveOut(stats.Expired)
	case !s.mayRead(m):
		return s.leaveOut(stats.Denied)
	case d.Meta != nil:
		d.Meta.Token = s.tokenAfter(m)
	}
	return d
}

func (s *Session) hears(sub *state.Subscription, m *state.Message) bool {
	return !sub.NoLocal || m.Client != s.conn.Client
}
