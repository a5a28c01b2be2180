package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/replay"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/token"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// island is a session's state while it is fed from a fork. What it says to the outside, in
// a Progress or a token, then has versions in place of the positions above the base.
type island struct {
	state.Island
	// committed is the last round that a quorum has recorded.
	committed round
	// held is the first message that was left for after the heal, or zero.
	held ident.Position
	// subscribes are those that the own stream has not reached. Once it has, all that the
	// node wrote before them counts as served, or they would get that at the heal.
	subscribes []token.Key
	// anchors means that the next Progress must do so, and anchored is the round of the
	// last that a SUBACK waits for.
	anchors  bool
	anchored round
}

// BeforeCut is the Progress to append ahead of Cut, or nil. It is the last word on QoS 2
// and on shared groups until the heal.
func (s *Session) BeforeCut() *entry.Progress {
	if s.urgency == Never && !slices.ContainsFunc(s.shares, func(sh *share) bool { return len(sh.lanes) > 0 }) {
		return nil
	}
	s.reported++
	return s.progress(func(*lane) bool { return true }, nil)
}

// Cut goes on with what needs no quorum. A QoS 2 delivery that has begun stays as the
// cluster has it.
func (s *Session) Cut(terms state.Island) {
	for _, sh := range slices.Clone(s.shares) {
		s.grant(state.Granted{Pattern: sh.pattern}, terms.Base)
	}
	for _, id := range s.outbox.recall(func(p parcel) bool { return p.needs > s.recorded }) {
		s.complete(id)
	}
	// Their ids stay in use, since the client may hold them.
	s.window.unsent = slices.DeleteFunc(s.window.unsent, func(f flight) bool { return f.Awaits != entry.Puback })
	s.island, s.again, s.rejoins = &island{Island: terms, committed: s.recorded}, nil, false
	if s.Shares() || s.conn.Persistent && s.hasNewSubscriptions() {
		s.island.anchors, s.urgency = true, Now
	}
}

func (s *Session) hasNewSubscriptions() bool {
	return slices.ContainsFunc(s.subs.Filters(), func(pattern string) bool {
		sub, _ := s.subs.Get(pattern)
		return sub.Start > s.island.Base
	})
}

func (s *Session) subscribedOnIsland(at ident.Position, version ident.Version) {
	i := s.island
	i.subscribes = append(i.subscribes, token.Key{Stamp: ident.Stamp{Version: version}, Position: at})
	if s.conn.Persistent && s.hasNewSubscriptions() {
		i.anchors, i.anchored = true, s.nextRound()
	} else if s.Shares() {
		i.anchors, s.urgency = true, Now
	}
	s.passSubscribes()
}

// Unanchored reports whether a SUBACK must wait. If the node died now, the subscription
// would start only where the cluster applies it.
func (s *Session) Unanchored() bool { return s.island != nil && s.recorded < s.island.anchored }

func (s *Session) passSubscribes() {
	for i := s.island; i != nil && len(i.subscribes) > 0 && i.subscribes[0].Position <= s.own.cursor; {
		s.serve(pop(&i.subscribes).Stamp.Version)
	}
}

// serve notes that the own stream has dealt with the island's messages up to version.
func (s *Session) serve(version ident.Version) {
	if s.served.Site != s.island.Site {
		s.served.Served, s.early = token.Served{Site: s.island.Site}, nil
	}
	s.served.Through = max(s.served.Through, version)
	s.changed(nil)
}

// isEarly reports whether the message at p has no position in the cluster yet.
func (s *Session) isEarly(p ident.Position) bool { return s.island != nil && p > s.island.Base }

// awaitsQuorum reports whether d cannot be sent before the heal.
func (s *Session) awaitsQuorum(d codec.Delivery) bool {
	return s.island != nil && d.QoS == 2 && s.conn.Persistent
}

// committed is the last round that QoS 2 may count on.
func (s *Session) committed() round {
	if s.island != nil {
		return s.island.committed
	}
	return s.recorded
}

// outside is the position in the cluster's log that stands for p.
func (s *Session) outside(p ident.Position) ident.Position {
	switch i := s.island; {
	case i == nil:
		return p
	case i.held != 0:
		return min(p, i.held-1)
	default:
		return min(p, i.Base)
	}
}

// BeforeRejoin is the Progress to append ahead of Rejoin, or nil.
func (s *Session) BeforeRejoin() *entry.Progress {
	if !s.island.anchors {
		return nil
	}
	return s.Progress()
}

// Rejoin goes back to the cluster's log, which ends at at. stored is the session there. It
// changes nothing and reports false if that has deliveries which the island has set aside:
// the connection must then end, and a resume sends them.
func (s *Session) Rejoin(at ident.Position, stored state.Session) bool {
	base := s.island.Base
	if slices.ContainsFunc(stored.Inflight, func(f entry.Inflight) bool { return f.NeedsQuorum(base) }) {
		return false
	}
	s.settleServed()
	s.own = stream{cursor: s.outside(s.own.cursor)}
	if stored.Reported {
		s.own.cursor = max(s.own.cursor, stored.Cursor)
	}
	if len(s.scans) > 0 && s.scans[0].Scan.At > base {
		s.retained, s.replayed = nil, nil
	}
	for _, pattern := range s.subs.Filters() {
		sub, _ := s.subs.Get(pattern)
		switch sub.Start = min(sub.Start, base); {
		case sub.Scan.At <= base:
		case sub.Scan.Replays && sub.Scan.Pending:
			round := sub.Scan.Round
			sub.Scan = replay.Values(state.Head{Position: at})
			sub.Scan.Round = round
		default:
			sub.Scan.At = at
		}
	}
	s.adrift = map[ident.Version]bool{}
	for _, f := range s.window.sent {
		if f.version != 0 {
			s.adrift[f.version] = true
		}
	}
	s.conn.Since, s.served.Until, s.island = min(s.conn.Since, base), at, nil
	if s.conn.Persistent || s.Shares() {
		s.rejoins, s.rejoined = true, s.nextRound()
	}
	return true
}
