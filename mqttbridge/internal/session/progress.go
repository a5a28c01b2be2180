package session

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
)

// Urgency says when the next Progress should be appended.
type Urgency int

// The urgencies, in rising order.
const (
	// Never means that there is nothing to say, or that the last one is not yet recorded.
	Never Urgency = iota
	// Soon means that a crash would repeat something.
	Soon
	// Now means that a packet or another member waits for it.
	Now
)

// allLanesEvery is how often a group's point has the idle lanes too. Their cursors only
// spare the next holder from reading what does not match.
const allLanesEvery = 16

// Urgency allows one Progress at a time.
func (s *Session) Urgency() Urgency {
	if s.reported > s.recorded {
		return Never
	}
	return s.urgency
}

// changed notes progress in a lane or, for nil, in the session's own stream.
func (s *Session) changed(l *lane) {
	if l != nil {
		l.dirty = true
	} else {
		s.own.unreported = true
	}
	if l != nil || s.conn.Persistent {
		s.urgency = max(s.urgency, Soon)
	}
}

func (s *Session) nextRound() round {
	s.urgency = Now
	return s.reported + 1
}

// Progress is what to commit. Each one must be appended.
func (s *Session) Progress() *entry.Progress {
	return s.progress(func(l *lane) bool {
		return l.releasedIn == 0 && (l.dirty || l.mayRelease() || l.share.reports%allLanesEvery == allLanesEvery-1)
	}, nil)
}

// BeforeSubscribe is the Progress to append ahead of a subscribe, or nil. Apply takes a
// subscribe in mid-replay for a wish to carry on, so it must know of those that have ended.
func (s *Session) BeforeSubscribe() *entry.Progress {
	for pattern := range s.finished {
		if sub, _ := s.subs.Get(pattern); sub.Scan.RequestHash != 0 {
			// Like the last one, it may follow a Progress whose bindings are refused.
			return s.progress(func(*lane) bool { return true }, nil)
		}
	}
	return nil
}

// LastProgress is the Progress that a connection ends with, or nil if nobody needs
// one. A group gets back the QoS 2 messages that were never sent.
func (s *Session) LastProgress() *entry.Progress {
	if !s.conn.Persistent && !s.Shares() {
		return nil
	}
	// Released lanes too: if their release was refused, so are their bindings.
	return s.progress(func(*lane) bool { return true }, s.outbox.parcels)
}

// progress begins the next round.
func (s *Session) progress(wanted func(*lane) bool, unsent []parcel) *entry.Progress {
	s.reported++
	p := &entry.Progress{
		Cursor: s.outside(s.own.cursor), LastID: s.window.lastID, Scans: s.scanPoints(), Served: s.reportServed(),
		CutShort: s.cutShort, Rejoins: s.rejoins,
	}
	shares := s.shares
	if i := s.island; i != nil {
		p.Island, i.anchors, shares = &entry.Island{Base: i.Base, Rebases: i.anchors}, false, nil
	}
	points := map[*lane]*entry.LaneProgress{}
	for _, sh := range shares {
		group := entry.GroupProgress{Pattern: sh.pattern, Stalled: sh.stalled, Draining: sh.draining, Lanes: sh.points(wanted, s.reported)}
		if len(group.Lanes) == 0 && !sh.news {
			continue // apply reads and writes each group that is named
		}
		sh.draining, sh.news = false, false
		sh.reports++
		for i := range group.Lanes {
			points[sh.lanes[group.Lanes[i].Lane]] = &group.Lanes[i]
		}
		p.Groups = append(p.Groups, group)
	}
	if s.conn.Persistent && len(shares) == 0 && s.island == nil {
		p.Inflight = slices.Grow(p.Inflight, s.Inflight())
	}
	flights := s.window.sent
	if len(s.window.unsent) > 0 {
		flights = slices.Concat(flights, s.window.unsent)
	}
	for _, f := range flights {
		if f.version != 0 || s.island != nil && f.NeedsQuorum(s.island.Base) {
			continue
		}
		// A lane's QoS 1 message stays the group's. Its QoS 2 message becomes the session's.
		point, groups := points[f.lane], f.lane != nil && f.Awaits == entry.Puback
		if point != nil && groups {
			point.Pending = append(point.Pending, f.Position)
		}
		// Even a session that cannot be resumed keeps from retention what it may yet
		// give back to a lane, or has yet to send again.
		if groups || !s.conn.Persistent && f.lane == nil && len(s.window.unsent) == 0 {
			continue
		}
		if p.Inflight = append(p.Inflight, f.Inflight); point != nil {
			point.Bound = append(point.Bound, f.ID)
		}
	}
	for _, parcel := range unsent {
		if point := points[parcel.lane]; point != nil && parcel.QoS == 2 {
			point.Pending = append(point.Pending, parcel.Message.Position)
		}
	}
	for _, point := range points {
		slices.Sort(point.Pending)
	}
	s.own.reported, s.own.unreported = p.Cursor, false
	s.urgency, s.cutShort, s.rejoins, s.ledger.unbound = Never, false, false, 0
	return p
}

func (sh *share) points(wanted func(*lane) bool, now round) (points []entry.LaneProgress) {
	for number, l := range sh.lanes {
		if wanted(l) {
			if l.dirty = false; l.mayRelease() {
				l.releasedIn = now
			}
			points = append(points, entry.LaneProgress{
				Lane: number, Grant: l.Grant, Cursor: l.cursor(), Pending: slices.Clone(l.Pending), Released: l.releasedIn != 0,
			})
		}
	}
	slices.SortFunc(points, func(a, b entry.LaneProgress) int { return cmp.Compare(a.Lane, b.Lane) })
	return points
}

func (s *Session) scanPoints() (points []entry.ScanProgress) {
	patterns := slices.Collect(maps.Keys(s.finished))
	for _, sub := range s.scans {
		// A scan of retained values that has not begun is as apply has stored it, unless an island has moved it.
		if sub.Scan.Replays || sub.Scan.After != "" || s.island != nil || s.rejoined != 0 {
			patterns = append(patterns, sub.Pattern)
		}
	}
	slices.Sort(patterns)
	for _, pattern := range patterns {
		sub, _ := s.subs.Get(pattern)
		points = append(points, entry.ScanProgress{Pattern: pattern, Scan: sub.Scan})
	}
	s.finished = nil
	return points
}
