package session

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
)

// island is a session's state while it is fed from a fork. What it says to the outside, in
// a Progress or a token, then has versions in place of the positions above the base.
type island struct {
	state.Island
	// committed is the last round that a quorum has recorded.
	committed round
	// aside are the QoS 2 deliveries that were in flight at the cut. The cluster has them as
	// they were then, so their ids stay in use.
	aside []entry.Inflight
	// held is the first message that was left for after the heal, or zero.
	held ident.Position
	// subscribes are those that the own stream has not reached. Once it has, all that the
	// node wrote before them counts as served, or they would get that at the heal.
	subscribes []subscribe
	// anchors means that the next Progress must do so, and anchored is the round of the
	// last that a SUBACK waits for.
	anchors  bool
	anchored round
}

type islandState struct {
	island   *island
	served   entry.Served
	early    map[ident.Version]entry.Inflight
	adrift   map[ident.Version]bool
	rejoins  bool
	rejoined round
}

type subscribe struct {
	at      ident.Position
	version ident.Version
}

// BeforeIsland is the Progress to append ahead of Cut, or nil. It is the last word on QoS 2
// and on shared groups until the heal. A group gets back the QoS 2 messages that Cut recalls.
func (s *Session) BeforeIsland() *entry.Progress {
	if s.urgency == Never && !slices.ContainsFunc(s.shares, func(sh *share) bool { return len(sh.lanes) > 0 }) {
		return nil
	}
	bound := func(p parcel) bool { return !s.isUnbound(p) }
	return s.progress(true, slices.DeleteFunc(slices.Clone(s.outbox.parcels), bound))
}

func (s *Session) isUnbound(p parcel) bool { return p.needs > s.recorded }

// StartIsland goes on with what needs no quorum. A persistent session's QoS 2 delivery that has
// begun stays as the cluster has it.
func (s *Session) StartIsland(terms state.Island) {
	i := &island{Island: terms, committed: s.recorded, anchors: s.Shares()}
	for _, sh := range slices.Clone(s.shares) {
		s.grant(state.Granted{Pattern: sh.pattern}, terms.Base)
	}
	s.island = i
	if s.conn.Persistent {
		s.setAside()
		for _, pattern := range s.subs.Filters() {
			sub, _ := s.subs.Get(pattern)
			i.anchors = i.anchors || s.needsAnchor(*sub)
		}
	}
	if i.anchors {
		s.urgency = Now
	}
}

func (s *Session) setAside() {
	isQoS2 := func(f flight) bool { return f.Awaits != entry.Puback }
	for _, f := range slices.Concat(s.window.sent, s.window.unsent) {
		if isQoS2(f) {
			s.island.aside = append(s.island.aside, f.Inflight)
		}
	}
	for _, id := range s.outbox.recall(s.isUnbound) {
		s.complete(id)
	}
	s.window.unsent, s.again = slices.DeleteFunc(s.window.unsent, isQoS2), nil
}

func (s *Session) isAside(id ident.PacketID) bool {
	return s.island != nil && slices.ContainsFunc(s.island.aside, func(f entry.Inflight) bool { return f.ID == id })
}

// WindowAwaitsQuorum reports whether the window is full of QoS 2 deliveries whose PUBREL must wait for
// the heal. The connection must then end: the next one has a window without them.
func (s *Session) WindowAwaitsQuorum() bool {
	releases := s.outbox.releases
	return s.island != nil && len(releases) >= s.conn.Window && releases[0].needs > s.island.committed
}

// needsAnchor reports whether the fork may have made sub. It starts at the base if the
// island had logged nothing by then, and yet the cluster starts it later.
func (s *Session) needsAnchor(sub state.Subscription) bool { return sub.Start >= s.island.Base }

func (s *Session) subscribedOnIsland(at ident.Position, change state.Subscribed) {
	i := s.island
	i.subscribes = append(i.subscribes, subscribe{at, change.Version})
	if s.conn.Persistent && slices.ContainsFunc(change.Subscriptions, s.needsAnchor) {
		i.anchors, i.anchored = true, s.nextRound()
	} else if s.Shares() {
		i.anchors, s.urgency = true, Now
	}
	s.passSubscribes()
}

// AwaitsRebase reports whether a SUBACK must wait. If the node died now, the subscription
// would start only where the cluster applies it.
func (s *Session) AwaitsRebase() bool { return s.island != nil && s.recorded < s.island.anchored }

func (s *Session) passSubscribes() {
	for i := s.island; i != nil && len(i.subscribes) > 0 && i.subscribes[0].at <= s.own.cursor; {
		s.serve(pop(&i.subscribes).version)
	}
}

func (s *Session) adaptToIsland(d *Delivery, f *flight) {
	d.Meta = s.outsideMeta(d.Meta)
	f.Meta = d.Meta
	if s.awaitsQuorum(*d) { // It is part of a scan, which would otherwise hold up the own stream until the heal.
		d.QoS = 1
	}
	if s.isEarly(f.Position) {
		f.version = d.Message.Stamp.Version
	}
}

// isEarly reports whether the message at p has no position in the cluster yet.
func (s *Session) isEarly(p ident.Position) bool { return s.island != nil && p > s.island.Base }

// isIslands reports whether the session is on an island, and counts m by its version there.
// That goes for an earlier island's wills too, or a later version would cover them unsent.
func (s *Session) isIslands(m *state.Message) bool {
	return s.isEarly(m.Position) || s.island != nil && m.QoS == 2 && !m.AwaitsQuorum && s.conn.Sites(m.Stamp.Origin) == s.island.Site
}

// awaitsQuorum reports whether d cannot be sent before the heal.
func (s *Session) awaitsQuorum(d Delivery) bool {
	return s.island != nil && d.QoS == 2 && s.conn.Persistent
}

// holds reports whether the delivery d of m is left for after the heal. From the first on,
// all QoS 2 messages are, so that Passed can tell them by the message alone.
func (s *Session) holds(m *state.Message, d Delivery) bool {
	i := s.island
	if i == nil || m.QoS < 2 || i.held == 0 && !s.awaitsQuorum(d) {
		return false
	}
	i.held = cmp.Or(i.held, m.Position)
	return true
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
	base, cursor := s.island.Base, s.outside(s.own.cursor)
	// A connection on another node may have got further than the fork knew.
	ahead := stored.Reported && stored.Cursor > cursor
	unknown := func(f entry.Inflight) bool { return f.NeedsQuorum(base) || ahead && f.Position > cursor }
	// stored alone would not do: BeforeCut may still be on its way.
	if len(s.island.aside) > 0 || s.conn.Persistent && slices.ContainsFunc(stored.Inflight, unknown) {
		return false
	}
	s.settleServed()
	if ahead {
		cursor = stored.Cursor
	}
	s.own = stream{cursor: cursor, unreported: true}
	s.rebaseSubscriptions(base, at)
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

// rebaseSubscriptions starts the island's subscriptions at base. Their scans go to at, since
// the cluster's log has no place that matches the fork's.
func (s *Session) rebaseSubscriptions(base, at ident.Position) {
	if len(s.scans) > 0 && s.scans[0].Scan.At > base {
		s.retained, s.replayed = nil, nil
	}
	for _, pattern := range s.subs.Filters() {
		sub, _ := s.subs.Get(pattern)
		sub.Start = min(sub.Start, base)
		switch {
		case sub.Scan.At <= base:
		case sub.Scan.Replays && sub.Scan.Pending:
			round := sub.Scan.Round
			sub.Scan = replay.Values(state.Head{Position: at})
			sub.Scan.Round = round
		default:
			sub.Scan.At = at
		}
	}
}
