package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// How many seconds a member may leave its work unanswered.
const (
	firstPatience = 5
	maxPatience   = 300
)

// Tick counts one second. blocked says that a write to the client took all of it.
func (s *Session) Tick(blocked bool) {
	minTimeout := firstPatience
	if s.commits() {
		minTimeout = s.conn.Commits.Timeout
	}
	oldest := map[*share]extension.Serial{}
	for _, f := range slices.Backward(s.window.sent) {
		if f.lane != nil {
			oldest[f.lane.share] = f.serial
		}
	}
	for _, sh := range s.shares {
		switch {
		case s.heard != 0 && s.heard < oldest[sh]: // it is working its way towards the group's
			s.alive(sh)
			if sh.toDrain > 0 {
				sh.draining = true
				s.announce(sh)
			}
		case sh.stalled && sh.commits: // its deliveries went with its lanes, so only a commit tells
			sh.silence++
		case sh.open == 0 && (s.heard != 0 || !blocked && !s.full()):
			s.alive(sh)
		default:
			sh.silence++
			if !sh.stalled && sh.silence > max(sh.patience, minTimeout) {
				sh.stalled = true
				s.announce(sh)
			}
		}
	}
	s.heard = 0
}

// alive gives a member that was only slow more time from now on. Otherwise its
// work would pass from one slow member to the next, and never count as done.
func (s *Session) alive(sh *share) {
	if sh.stalled {
		sh.stalled, sh.patience = false, min(2*sh.silence, maxPatience)
		s.announce(sh)
	}
	sh.silence = 0
}

func (s *Session) announce(sh *share) { sh.news, s.urgency = true, Now }
