package session

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// progressNumber counts a connection's Progress entries: 1, 2, 3…
type progressNumber uint64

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

// Urgency allows one Progress at a time.
func (s *Session) Urgency() Urgency {
	if s.progressMade > s.progressApplied {
		return Never
	}
	return s.urgency
}

// noteChange notes progress in a lane or, for nil, in the session's own stream.
func (s *Session) noteChange(l *lane) {
	if l != nil {
		l.dirty = true
	} else {
		s.own.unreported = true
	}
	if l != nil || s.conn.Persistent {
		s.urgency = max(s.urgency, Soon)
	}
}

func (s *Session) requestProgress() progressNumber {
	s.urgency = Now
	return s.progressMade + 1
}

// Progress is what to commit. Each one must be appended.
func (s *Session) Progress() *entry.Progress { return s.progress(false, nil) }

// BeforeSubscribe is the Progress to append ahead of a subscribe, or nil. Apply takes a
// subscribe in mid-replay for a wish to carry on, so it must know of those that have ended.
func (s *Session) BeforeSubscribe() *entry.Progress {
	if !s.hasFinishedReplay() {
		return nil
	}
	return s.progress(true, nil)
}

// LastProgress is the Progress that a connection ends with, or nil if nobody needs
// one. A group gets back the QoS 2 messages that were never sent.
func (s *Session) LastProgress() *entry.Progress {
	if !s.conn.Persistent && !s.Shares() {
		return nil
	}
	// Released lanes too: if their release was refused, so are their bindings.
	return s.progress(true, s.held.deliveries)
}

// progress begins the next round.
func (s *Session) progress(allLanes bool, unsent []outgoing) *entry.Progress {
	s.progressMade++
	p := &entry.Progress{
		Cursor: s.clusterPosition(s.own.cursor), LastID: s.window.lastID, Scans: s.scanProgress(), Served: s.reportServed(),
		CutShort: s.replayAborted, Rejoins: s.mustRejoin,
	}
	lanes := map[*lane]*entry.LaneProgress{}
	if i := s.island; i != nil {
		p.Island, i.mustRebase = &entry.Island{Base: i.Base, Rebases: i.mustRebase}, false
	} else {
		s.reportGroups(p, allLanes, lanes)
	}
	s.reportInflight(p, lanes)
	for _, d := range unsent {
		if report := lanes[d.lane]; report != nil && d.QoS == 2 {
			report.Pending = append(report.Pending, d.Message.Position)
		}
	}
	for _, report := range lanes {
		slices.Sort(report.Pending)
	}
	s.own.reported, s.own.unreported = p.Cursor, false
	s.urgency, s.replayAborted, s.mustRejoin, s.commit.unrecorded = Never, false, false, 0
	return p
}

func (s *Session) reportInflight(p *entry.Progress, lanes map[*lane]*entry.LaneProgress) {
	if s.conn.Persistent && !s.Shares() && s.island == nil {
		p.Inflight = slices.Grow(p.Inflight, s.Inflight())
	}
	all := s.window.sent
	if len(s.window.toResend) > 0 {
		all = slices.Concat(all, s.window.toResend)
	}
	for _, f := range all {
		switch report := lanes[f.lane]; {
		case f.islandVersion != 0 || s.island != nil && f.NeedsQuorum(s.island.Base):
		case f.lane != nil && f.Awaits == entry.Puback:
			if report != nil {
				report.Pending = append(report.Pending, f.Position)
			}
		case s.conn.Persistent || f.lane != nil || len(s.window.toResend) > 0:
			p.Inflight = append(p.Inflight, f.Inflight)
			if report != nil {
				report.Bound = append(report.Bound, f.ID)
			}
		}
	}
}

func (s *Session) reportGroups(p *entry.Progress, allLanes bool, lanes map[*lane]*entry.LaneProgress) {
	for _, g := range s.groups {
		reports := g.laneProgress(allLanes, s.progressMade)
		if len(reports) == 0 && !g.mustReport {
			continue // Apply reads and writes each group that is named.
		}
		p.Groups = append(p.Groups, entry.GroupProgress{Pattern: g.pattern, Stalled: g.stalled, Draining: g.draining, Lanes: reports})
		g.draining, g.mustReport = false, false
		g.reportCount++
		for i := range reports {
			lanes[g.lanes[reports[i].Lane]] = &reports[i]
		}
	}
}

// allLanesEvery is how often a group's point has the idle lanes too. Their cursors only
// spare the next holder from reading what does not match.
const allLanesEvery = 16

func (g *group) laneProgress(allLanes bool, current progressNumber) (reports []entry.LaneProgress) {
	idleToo := g.reportCount%allLanesEvery == allLanesEvery-1
	for number, l := range g.lanes {
		if allLanes || l.releasedIn == 0 && (l.dirty || l.mayRelease() || idleToo) {
			l.dirty = false
			if l.mayRelease() {
				l.releasedIn = current
			}
			reports = append(reports, entry.LaneProgress{
				Lane: number, Grant: l.Grant, Cursor: l.cursor(), Pending: slices.Clone(l.Pending), Released: l.releasedIn != 0,
			})
		}
	}
	slices.SortFunc(reports, func(a, b entry.LaneProgress) int { return cmp.Compare(a.Lane, b.Lane) })
	return reports
}

func (s *Session) scanProgress() (scans []entry.ScanProgress) {
	patterns := slices.Collect(maps.Keys(s.finishedScans))
	for _, sub := range s.scans {
		// A scan of retained values that has not begun is as apply has stored it, unless an island has moved it.
		if sub.Scan.Replays || sub.Scan.After != "" || s.island != nil || s.rejoinProgress != 0 {
			patterns = append(patterns, sub.Pattern)
		}
	}
	slices.Sort(patterns)
	for _, pattern := range patterns {
		sub, _ := s.subs.Get(pattern)
		scans = append(scans, entry.ScanProgress{Pattern: pattern, Scan: sub.Scan})
	}
	s.finishedScans = nil
	return scans
}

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
