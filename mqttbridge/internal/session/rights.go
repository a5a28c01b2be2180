package session

import (
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/model/state"
)

func (s *Session) mayRead(m *state.Message) bool {
	return s.conn.MayRead == nil || s.conn.MayRead(m.Topic)
}

func (s *Session) mayReplay(m *state.Message) bool {
	return s.conn.MayRead == nil || s.conn.MayRead(acl.ReplayPrefix+m.Topic)
}

// mayResend judges a delivery that an earlier connection began. It counts as history if only
// a replay can have brought it: it is older than every subscription that matches it.
func (s *Session) mayResend(m *state.Message) bool {
	if s.conn.MayRead == nil {
		return true
	}
	var owed, replayed bool
	s.subs.Match(m.Topic, func(sub *state.Subscription) {
		owed, replayed = owed || m.Position > sub.Start, replayed || isRequestedReplay(sub)
	})
	if replayed && !owed {
		return s.mayReplay(m)
	}
	return s.mayRead(m)
}

// DeniedGroup is the pattern of a shared group that has a message which the client may not read, or
// "". The connection must then end: to pass the message over would take it from the group.
func (s *Session) DeniedGroup() string { return s.deniedGroup }

// Groups lists the patterns of the shared subscriptions.
func (s *Session) Groups() (patterns []string) {
	for _, g := range s.groups {
		if g.filter != nil {
			patterns = append(patterns, g.pattern)
		}
	}
	return patterns
}
