package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
)

type islandState struct {
	island           *island
	served           entry.Served
	unpositioned     map[ident.Version]entry.Inflight
	awaitingPosition map[ident.Version]bool
	mustRejoin       bool
	rejoinProgress   progressNumber
}

// island is a session's state while it is fed from a fork. What it says to the outside, in
// a Progress or a token, then has versions in place of the positions above the base.
type island struct {
	state.Island
	// lastClusterProgress is the last round that a quorum has recorded.
	lastClusterProgress progressNumber
	// suspended are the QoS 2 deliveries that were in flight at the cut. The cluster has them as
	// they were then, so their ids stay in use.
	suspended []entry.Inflight
	// firstDeferred is the first message that was left for after the heal, or zero.
	firstDeferred ident.Position
	// subscribes are those that the own stream has not reached. Once it has, all that the
	// node wrote before them counts as served, or they would get that at the heal.
	subscribes []islandSubscribe
	// mustRebase means that the next Progress must do so, and anchored is the round of the
	// last that a SUBACK waits for.
	mustRebase     bool
	rebaseProgress progressNumber
}

type islandSubscribe struct {
	at      ident.Position
	version ident.Version
}

// BeforeIsland is the Progress to append ahead of Cut, or nil. It is the last word on QoS 2
// and on shared groups until the heal. A group gets back the QoS 2 messages that Cut recalls.
func (s *Session) BeforeIsland() *entry.Progress {
	if s.urgency == Never && !slices.ContainsFunc(s.groups, func(g *group) bool { return len(g.lanes) > 0 }) {
		return nil
	}
	bound := func(p outgoing) bool { return !s.awaitsProgress(p) }
	return s.progress(true, slices.DeleteFunc(slices.Clone(s.held.deliveries), bound))
}

// StartIsland goes on with what needs no quorum. A persistent session's QoS 2 delivery that has
// begun stays as the cluster has it.
func (s *Session) StartIsland(fork state.Island) {
	i := &island{Island: fork, lastClusterProgress: s.progressApplied, mustRebase: s.Shares()}
	for _, g := range slices.Clone(s.groups) {
		s.setLanes(state.Granted{Pattern: g.pattern}, fork.Base)
	}
	s.island = i
	if s.conn.Persistent {
		s.suspendQoS2()
		for _, pattern := range s.subs.Filters() {
			sub, _ := s.subs.Get(pattern)
			i.mustRebase = i.mustRebase || s.needsRebase(*sub)
		}
	}
	if i.mustRebase {
		s.urgency = Now
	}
}

func (s *Session) suspendQoS2() {
	isQoS2 := func(f inflight) bool { return f.Awaits != entry.Puback }
	for _, f := range slices.Concat(s.window.sent, s.window.toResend) {
		if isQoS2(f) {
			s.island.suspended = append(s.island.suspended, f.Inflight)
		}
	}
	for _, id := range s.held.remove(s.awaitsProgress) {
		s.complete(id)
	}
	s.window.toResend, s.resendMessages = slices.DeleteFunc(s.window.toResend, isQoS2), nil
}

func (s *Session) isSuspended(id ident.PacketID) bool {
	return s.island != nil && slices.ContainsFunc(s.island.suspended, func(f entry.Inflight) bool { return f.ID == id })
}

// clusterProgress is the last round that QoS 2 may count on.
func (s *Session) clusterProgress() progressNumber {
	if s.island != nil {
		return s.island.lastClusterProgress
	}
	return s.progressApplied
}

// windowSize is how many deliveries may be in flight now.
func (s *Session) pubrelsAwaitingHeal() int {
	if s.island == nil {
		return 0
	}
	return len(s.held.pubrels)
}

// WindowAwaitsQuorum reports whether the window is full of QoS 2 deliveries whose PUBREL must wait for
// the heal. The connection must then end: the next one has a window without them.
func (s *Session) WindowAwaitsQuorum() bool {
	releases := s.held.pubrels
	return s.island != nil && len(releases) >= s.conn.Window && releases[0].waitsFor > s.island.lastClusterProgress
}

func (s *Session) subscribedOnIsland(at ident.Position, change state.Subscribed) {
	i := s.island
	i.subscribes = append(i.subscribes, islandSubscribe{at, change.Version})
	if s.conn.Persistent && slices.ContainsFunc(change.Subscriptions, s.needsRebase) {
		i.mustRebase, i.rebaseProgress = true, s.requestProgress()
	} else if s.Shares() {
		i.mustRebase, s.urgency = true, Now
	}
	s.servePassedSubscribes()
}

