package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// How many seconds a member may leave its work unanswered.
const (
	minStallSeconds = 5
	maxStallSeconds = 300
)

// Tick counts one second. blocked says that a write to the client took all of it.
func (s *Session) Tick(blocked bool) {
	minTimeout := minStallSeconds
	if s.commits() {
		minTimeout = s.conn.Commits.Timeout
	}
	oldest := map[*group]extension.Serial{}
	for _, f := range slices.Backward(s.window.sent) {
		if f.lane != nil {
			oldest[f.lane.group] = f.serial
		}
	}
	for _, g := range s.groups {
		switch {
		case s.oldestAcked != 0 && s.oldestAcked < oldest[g]: // it is working its way towards the group's
			s.markWorking(g)
			if g.toDrain > 0 {
				g.draining = true
				s.reportGroupNow(g)
			}
		case g.stalled && g.commits: // its deliveries went with its lanes, so only a commit tells
			g.silentSeconds++
		case g.inflight == 0 && (s.oldestAcked != 0 || !blocked && !s.windowFull()):
			s.markWorking(g)
		default:
			g.silentSeconds++
			if !g.stalled && g.silentSeconds > max(g.timeoutSeconds, minTimeout) {
				g.stalled = true
				s.reportGroupNow(g)
			}
		}
	}
	s.oldestAcked = 0
}

// markWorking gives a member that was only slow more time from now on. Otherwise its
// work would pass from one slow member to the next, and never count as done.
func (s *Session) markWorking(g *group) {
	if g.stalled {
		g.stalled, g.timeoutSeconds = false, min(2*g.silentSeconds, maxStallSeconds)
		s.reportGroupNow(g)
	}
	g.silentSeconds = 0
}

func (s *Session) reportGroupNow(g *group) { g.mustReport, s.urgency = true, Now }
