package session

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Commits are the terms of a client that completes its deliveries by committing them. Its
// PUBACK only makes room for more.
//
// Each of its deliveries is recorded as in flight before it is sent. So whatever it has seen
// on any connection is either committed, in the window, or pending in a lane, and a commit
// by position never has to wait for the stream.
type Commits struct {
	// Bytes bounds the deliveries that await their PUBACK. The last may go over.
	Bytes int
	// Timeout is how many seconds a member may neither read nor commit.
	Timeout int
}

// Report is the confirmation of a commit, or a notice. A confirmation speaks for the lanes
// that the notices before it have left to the client.
type Report struct {
	Confirms ident.PacketID
	Notice   *extension.Notice
}

type commitState struct {
	// unacked has the sizes of the deliveries that await their PUBACK.
	unacked      map[ident.PacketID]int
	unackedBytes int
	// unrecorded counts the deliveries that no Progress has yet.
	unrecorded int
	// unconfirmed are the commits, each with the round that it needs.
	unconfirmed []heldAck
	reports     []Report
}

func (s *Session) commits() bool { return s.conn.Commits != nil }

// trackUnacked labels the delivery that has just been put at the end of the window.
func (s *Session) trackUnacked(d *Delivery) {
	f := &s.window.sent[len(s.window.sent)-1]
	d.Serial = f.serial
	if f.lane != nil {
		d.Lane = &f.lane.Number
	}
	if s.commit.unacked == nil {
		s.commit.unacked = map[ident.PacketID]int{}
	}
	s.commit.forget(d.ID)
	s.commit.unacked[d.ID] = d.Message.Size()
	s.commit.unackedBytes += d.Message.Size()
}

// requestCommitProgress lets a trickle gather behind a long list in flight, which each Progress repeats.
func (s *Session) requestCommitProgress() progressNumber {
	const shortList, ratio = 64, 8
	s.commit.unrecorded++
	if len(s.window.sent) <= shortList+ratio*s.commit.unrecorded {
		return s.requestProgress()
	}
	s.urgency = max(s.urgency, Soon)
	return s.progressMade + 1
}

// acknowledgeReceipt does not revive a stalled member, whose library throws away what it has lost.
func (s *Session) acknowledgeReceipt(ack Ack) AckResult {
	if _, unread := s.commit.unacked[ack.ID]; !unread {
		return UnknownID
	}
	if ack.Kind != Puback {
		return WrongType
	}
	s.commit.forget(ack.ID)
	for _, g := range s.groups {
		if !g.stalled {
			s.markWorking(g)
		}
	}
	return Accepted
}

func (l *commitState) forget(id ident.PacketID) {
	l.unackedBytes -= l.unacked[id]
	delete(l.unacked, id)
}

// Commit completes the messages that a request names, and releases its lanes. What is not
// owed, or is said under an old grant, is ignored. A Report confirms id once that is recorded.
func (s *Session) Commit(id ident.PacketID, r extension.Request) {
	namesMessages := len(r.Deliveries)+len(r.Positions) > 0
	if namesMessages {
		s.completeMatching(func(f inflight) bool { return r.Deliveries.Contains(f.serial) || r.Positions.Contains(f.Position) })
	}
	for _, g := range s.groups {
		if len(r.Positions) > 0 {
			s.commitPending(g, r.Positions)
		}
		if namesMessages || len(r.Release) == 0 {
			s.markWorking(g)
		}
	}
	if g := s.groupByPattern[r.Group]; g != nil {
		for _, released := range r.Release {
			if l := g.lanes[released.Lane]; l != nil && l.Grant == released.Grant && l.stopping() {
				l.releasedByClient = true
			}
		}
	}
	s.commit.unconfirmed = append(s.commit.unconfirmed, heldAck{id: id, waitsFor: s.requestProgress()})
}

func (s *Session) commitPending(g *group, positions extension.Ranges[ident.Position]) {
	for _, l := range g.lanes {
		if slices.ContainsFunc(l.Pending, positions.Contains) {
			l.Pending = slices.DeleteFunc(slices.Clone(l.Pending), positions.Contains)
			s.noteChange(l)
		}
	}
	g.pending, g.pendingMessages = slices.DeleteFunc(g.pending, positions.Contains), nil
}

// completeMatching takes deliveries out of the window, sent or not, in one pass.
func (s *Session) completeMatching(unwanted func(inflight) bool) {
	unsent := len(s.window.toResend)
	for _, list := range [...]*[]inflight{&s.window.sent, &s.window.toResend} {
		*list = slices.DeleteFunc(*list, func(f inflight) bool {
			if !unwanted(f) {
				return false
			}
			s.window.inUse.remove(f.ID)
			s.afterCompletion(f)
			return true
		})
	}
	if len(s.window.toResend) < unsent { // or each commit after a resume would cost a page of the store
		s.resendMessages = nil
	}
	for _, id := range s.held.remove(func(p outgoing) bool { return !s.window.inUse.has(p.ID) }) {
		s.commit.forget(id)
	}
}

// confirmCommits follows a round's recording. Lanes that it released go only after its
// confirmations, and before those of any later round.
func (s *Session) confirmCommits() {
	for l := &s.commit; len(l.unconfirmed) > 0 && l.unconfirmed[0].waitsFor <= s.progressApplied; {
		l.reports = append(l.reports, Report{Confirms: pop(&l.unconfirmed).id})
	}
	for _, g := range s.groups {
		for _, l := range g.lanes {
			if l.releasedIn == s.progressApplied {
				s.notifyGrants(g)
				break
			}
		}
	}
}

// notifyGrants tells the client of its lanes, and forgets the deliveries of those that are gone.
func (s *Session) notifyGrants(g *group) {
	holds := func(l *lane) bool {
		return g.lanes[l.Number] == l && (l.releasedIn == 0 || l.releasedIn > s.progressApplied)
	}
	s.completeMatching(func(f inflight) bool { return f.lane != nil && f.lane.group == g && !holds(f.lane) })
	grants := []extension.Grant{}
	for _, l := range g.lanes {
		if holds(l) {
			grants = append(grants, extension.Grant{Lane: l.Number, Grant: l.Grant, Stop: l.stopping()})
		}
	}
	slices.SortFunc(grants, func(a, b extension.Grant) int { return cmp.Compare(a.Lane, b.Lane) })
	if !slices.Equal(grants, g.notified) {
		g.notified = grants
		s.commit.reports = append(s.commit.reports, Report{Notice: &extension.Notice{Group: g.pattern, Grants: grants}})
	}
}

// Reports takes what the client is to be told, in order and ahead of any later delivery.
func (s *Session) Reports() []Report {
	reports := s.commit.reports
	s.commit.reports = nil
	return reports
}
