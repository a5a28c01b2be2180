package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// group is this connection's membership of one shared group.
type group struct {
	pattern string
	// filter is nil once the client has unsubscribed, and only has lanes left to hand over.
	filter  *entry.Filter
	routing state.Routing
	commits bool
	lanes   map[ident.Lane]*lane
	// stream serves all the lanes. Each lane ignores what lies at or below its own cursor.
	stream stream
	// pending are the positions that earlier holders left unacknowledged in the lanes being served, in order.
	// pendingMessages are the messages of the first few.
	pending         []ident.Position
	pendingMessages []*state.Message
	inflight        int
	// The member counts as stalled in this group once silentSeconds passes the timeout. It may be working in others.
	silentSeconds, timeoutSeconds int
	stalled                       bool
	// toDrain counts down the deliveries that were in flight when a lane was last asked to stop. Completing one sets
	// draining, which makes apply renew the hand-over's deadline. Later deliveries do not.
	toDrain  int
	draining bool
	// mustReport makes the next progress name the group, even without lanes.
	mustReport  bool
	reportCount int
	// notified is the last list of grants that a client that commits was sent.
	notified []extension.Grant
}

// lane is a lane under one grant. Its Pending has only the positions that are not yet sent.
type lane struct {
	state.Lane
	group    *group
	inflight int
	// dirty makes the next progress report the lane.
	dirty bool
	// releasedIn is the progress that has handed the lane over, or zero.
	releasedIn progressNumber
	// releasedByClient means that a client that commits is done with the lane.
	releasedByClient bool
}

// stopping reports whether apply has asked for the lane to be handed over.
func (l *lane) stopping() bool { return l.Deadline != 0 }

func (l *lane) cursor() ident.Position {
	if l.stopping() {
		return l.Cursor
	}
	return max(l.Cursor, l.group.stream.cursor)
}

func (l *lane) mayRelease() bool {
	return l.stopping() && l.releasedIn == 0 && (l.releasedByClient || l.inflight == 0 && !l.group.commits || l.group.stalled)
}

// InGroup reports whether the session takes part in a shared group.
func (s *Session) InGroup() bool {
	s.expand()
	return len(s.groups) > 0
}

// Groups lists the patterns of the shared subscriptions.
func (s *Session) Groups() (patterns []string) {
	s.expand()
	for _, g := range s.groups {
		if g.filter != nil {
			patterns = append(patterns, g.pattern)
		}
	}
	return patterns
}

// DeniedGroup is the pattern of a shared group whose next message the client may not read, or "". The caller must then
// end the connection, because to skip the message would take it from the whole group.
func (s *Session) DeniedGroup() string {
	s.expand()
	return s.deniedGroup
}

func (s *Session) ensureGroup(pattern string) *group {
	if s.groupByPattern == nil {
		s.groupByPattern = map[string]*group{}
	}
	g := s.groupByPattern[pattern]
	if g == nil {
		g = &group{pattern: pattern, commits: s.commits()}
		s.groupByPattern[pattern], s.groups = g, append(s.groups, g)
	}
	return g
}

func (s *Session) forgetIfLeft(g *group) {
	if g.filter == nil && len(g.lanes) == 0 {
		delete(s.groupByPattern, g.pattern)
		s.groups = slices.DeleteFunc(s.groups, func(other *group) bool { return other == g })
	}
}

// setLanes replaces a group's lanes with those held as of position at. A lane whose grant is unchanged keeps its state.
func (s *Session) setLanes(granted state.Granted, at ident.Position) {
	g := s.ensureGroup(granted.Pattern)
	lost, lowest := g.lanes, at
	g.routing, g.lanes, g.pending, g.pendingMessages = granted.Routing, map[ident.Lane]*lane{}, nil, nil
	for _, stored := range granted.Lanes {
		l := lost[stored.Number]
		if l != nil && l.Grant == stored.Grant {
			if !l.stopping() && stored.Deadline != 0 {
				g.toDrain = g.inflight
			}
			l.Cursor, l.Deadline = l.cursor(), stored.Deadline
			delete(lost, stored.Number)
		} else {
			l = &lane{Lane: stored, group: g}
		}
		g.lanes[l.Number] = l
		if !l.stopping() {
			lowest, g.pending = min(lowest, l.Cursor), append(g.pending, l.Pending...)
		} else if l.mayRelease() {
			s.urgency = Now
		}
	}
	slices.Sort(g.pending)
	if granted.Gained || lowest == at {
		g.stream = stream{cursor: lowest}
	}
	if s.commits() {
		s.notifyGrants(g)
	} else {
		s.recallFromLanes(lost)
	}
	s.forgetIfLeft(g)
}

