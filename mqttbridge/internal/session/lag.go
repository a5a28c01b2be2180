package session

import "github.com/braidmq/braidmq/internal/model/ident"

// Unreported reports whether a session that cannot be resumed has got further than its last
// Progress says. Its Urgency ignores that, since only retention needs to know. Like Urgency,
// it allows one Progress at a time.
func (s *Session) Unreported() bool {
	return !s.conn.Persistent && s.own.unreported && s.progressMade == s.progressApplied
}

// Reported is a position above which the cluster may take the session to need the log.
func (s *Session) Reported() ident.Position {
	if s.hasFinishedReplay() || s.Replaying() {
		return 0
	}
	return max(s.own.reported, s.conn.Since)
}
