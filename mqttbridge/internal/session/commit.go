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

type ledger struct {
	// unread has the sizes of the deliveries that await their PUBACK.
	unread      map[ident.PacketID]int
	unreadBytes int
	// unbound counts the deliveries that no Progress has yet.
	unbound int
	// unconfirmed are the commits, each with the round that it needs.
	unconfirmed []release
	reports     []Report
}

func (s *Session) commits() bool { return s.conn.Commits != nil }

// Reports takes what the client is to be told, in order and ahead of any later delivery.
func (s *Session) Reports() []Report {
	reports := s.ledger.reports
	s.ledger.reports = nil
	return reports
}

// enter labels the delivery that has just been put at the end of the window.
func (s *Session) enter(d *Delivery) {
	f := &s.window.sent[len(s.window.sent)-1]
	d.Serial = f.serial
	if f.lane != nil {
		d.Lane = &f.lane.Number
	}
	if s.ledger.unread == nil {
		s.ledger.unread = map[ident.PacketID]int{}
	}
	s.ledger.read(d.ID)
	s.ledger.unread[d.ID] = d.Message.Size()
	s.ledger.unreadBytes += d.Message.Size()
}

func (l *ledger) read(id ident.PacketID) {
	l.unreadBytes -= l.unread[id]
	delete(l.unread, id)
}

// bindingRound lets a trickle gather behind a long list in flight, which each Progress repeats.
func (s *Session) bindingRound() round {
	const shortList, ratio = 64, 8
	s.ledger.unbound++
	if len(s.window.sent) <= shortList+ratio*s.ledger.unbound {
		return s.nextRound()
	}
	s.urgency = max(s.urgency, Soon)
	return s.reported + 1
}

// receipt does not revive a stalled member, whose library throws away what it has lost.
func (s *Session) receipt(ack Ack) AckResult {
	if _, unread := s.ledger.unread[ack.ID]; !unread {
		return UnknownID
	}
	if ack.Kind != Puback {
		return WrongType
	}
	s.ledger.read(ack.ID)
	for _, sh := range s.shares {
		if !sh.stalled {
			s.alive(sh)
		}
	}
	return Accepted
}

// Commit completes the messages that a request names, and releases its lanes. What is not
// owed, or is said under an old grant, is ignored. A Report confirms id once that is recorded.
func (s *Session) Commit(id ident.PacketID, r extension.Request) {
	namesMessages := len(r.Deliveries)+len(r.Positions) > 0
	if namesMessages {
		s.drop(func(f flight) bool { return r.Deliveries.Contains(f.serial) || r.Positions.Contains(f.Position) })
	}
	for _, sh := range s.shares {
		if len(r.Positions) > 0 {
			s.commitPending(sh, r.Positions)
		}
		if namesMessages || len(r.Release) == 0 {
			s.alive(sh)
		}
	}
	if sh := s.byPattern[r.Group]; sh != nil {
		for _, released := range r.Release {
			if l := sh.lanes[released.Lane]; l != nil && l.Grant == released.Grant && l.stopping() {
				l.yielded = true
			}
		}
	}
	s.ledger.unconfirmed = append(s.ledger.unconfirmed, release{id: id, needs: s.nextRound()})
}

func (s *Session) commitPending(sh *share, positions extension.Ranges[ident.Position]) {
	for _, l := range sh.lanes {
		if slices.ContainsFunc(l.Pending, positions.Contains) {
			l.Pending = slices.DeleteFunc(slices.Clone(l.Pending), positions.Contains)
			s.changed(l)
		}
	}
	sh.redo, sh.again = slices.DeleteFunc(sh.redo, positions.Contains), nil
}

// drop takes deliveries out of the window, sent or not, in one pass.
func (s *Session) drop(unwanted func(flight) bool) {
	unsent := len(s.window.unsent)
	for _, list := range [...]*[]flight{&s.window.sent, &s.window.unsent} {
		*list = slices.DeleteFunc(*list, func(f flight) bool {
			if !unwanted(f) {
				return false
			}
			s.window.inUse.remove(f.ID)
			s.completed(f)
			return true
		})
	}
	if len(s.window.unsent) < unsent { // or each commit after a resume would cost a page of the store
		s.again = nil
	}
	for _, id := range s.outbox.recall(func(p parcel) bool { return !s.window.inUse.has(p.ID) }) {
		s.ledger.read(id)
	}
}

// confirm follows a round's recording. Lanes that it released go only after its
// confirmations, and before those of any later round.
func (s *Session) confirm() {
	for l := &s.ledger; len(l.unconfirmed) > 0 && l.unconfirmed[0].needs <= s.recorded; {
		l.reports = append(l.reports, Report{Confirms: pop(&l.unconfirmed).id})
	}
	for _, sh := range s.shares {
		for _, l := range sh.lanes {
			if l.releasedIn == s.recorded {
				s.notify(sh)
				break
			}
		}
	}
}

// notify tells the client of its lanes, and forgets the deliveries of those that are gone.
func (s *Session) notify(sh *share) {
	holds := func(l *lane) bool { return sh.lanes[l.Number] == l && (l.releasedIn == 0 || l.releasedIn > s.recorded) }
	s.drop(func(f flight) bool { return f.lane != nil && f.lane.share == sh && !holds(f.lane) })
	grants := []extension.Grant{}
	for _, l := range sh.lanes {
		if holds(l) {
			grants = append(grants, extension.Grant{Lane: l.Number, Grant: l.Grant, Stop: l.stopping()})
		}
	}
	slices.SortFunc(grants, func(a, b extension.Grant) int { return cmp.Compare(a.Lane, b.Lane) })
	if !slices.Equal(grants, sh.told) {
		sh.told = grants
		s.ledger.reports = append(s.ledger.reports, Report{Notice: &extension.Notice{Group: sh.pattern, Grants: grants}})
	}
}
