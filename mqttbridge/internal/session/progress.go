package session

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/small"
)

// progressNumber counts a connection's progress entries from 1. They are applied in that order.
type progressNumber uint64

// Urgency says when the next progress should be appended.
type Urgency uint8

// The urgencies, in rising order.
const (
	Never Urgency = iota // There is nothing to report, or the last progress is not yet applied.
	Soon                 // A crash would now repeat a delivery.
	Now                  // A packet, or another member of a group, waits for the progress.
)

// Urgency says when to call Progress. It lets only one progress be on its way at a time.
func (s *Session) Urgency() Urgency {
	if s.progressMade > s.progressApplied {
		return Never
	}
	return s.urgency
}

// noteChange notes that the next progress has something to report for lane l or, if l is nil, for the own stream.
func (s *Session) noteChange(l *lane) {
	if l != nil {
		l.dirty = true
	} else {
		s.unreported = true
	}
	if l != nil || s.conn.Persistent {
		s.urgency = max(s.urgency, Soon)
	}
}

// requestProgress asks for a progress at once, and returns the number that it will have.
func (s *Session) requestProgress() progressNumber {
	s.urgency = Now
	return s.progressMade + 1
}

// Progress makes the next progress entry, which the caller must append.
func (s *Session) Progress() *entry.Progress { return s.progress(false, nil) }

// BeforeSubscribe returns the progress to append ahead of a subscribe, or nil. Apply treats a subscribe during a replay
// as a request to continue it, so apply must first learn which replays have ended.
func (s *Session) BeforeSubscribe() *entry.Progress {
	if !s.hasFinishedReplay() {
		return nil
	}
	return s.progress(true, nil)
}

// LastProgress returns the progress that the connection ends with, or nil if none is needed. It gives the QoS 2
// messages that were never sent back to their groups.
func (s *Session) LastProgress() *entry.Progress {
	s.expand()
	if !s.conn.Persistent && !s.InGroup() {
		return nil
	}
	return s.progress(true, s.held.deliveries)
}

// progress makes the next progress. unsent are held deliveries to give back to their groups. allLanes includes even the
// released lanes. That is needed when an earlier progress may still be on its way: if apply refuses a lane's release in
// that one, it must refuse the lane's QoS 2 bindings in this one too.
func (s *Session) progress(allLanes bool, unsent []outgoing) *entry.Progress {
	s.expand()
	s.progressMade++
	p := &entry.Progress{
		Cursor: s.clusterPosition(s.own.cursor), LastID: s.window.lastID, Scans: s.scanProgress(), ServedAhead: s.reportServed(),
		ReplayTruncated: s.replayAborted, Rejoins: s.progressMade == s.rejoinProgress,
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
	s.reported, s.unreported = p.Cursor, false
	s.urgency, s.replayAborted, s.commit.unrecorded = Never, false, 0
	return p
}

// reportInflight adds the window to p and to the reports of its lanes. A lane's QoS 1 delivery stays pending in the
// lane. Its QoS 2 delivery is bound to the session instead, which apply accepts only under a current grant, so that the
// message never has two owners.
func (s *Session) reportInflight(p *entry.Progress, lanes map[*lane]*entry.LaneProgress) {
	if s.conn.Persistent && !s.InGroup() && s.island == nil {
		p.Inflight = slices.Grow(p.Inflight, s.Inflight())
	}
	all := s.window.sent
	if len(s.window.toResend) > 0 {
		all = slices.Concat(all, s.window.toResend)
	}
	for _, f := range all {
		switch report := lanes[f.lane]; {
		case f.islandVersion != 0 || s.island != nil && f.NeedsQuorum(s.island.Base):
			// reportServed lists an island's own deliveries, and an island must leave QoS 2 as the cluster has it.
		case f.lane != nil && f.Awaits == entry.Puback:
			if report != nil {
				report.Pending = append(report.Pending, f.Position)
			}
		case s.conn.Persistent || f.lane != nil || len(s.window.toResend) > 0:
			// Even a session that cannot be resumed lists what it may give back or must resend, so that retention keeps it.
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

// allLanesEvery is how often a group's report includes its idle lanes. Their cursors only spare the next holder from
// reading messages that do not match.
const allLanesEvery = 16

// laneProgress reports the lanes that have changed, and releases those that may be released.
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
	var patterns []string
	for pattern := range s.finishedScans.All() {
		patterns = append(patterns, pattern)
	}
	for _, sub := range s.scans {
		// A scan of retained values that has not begun needs no report, unless an island has moved it.
		if sub.Scan.Replays || sub.Scan.After != "" || s.island != nil || s.rejoinProgress != 0 {
			patterns = append(patterns, sub.Pattern)
		}
	}
	slices.Sort(patterns)
	for _, pattern := range patterns {
		sub, _ := s.subs.Get(pattern)
		scans = append(scans, entry.ScanProgress{Pattern: pattern, Scan: sub.Scan.entry()})
	}
	s.finishedScans, s.mayHaveFinishedReplay = small.Map[string, struct{}]{}, false
	return scans
}

// HasUnreportedProgress reports whether a session that cannot be resumed has got further than its last progress says,
// and has none on its way. Urgency ignores that, since only retention needs to know.
func (s *Session) HasUnreportedProgress() bool {
	return !s.conn.Persistent && s.unreported && s.progressMade == s.progressApplied
}

// ReportedPosition is a position above which the cluster may believe that the session still needs the log.
func (s *Session) ReportedPosition() ident.Position {
	if s.hasFinishedReplay() || s.Replaying() {
		return 0
	}
	return max(s.reported, s.conn.Since)
}
