package session

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// CommitOptions are the options of a client that completes its deliveries with commit requests, and whose PUBACK only
// lets more be sent.
//
// Each delivery waits for a progress, as at QoS 2. That costs a round trip, but whatever the client has seen is then
// committed, in the window, or pending in a lane. So after a reconnect it can commit by position at once.
type CommitOptions struct {
	// Bytes bounds the deliveries that await their PUBACK. The last may go over.
	Bytes int
	// Timeout is how many seconds a group's member may neither read nor commit before it counts as stalled.
	Timeout int
}

// Report is either the confirmation of a commit request or a notice of grants. A confirmation covers only the lanes
// that the notices before it have left to the client.
type Report struct {
	Confirms ident.PacketID
	Notice   *extension.GrantNotice
}

type commitState struct {
	// unacked has the size of each delivery that awaits its PUBACK.
	unacked      map[ident.PacketID]int
	unackedBytes int
	// unrecorded counts the deliveries that were begun since the last progress.
	unrecorded int
	// narrowedBy is how far the connection's Window is below what the client allows.
	narrowedBy  int
	unconfirmed []heldAck
	reports     []Report
}

func (s *Session) commits() bool { return s.conn.Commits != nil }

// trackUnacked labels d, the window's newest delivery, and starts the wait for its PUBACK.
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

// requestCommitProgress is requestProgress for a new delivery.
func (s *Session) requestCommitProgress() progressNumber {
	s.commit.unrecorded++
	s.urgency = max(s.urgency, Soon)
	s.hurryDeliveries()
	return s.progressMade + 1
}

// hurryDeliveries asks for the progress that new deliveries wait for, unless they had better gather. Each progress
// repeats the whole window, so a few do not get one behind a long window. Nor do they while the client has half a window
// left to read, since its next commit would have to wait for that progress, and will bring one anyway.
func (s *Session) hurryDeliveries() {
	const shortList, ratio = 64, 8
	c := &s.commit
	if c.unrecorded > 0 && len(s.window.sent) <= shortList+ratio*c.unrecorded && len(c.unacked)-c.unrecorded <= s.conn.Window/2 {
		s.requestProgress()
	}
}

// narrowWindow follows a commit of so many deliveries. All that is sent ahead is listed in each progress, so a client
// that commits a few at a time is sent only a few commits' worth. Each PUBACK widens the window again by one.
func (s *Session) narrowWindow(committed int) {
	const leastWindow, commitsAhead = 16, 3
	if by := s.conn.Window - max(leastWindow, commitsAhead*committed, s.conn.Window/2); by > 0 && committed > 0 {
		s.conn.Window -= by
		s.commit.narrowedBy += by
	}
}

// acknowledgeReceipt takes the PUBACK of a client that commits. That does not end a stall, because the client's library
// acknowledges and discards the messages of lanes that it has lost.
func (s *Session) acknowledgeReceipt(ack Ack) AckResult {
	if _, awaited := s.commit.unacked[ack.ID]; !awaited {
		return UnknownID
	}
	if ack.Kind != Puback {
		return WrongType
	}
	s.commit.forget(ack.ID)
	if s.commit.narrowedBy > 0 {
		s.commit.narrowedBy--
		s.conn.Window++
	}
	s.hurryDeliveries()
	for _, g := range s.groups {
		if !g.stalled {
			s.markWorking(g)
		}
	}
	return Accepted
}

func (c *commitState) forget(id ident.PacketID) {
	c.unackedBytes -= c.unacked[id]
	delete(c.unacked, id)
}

// Commit completes the deliveries and releases the lanes that a request names. It ignores messages that are not owed,
// and old grants. A Report confirms id once the next progress is applied.
func (s *Session) Commit(id ident.PacketID, r extension.CommitRequest) {
	namesMessages := len(r.Deliveries)+len(r.Positions) > 0
	if namesMessages {
		before := s.Inflight()
		s.completeMatching(func(f inflight) bool { return r.Deliveries.Contains(f.serial) || r.Positions.Contains(f.Position) })
		s.narrowWindow(before - s.Inflight())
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

// commitPending removes committed positions from those that are yet to be sent.
func (s *Session) commitPending(g *group, positions extension.Ranges[ident.Position]) {
	for _, l := range g.lanes {
		if slices.ContainsFunc(l.Pending, positions.Contains) {
			l.Pending = slices.DeleteFunc(slices.Clone(l.Pending), positions.Contains)
			s.noteChange(l)
		}
	}
	g.pending, g.pendingMessages = slices.DeleteFunc(g.pending, positions.Contains), nil
}

// completeMatching completes the deliveries that match, whether or not they were sent.
func (s *Session) completeMatching(matches func(inflight) bool) {
	toResend := len(s.window.toResend)
	for _, list := range [...]*[]inflight{&s.window.sent, &s.window.toResend} {
		*list = slices.DeleteFunc(*list, func(f inflight) bool {
			if !matches(f) {
				return false
			}
			s.window.inUse.remove(f.ID)
			s.afterCompletion(f)
			return true
		})
	}
	if len(s.window.toResend) < toResend { // To drop them always would make each commit after a resume cost a read.
		s.resendMessages = nil
	}
	for _, id := range s.held.remove(func(out outgoing) bool { return !s.window.inUse.has(out.ID) }) {
		s.commit.forget(id)
	}
}

// confirmCommits confirms the requests that the progress just applied has covered. The notice of the lanes that it
// released follows them, and so comes before the confirmations of the next progress.
func (s *Session) confirmCommits() {
	for c := &s.commit; len(c.unconfirmed) > 0 && c.unconfirmed[0].waitsFor <= s.progressApplied; {
		c.reports = append(c.reports, Report{Confirms: pop(&c.unconfirmed).id})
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

// notifyGrants tells the client which lanes it holds, if they have changed, and forgets the deliveries of the others.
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
		s.commit.reports = append(s.commit.reports, Report{Notice: &extension.GrantNotice{Group: g.pattern, Grants: grants}})
	}
}

// Reports must follow each event for a client that commits. Its results are to be sent ahead of any later delivery.
func (s *Session) Reports() []Report {
	reports := s.commit.reports
	s.commit.reports = nil
	return reports
}