// needsRebase reports whether the fork may have made sub. It starts at the base if the
// island had logged nothing by then, and yet the cluster starts it later.
func (s *Session) needsRebase(sub state.Subscription) bool { return sub.Start >= s.island.Base }

// AwaitsRebase reports whether a SUBACK must wait. If the node died now, the subscription
// would start only where the cluster applies it.
func (s *Session) AwaitsRebase() bool {
	return s.island != nil && s.progressApplied < s.island.rebaseProgress
}

func (s *Session) adaptToIsland(d *Delivery, f *inflight) {
	d.Meta = s.clusterMeta(d.Meta)
	f.Meta = d.Meta
	if s.awaitsQuorum(*d) { // It is part of a scan, which would otherwise hold up the own stream until the heal.
		d.QoS = 1
	}
	if s.isForkPosition(f.Position) {
		f.islandVersion = d.Message.Stamp.Version
	}
}

// awaitsQuorum reports whether d cannot be sent before the heal.
func (s *Session) awaitsQuorum(d Delivery) bool {
	return s.island != nil && d.QoS == 2 && s.conn.Persistent
}

// isForkPosition reports whether the message at p has no position in the cluster yet.
func (s *Session) isForkPosition(p ident.Position) bool { return s.island != nil && p > s.island.Base }

// clusterPosition is the position in the cluster's log that stands for p.
func (s *Session) clusterPosition(p ident.Position) ident.Position {
	switch i := s.island; {
	case i == nil:
		return p
	case i.firstDeferred != 0:
		return min(p, i.firstDeferred-1)
	default:
		return min(p, i.Base)
	}
}

// clusterMeta is meta with a token that holds in the cluster's log: it covers no position of
// the fork's, and no QoS 2 message that the island has left for later.
func (s *Session) clusterMeta(meta *entry.Meta) *entry.Meta {
	if s.island == nil || meta == nil {
		return meta
	}
	t, limit := meta.Token, s.clusterPosition(noLimit)
	for _, f := range s.island.suspended {
		limit = min(limit, f.Position-1)
	}
	switch {
	case t.UpperBound() <= limit:
	case t.Values: // a resume repeats the other values
		t = token.Token{After: limit, Live: limit, Values: limit > 0}
	case t.IsPlain() && t.Served.Site == 0:
		t = token.Token{After: limit, Served: s.servedAndSent()}
	default:
		t = token.Token{After: min(t.After, limit), Served: t.Served}
	}
	if len(s.island.suspended) > 0 { // one of them may be an earlier island's will, which a version covers
		t.Served = token.Served{}
	}
	return &entry.Meta{Token: t, Replayed: meta.Replayed}
}

// BeforeRejoin is the Progress to append ahead of Rejoin, or nil.
func (s *Session) BeforeRejoin() *entry.Progress {
	if !s.island.mustRebase {
		return nil
	}
	return s.Progress()
}

// Rejoin goes back to the cluster's log, which ends at at. stored is the session there. It
// changes nothing and reports false if that has deliveries which the island has set aside:
// the connection must then end, and a resume sends them.
func (s *Session) Rejoin(at ident.Position, stored state.Session) bool {
	base, cursor := s.island.Base, s.clusterPosition(s.own.cursor)
	// A connection on another node may have got further than the fork knew.
	ahead := stored.Reported && stored.Cursor > cursor
	unknown := func(f entry.Inflight) bool { return f.NeedsQuorum(base) || ahead && f.Position > cursor }
	// stored alone would not do: BeforeCut may still be on its way.
	if len(s.island.suspended) > 0 || s.conn.Persistent && slices.ContainsFunc(stored.Inflight, unknown) {
		return false
	}
	s.updateServed()
	if ahead {
		cursor = stored.Cursor
	}
	s.own = stream{cursor: cursor, unreported: true}
	s.rebaseSubscriptions(base, at)
	s.awaitingPosition = map[ident.Version]bool{}
	for _, f := range s.window.sent {
		if f.islandVersion != 0 {
			s.awaitingPosition[f.islandVersion] = true
		}
	}
	s.conn.Since, s.served.Until, s.island = min(s.conn.Since, base), at, nil
	if s.conn.Persistent || s.Shares() {
		s.mustRejoin, s.rejoinProgress = true, s.requestProgress()
	}
	return true
}

// rebaseSubscriptions starts the island's subscriptions at base. Their scans go to at, since
// the cluster's log has no place that matches the fork's.
func (s *Session) rebaseSubscriptions(base, at ident.Position) {
	if len(s.scans) > 0 && s.scans[0].Scan.At > base {
		s.retainedPage, s.replayPage = nil, nil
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
