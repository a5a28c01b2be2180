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

// share is this connection's part in one shared group.
type share struct {
	pattern string
	// filter is nil once the client has unsubscribed and only hands over.
	filter  *entry.Filter
	routing state.Routing
	commits bool
	lanes   map[ident.Lane]*lane
	// log serves all lanes. Each ignores what lies at or below its own cursor.
	log stream
	// redo are the pending positions of the lanes being served, in order, and again
	// are the messages at its front.
	redo  []ident.Position
	again []*state.Message
	// open counts its deliveries in flight.
	open              int
	silence, patience int
	stalled           bool
	// toDrain counts down those that were open when a lane was last asked to stop.
	// Finishing one of them earns more time; later work does not.
	toDrain  int
	draining bool
	// news means that the next Progress must have the group, with or without lanes.
	news bool
	// reports counts the Progress entries that had it.
	reports int
	// told is what a client that commits was last told.
	told []extension.Grant
}

// lane is one holding of a lane. Its Pending are only those not yet sent.
type lane struct {
	state.Lane
	share *share
	open  int
	// dirty means that the next Progress must have it.
	dirty bool
	// releasedIn is the round that has handed it over, or zero.
	releasedIn round
	// yielded means that a client that commits is done with it.
	yielded bool
}

func (l *lane) stopping() bool { return l.Deadline != 0 }

func (l *lane) cursor() ident.Position {
	if l.stopping() {
		return l.Cursor
	}
	return max(l.Cursor, l.share.log.cursor)
}

// Shares reports whether the session takes part in a shared group.
func (s *Session) Shares() bool { return len(s.shares) > 0 }

func (s *Session) share(pattern string) *share {
	if s.byPattern == nil {
		s.byPattern = map[string]*share{}
	}
	sh := s.byPattern[pattern]
	if sh == nil {
		sh = &share{pattern: pattern, commits: s.commits()}
		s.byPattern[pattern], s.shares = sh, append(s.shares, sh)
	}
	return sh
}

func (s *Session) prune(sh *share) {
	if sh.filter == nil && len(sh.lanes) == 0 {
		delete(s.byPattern, sh.pattern)
		s.shares = slices.DeleteFunc(s.shares, func(other *share) bool { return other == sh })
	}
}

// grant takes the lanes that the connection holds as of position at.
func (s *Session) grant(granted state.Granted, at ident.Position) {
	sh := s.share(granted.Pattern)
	before, lowest := sh.lanes, at
	sh.routing, sh.lanes, sh.redo, sh.again = granted.Routing, map[ident.Lane]*lane{}, nil, nil
	for _, terms := range granted.Lanes {
		l := before[terms.Number]
		if l != nil && l.Grant == terms.Grant {
			if !l.stopping() && terms.Deadline != 0 {
				sh.toDrain = sh.open
			}
			l.Cursor, l.Deadline = l.cursor(), terms.Deadline
			delete(before, terms.Number)
		} else {
			l = &lane{Lane: terms, share: sh}
		}
		sh.lanes[l.Number] = l
		if !l.stopping() {
			lowest, sh.redo = min(lowest, l.Cursor), append(sh.redo, l.Pending...)
		} else if l.mayRelease() {
			s.urgency = Now
		}
	}
	slices.Sort(sh.redo)
	if granted.Gained || lowest == at {
		sh.log = stream{cursor: lowest}
	}
	if s.commits() {
		s.notify(sh)
	} else {
		s.recall(before)
	}
	s.prune(sh)
}

// recall takes back what apply will not bind, since the lost lanes' next holders
// are to have it. What is behind it in its lane must not overtake it.
func (s *Session) recall(lost map[ident.Lane]*lane) {
	recalling := map[*lane]bool{}
	ids := s.outbox.recall(func(p parcel) bool {
		if s.isUnbound(p) && p.lane != nil && lost[p.lane.Number] == p.lane {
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

// mayRelease says that a lane which is to stop need not wait any longer.
func (l *lane) mayRelease() bool {
	return l.stopping() && l.releasedIn == 0 && (l.yielded || l.open == 0 && !l.share.commits || l.share.stalled)
}

// nextShared sends what an earlier holder left unacknowledged, and then the log.
func (s *Session) nextShared(sh *share, now ident.SteadyTime) (p parcel, step Step) {
	for p.Message == nil {
		var m *state.Message
		if m, step = sh.front(); m == nil {
			return parcel{}, step
		}
		l, redo := sh.lanes[sh.routing.Lane(m)], len(sh.redo) > 0
		if redo || l != nil && !l.stopping() && m.Position > l.Cursor {
			var ok bool
			if p, ok = s.admitShared(l, m, redo, now); !ok {
				return parcel{}, Wait
			}
		}
		if redo {
			pop(&sh.again)
			sh.redo, l.Pending = sh.redo[1:], l.Pending[1:]
		} else {
			sh.log.pass()
		}
	}
	return p, Publish
}

func (sh *share) front() (*state.Message, Step) {
	switch {
	case sh.filter == nil || sh.log.resting:
		return nil, Wait
	case len(sh.again) > 0:
		return sh.again[0], Publish
	case len(sh.redo) > 0:
		return nil, ReadMessages
	}
	sh.log.advance(noLimit)
	return sh.log.front()
}

// admitShared goes by the message's QoS to tell what is kept: the backlog is the
// group's, whatever QoS this member has. A QoS 0 message is kept too if it is pending,
// since a client that commits has then been promised it.
func (s *Session) admitShared(l *lane, m *state.Message, pending bool, now ident.SteadyTime) (parcel, bool) {
	var d Delivery
	s.match(&d, l.share.filter, m)
	switch {
	case m.Late && l.share.filter.SkipLate:
		d = Delivery{}
	case m.QoS == 0 && m.Position <= l.Since && !pending:
		d = s.leaveOut(stats.Offline)
	case d.QoS == 0 && m.Superseded:
		d = s.leaveOut(stats.Superseded)
	case stale(m, l.Since, now):
		d = s.leaveOut(stats.Expired)
	case !s.mayRead(m):
		s.barred = l.share.pattern
		return parcel{}, false
	}
	if d.QoS > 0 && !s.commits() && l.share.open >= limits.GroupWindow {
		return parcel{}, false
	}
	p, ok := s.admit(d, l)
	if ok {
		s.changed(l) // also for what is not in flight: its next holder must not send it
	}
	return p, ok
}
