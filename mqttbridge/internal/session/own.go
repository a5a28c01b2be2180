package session

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
)

// nextScanAt is where the own stream must pause for retained values or a replay.
func (s *Session) nextScanAt() ident.Position {
	if len(s.scans) == 0 {
		return noLimit
	}
	return s.scans[0].Scan.At
}

// nextOwn passes over what is not to be sent, until it has a step.
func (s *Session) nextOwn(now ident.SteadyTime) (p outgoing, step Step) {
	if s.own.paused {
		return p, Wait
	}
	for step = Publish; step == Publish && p.Message == nil; {
		s.own.advance(s.nextScanAt())
		s.servePassedSubscribes()
		switch {
		case s.own.cursor < s.nextScanAt():
			p, step = s.nextFromLog(now)
		case s.scans[0].Scan.Replays:
			p, step = s.nextReplayed(now)
		default:
			p, step = s.nextRetained(now)
		}
	}
	return p, step
}

func (s *Session) nextRetained(now ident.SteadyTime) (outgoing, Step) {
	sub, page := s.scans[0], s.retainedPage
	if page == nil {
		return outgoing{}, ReadRetained
	}
	if len(page.Messages) == 0 {
		sub.Scan.After, s.retainedPage = page.Last, nil
		if page.Done {
			s.markFinished(pop(&s.scans))
		}
		return outgoing{}, Publish
	}
	var d Delivery
	if m := page.Messages[0]; s.passesNoLocal(sub, m) && !m.Expired(now) { // an expired value is no value
		if s.mayRead(m) {
			s.addMatch(&d, &sub.Filter, m)
			d.Retain = true
		} else {
			d = s.drop(stats.Denied)
		}
	}
	p, ok := s.startDelivery(d, nil)
	if !ok {
		return outgoing{}, Wait
	}
	sub.Scan.After = pop(&page.Messages).Topic
	s.noteChange(nil)
	return p, Publish
}

func (s *Session) markFinished(sub *state.Subscription) {
	sub.Scan.Pending, sub.Scan.After = false, ""
	if s.finishedScans == nil {
		s.finishedScans = map[string]bool{}
	}
	s.finishedScans[sub.Pattern] = true
	s.noteChange(nil)
}

func (s *Session) nextFromLog(now ident.SteadyTime) (outgoing, Step) {
	m, step := s.own.peek()
	if m == nil {
		return outgoing{}, step
	}
	if s.island != nil || !s.served.IsZero() {
		return s.nextWithIslands(m, now)
	}
	p, ok := s.startDelivery(s.logDelivery(m, now), nil)
	if !ok {
		return outgoing{}, Wait
	}
	s.own.consume()
	return p, Publish
}

// logDelivery makes one copy for all subscriptions that match, at their highest QoS.
func (s *Session) logDelivery(m *state.Message, now ident.SteadyTime) (d Delivery) {
	s.subs.Match(m.Topic, func(sub *state.Subscription) {
		if m.Position > sub.Start && s.passesNoLocal(sub, m) && (!m.Late || !sub.SkipLate) {
			s.addMatch(&d, &sub.Filter, m)
		}
	})
	switch {
	case d.Message == nil:
	case d.QoS == 0 && m.Position <= s.conn.Since:
		return s.drop(stats.Offline)
	case d.QoS == 0 && m.Superseded: // whoever shows the last value that it heard must not hear one that has lost
		return s.drop(stats.Superseded)
	case tooOld(m, s.conn.Since, now):
		return s.drop(stats.Expired)
	case !s.mayRead(m):
		return s.drop(stats.Denied)
	case d.Meta != nil:
		d.Meta.Token = s.tokenAfter(m)
	}
	return d
}

func (s *Session) passesNoLocal(sub *state.Subscription, m *state.Message) bool {
	return !sub.NoLocal || m.Client != s.conn.Client
}
