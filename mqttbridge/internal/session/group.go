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

// group is this connection's part in one shared group.
type group struct {
	pattern string
	// filter is nil once the client has unsubscribed and only hands over.
	filter  *entry.Filter
	routing state.Routing
	commits bool
	lanes   map[ident.Lane]*lane
	// stream serves all lanes. Each ignores what lies at or below its own cursor.
	stream stream
	// pending are the pending positions of the lanes being served, in order, and again
	// are the messages at its front.
	pending         []ident.Position
	pendingMessages []*state.Message
	// inflight counts its deliveries in flight.
	inflight                      int
	silentSeconds, timeoutSeconds int
	stalled                       bool
	// toDrain counts down those that were open when a lane was last asked to stop.
	// Finishing one of them earns more time; later work does not.
	toDrain  int
	draining bool
	// mustReport means that the next Progress must have the group, with or without lanes.
	mustReport bool
	// reportCount counts the Progress entries that had it.
	reportCount int
	// notified is what a client that commits was last told.
	notified []extension.Grant
}

// lane is one holding of a lane. Its Pending are only those not yet sent.
type lane struct {
	state.Lane
	group    *group
	inflight int
	// dirty means that the next Progress must have it.
	dirty bool
	// releasedIn is the round that has handed it over, or zero.
	releasedIn progressNumber
	// releasedByClient means that a client that commits is done with it.
	releasedByClient bool
}

func (l *lane) stopping() bool { return l.Deadline != 0 }

func (l *lane) cursor() ident.Position {
	if l.stopping() {
		return l.Cursor
	}
	return max(l.Cursor, l.group.stream.cursor)
}

// mayRelease says that a lane which is to stop need not wait any longer.
func (l *lane) mayRelease() bool {
	return l.stopping() && l.releasedIn == 0 && (l.releasedByClient || l.inflight == 0 && !l.group.commits || l.group.stalled)
}

// Shares reports whether the session takes part in a shared group.
func (s *Session) Shares() bool { return len(s.groups) > 0 }

// Groups lists the patterns of the shared subscriptions.
func (s *Session) Groups() (patterns []string) {
	for _, g := range s.groups {
		if g.filter != nil {
			patterns = append(patterns, g.pattern)
		}
	}
	return patterns
}

// DeniedGroup is the pattern of a shared group that has a message which the client may not read, or
// "". The connection must then end: to pass the message over would take it from the group.
func (s *Session) DeniedGroup() string { return s.deniedGroup }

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

// setLanes takes the lanes that the connection holds as of position at.
func (s *Session) setLanes(granted state.Granted, at ident.Position) {
	g := s.ensureGroup(granted.Pattern)
	before, lowest := g.lanes, at
	g.routing, g.lanes, g.pending, g.pendingMessages = granted.Routing, map[ident.Lane]*lane{}, nil, nil
	for _, stored := range granted.Lanes {
		l := before[stored.Number]
		if l != nil && l.Grant == stored.Grant {
			if !l.stopping() && stored.Deadline != 0 {
				g.toDrain = g.inflight
			}
			l.Cursor, l.Deadline = l.cursor(), stored.Deadline
			delete(before, stored.Number)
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
		s.recallFromLanes(before)
	}
	s.forgetIfLeft(g)
}

// recallFromLanes takes back what apply will not bind, since the lost lanes' next holders
// are to have it. What is behind it in its lane must not overtake it.
func (s *Session) recallFromLanes(lost map[ident.Lane]*lane) {
	recalling := map[*lane]bool{}
	ids := s.held.remove(func(p outgoing) bool {
		if s.awaitsProgress(p) && p.lane != nil && lost[p.lane.Number] == p.lane {
			recalling[p.lane] = true
		}
		return recalling[p.lane]
	})
	for _, id := range ids {
		if id != 0 {
			s.complete(id)
		}
	}
}

// nextFromGroup sends what an earlier holder left unacknowledged, and then the log.
func (s *Session) nextFromGroup(g *group, now ident.SteadyTime) (p outgoing, step Step) {
	for p.Message == nil {
		var m *state.Message
		if m, step = g.peek(); m == nil {
			return outgoing{}, step
		}
		l, isPending := g.lanes[g.routing.Lane(m)], len(g.pending) > 0
		if isPending || l != nil && !l.stopping() && m.Position > l.Cursor {
			var ok bool
			if p, ok = s.startGroupDelivery(l, m, isPending, now); !ok {
				return outgoing{}, Wait
			}
		}
		if isPending {
			pop(&g.pendingMessages)
			g.pending, l.Pending = g.pending[1:], l.Pending[1:]
		} else {
			g.stream.consume()
		}
	}
	return p, Publish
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

// startGroupDelivery goes by the message's QoS to tell what is kept: the backlog is the
// group's, whatever QoS this member has. A QoS 0 message is kept too if it is pending,
// since a client that commits has then been promised it.
func (s *Session) startGroupDelivery(l *lane, m *state.Message, pending bool, now ident.SteadyTime) (outgoing, bool) {
	var d Delivery
	s.addMatch(&d, l.group.filter, m)
	switch {
	case m.Late && l.group.filter.SkipLate:
		d = Delivery{}
	case m.QoS == 0 && m.Position <= l.Since && !pending:
		d = s.drop(stats.Offline)
	case d.QoS == 0 && m.Superseded:
		d = s.drop(stats.Superseded)
	case tooOld(m, l.Since, now):
		d = s.drop(stats.Expired)
	case !s.mayRead(m):
		s.deniedGroup = l.group.pattern
		return outgoing{}, false
	}
	if d.QoS > 0 && !s.commits() && l.group.inflight >= limits.GroupWindow {
		return outgoing{}, false
	}
	p, ok := s.startDelivery(d, l)
	if ok {
		s.noteChange(l) // also for what is not in flight: its next holder must not send it
	}
	return p, ok
}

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