// recallFromLanes takes back the held deliveries of lost lanes, which apply will not bind. It also takes back those
// behind them in the same lane, so that they do not overtake.
func (s *Session) recallFromLanes(lost map[ident.Lane]*lane) {
	recalling := map[*lane]bool{}
	ids := s.held.remove(func(out outgoing) bool {
		if s.awaitsProgress(out) && out.lane != nil && lost[out.lane.Number] == out.lane {
			recalling[out.lane] = true
		}
		return recalling[out.lane]
	})
	for _, id := range ids {
		if id != 0 {
			s.complete(id)
		}
	}
}

// nextFromGroup sends a group's pending messages first, and then its log.
func (s *Session) nextFromGroup(out *outgoing, g *group, now ident.SteadyTime) Step {
	for out.Message == nil {
		m, step := g.peek()
		if m == nil {
			return step
		}
		l, isPending := g.lanes[g.routing.Lane(m)], len(g.pending) > 0
		if isPending || l != nil && !l.stopping() && m.Position > l.Cursor {
			if ok := s.startGroupDelivery(out, l, m, isPending, now); !ok {
				return Wait
			}
		}
		if isPending {
			pop(&g.pendingMessages)
			g.pending, l.Pending = g.pending[1:], l.Pending[1:]
		} else {
			g.stream.consume()
		}
	}
	return Publish
}

func (g *group) peek() (*state.Message, Step) {
	switch {
	case g.filter == nil || g.stream.paused:
		return nil, Wait
	case len(g.pendingMessages) > 0:
		return g.pendingMessages[0], Publish
	case len(g.pending) > 0:
		return nil, ReadMessages
	}
	g.stream.advance(noLimit)
	return g.stream.peek()
}

// startGroupDelivery is startDelivery for a lane's message. The backlog belongs to the group, so the message's own QoS
// decides whether it was kept while no member was connected. A pending QoS 0 message is kept too, because it has been
// promised to a client that commits.
func (s *Session) startGroupDelivery(out *outgoing, l *lane, m *state.Message, pending bool, now ident.SteadyTime) bool {
	d := &out.Delivery
	s.addMatch(d, l.group.filter, m)
	switch {
	case m.Late && l.group.filter.SkipLate:
		*d = Delivery{}
	case m.QoS == 0 && m.Position <= l.QoS0After && !pending:
		*d = s.drop(stats.Offline)
	case d.QoS == 0 && m.Superseded:
		*d = s.drop(stats.Superseded)
	case tooOld(m, l.QoS0After, now):
		*d = s.drop(stats.Expired)
	case !s.mayRead(m):
		*out, s.deniedGroup = outgoing{}, l.group.pattern
		return false
	}
	if d.QoS > 0 && !s.commits() && l.group.inflight >= limits.GroupWindow {
		*out = outgoing{}
		return false
	}
	ok := s.startDelivery(out, l)
	if ok {
		s.noteChange(l) // Also at QoS 0 or after a drop, so that the lane's next holder does not send the message.
	}
	return ok
}

// The bounds of how long a member may leave its deliveries unanswered. A client that commits sets its own lower bound.
const (
	minStallSeconds = 5
	maxStallSeconds = 300
)

// Tick must be called every second while the session is InGroup. It finds the groups in which the member has stalled, so
// that its lanes go to others. blocked means that a write to the client took the whole second.
func (s *Session) Tick(blocked bool) {
	s.expand()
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
		case s.oldestAcked != 0 && s.oldestAcked < oldest[g]: // The client is answering deliveries ahead of the group's.
			s.markWorking(g)
			if g.toDrain > 0 {
				g.draining = true
				s.reportGroupNow(g)
			}
		case g.stalled && g.commits: // Its deliveries went with its lanes, so only a commit ends the stall.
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

// markWorking ends a member's silence. One that had stalled was only slow, and gets a longer timeout from now on.
// Otherwise its work would pass from one slow member to the next, and never count as done.
func (s *Session) markWorking(g *group) {
	if g.stalled {
		g.stalled, g.timeoutSeconds = false, min(2*g.silentSeconds, maxStallSeconds)
		s.reportGroupNow(g)
	}
	g.silentSeconds = 0
}

func (s *Session) reportGroupNow(g *group) { g.mustReport, s.urgency = true, Now }
