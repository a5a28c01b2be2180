package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
)

// islandState is all that a session keeps for islands. It is zero in a session that no island has served.
//
// An island serves its sessions from a fork of the store. The base is the position at which the fork was made, and
// positions above it mean nothing to the cluster. So an island's progress and tokens stop at the base, and describe the
// rest as served: the messages that this node acknowledged by itself up to a version, less those in flight. After the
// heal the session reads the cluster's log from the base, and skips what it was served (island_served.go). A progress
// made on an island leaves QoS 2 and shared groups as the cluster has them.
type islandState struct {
	// island is nil unless the session is fed from a fork.
	island *island
	// served is what an island has dealt with. The next two fields stand in for its Unpositioned list.
	served entry.ServedAhead
	// unpositioned are the island's deliveries that earlier connections left in flight.
	unpositioned map[ident.Version]entry.Inflight
	// awaitingPosition has the island's deliveries that this connection had in flight at the heal.
	awaitingPosition map[ident.Version]bool
	// rejoinProgress is the progress that tells apply that the island has ended, or zero.
	rejoinProgress progressNumber
}

// island is the state that lasts from StartIsland to Rejoin.
type island struct {
	state.Island
	// lastClusterProgress is the last progress that a quorum committed. The later ones are applied only by the fork.
	lastClusterProgress progressNumber
	// suspended are the QoS 2 deliveries that were in flight when the island started. The cluster has them as they were
	// then, so their ids stay in use.
	suspended []entry.Inflight
	// firstDeferred is the first QoS 2 message that was left for after the heal, or zero.
	firstDeferred ident.Position
	// subscribes are those that the own stream has not reached; see markPassedSubscribes.
	subscribes []islandSubscribe
	// mustRebase makes the next progress move the island's subscriptions back to the base, and leave the groups.
	// rebaseProgress is the last such progress that a SUBACK waits for.
	mustRebase     bool
	rebaseProgress progressNumber
}

type islandSubscribe struct {
	at      ident.Position
	version ident.Version
}

// BeforeIsland returns the progress to append ahead of StartIsland, or nil. It is the last report on QoS 2 and on
// shared groups until the heal. It gives the groups back the QoS 2 messages that StartIsland recalls.
func (s *Session) BeforeIsland() *entry.Progress {
	s.expand()
	if s.urgency == Never && !slices.ContainsFunc(s.groups, func(g *group) bool { return len(g.lanes) > 0 }) {
		return nil
	}
	isDue := func(d outgoing) bool { return !s.awaitsProgress(d) }
	return s.progress(true, slices.DeleteFunc(slices.Clone(s.held.deliveries), isDue))
}

// StartIsland makes the session go on from a fork, with all that needs no quorum.
func (s *Session) StartIsland(fork state.Island) {
	s.expand()
	i := &island{Island: fork, lastClusterProgress: s.progressApplied, mustRebase: s.InGroup()}
	for _, g := range slices.Clone(s.groups) {
		s.setLanes(state.Granted{Pattern: g.pattern}, fork.Base)
	}
	s.island = i
	if s.conn.Persistent {
		s.suspendQoS2()
		for _, pattern := range s.subs.Filters() {
			sub, _ := s.subs.Get(pattern)
			i.mustRebase = i.mustRebase || s.needsRebase(sub.Start)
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

// clusterProgress is the last progress that the cluster, and not just a fork, has applied. Held packets rely only on that.
func (s *Session) clusterProgress() progressNumber {
	if s.island != nil {
		return s.island.lastClusterProgress
	}
	return s.progressApplied
}

// pubrelsAwaitingHeal counts an island's held PUBRELs. A growing window leaves them out, or they could stop its growth.
func (s *Session) pubrelsAwaitingHeal() int {
	if s.island == nil {
		return 0
	}
	return len(s.held.pubrels)
}

// WindowAwaitsQuorum reports whether the window is full of QoS 2 deliveries whose PUBREL must wait for the heal. The
// caller must then end the connection, since the next one gets a window without them.
func (s *Session) WindowAwaitsQuorum() bool {
	s.expand()
	pubrels := s.held.pubrels
	return s.island != nil && len(pubrels) >= s.conn.Window && pubrels[0].waitsFor > s.island.lastClusterProgress
}

func (s *Session) subscribedOnIsland(at ident.Position, change state.Subscribed) {
	i := s.island
	i.subscribes = append(i.subscribes, islandSubscribe{at, change.Version})
	needsRebase := func(sub state.Subscription) bool { return s.needsRebase(sub.Start) }
	if s.conn.Persistent && slices.ContainsFunc(change.Subscriptions, needsRebase) {
		i.mustRebase, i.rebaseProgress = true, s.requestProgress()
	} else if s.InGroup() {
		i.mustRebase, s.urgency = true, Now
	}
	s.markPassedSubscribes()
}

// needsRebase reports whether the fork may have made a subscription with this start. That includes one that starts exactly
// at the base: the island may have logged nothing by then, and the cluster would still start it later.
func (s *Session) needsRebase(start ident.Position) bool { return start >= s.island.Base }

// AwaitsRebase reports whether all packets must wait for the progress that moves a new subscription back to the base. If
// the node died between the SUBACK and that, the subscription would start only where the cluster applies the subscribe.
func (s *Session) AwaitsRebase() bool {
	s.expand()
	return s.island != nil && s.progressApplied < s.island.rebaseProgress
}

// adaptToIsland changes a new delivery and its place in the window so that both stay valid after the heal.
func (s *Session) adaptToIsland(d *Delivery, f *inflight) {
	d.Meta = s.clusterMeta(d.Meta)
	f.Meta = d.Meta
	if s.awaitsQuorum(*d) { // d is part of a scan, which would otherwise hold up the own stream until the heal.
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

// clusterPosition is the position from which the cluster's log must be read to miss nothing that follows p.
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

// clusterMeta returns meta with a token that is valid in the cluster's log. That token covers no position of the fork,
// and no QoS 2 message that the island has left for after the heal.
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
	case t.Values: // A resume then repeats the retained values.
		t = token.Token{After: limit, ReplayEnd: limit, Values: limit > 0}
	case t.IsPlain() && t.ServedByIsland.Site == 0:
		t = token.Token{After: limit, ServedByIsland: s.servedBeforeResends()}
	default:
		t = token.Token{After: min(t.After, limit), ServedByIsland: t.ServedByIsland}
	}
	if len(s.island.suspended) > 0 { // One of them may be an earlier island's will, which ServedByIsland would cover.
		t.ServedByIsland = token.ServedByIsland{}
	}
	return &entry.Meta{Token: t, Replayed: meta.Replayed}
}

// BeforeRejoin returns the progress to append ahead of Rejoin, or nil.
func (s *Session) BeforeRejoin() *entry.Progress {
	if !s.island.mustRebase {
		return nil
	}
	return s.Progress()
}

// Rejoin goes back to the cluster's log, which ends at position at. If stored, the cluster's copy of the session, has
// deliveries that this connection cannot continue, Rejoin changes nothing and reports false. The caller must then end
// the connection, and a resume sends them.
func (s *Session) Rejoin(at ident.Position, stored state.Session) bool {
	base, cursor := s.island.Base, s.clusterPosition(s.own.cursor)
	// A connection on another node may have got further than the fork knew.
	ahead := stored.CursorReported && stored.Cursor > cursor
	cannotContinue := func(f entry.Inflight) bool { return f.NeedsQuorum(base) || ahead && f.Position > cursor }
	// stored alone does not tell, since the progress from BeforeIsland may still be on its way.
	if len(s.island.suspended) > 0 || s.conn.Persistent && slices.ContainsFunc(stored.Inflight, cannotContinue) {
		return false
	}
	s.updateServed()
	if ahead {
		cursor = stored.Cursor
	}
	s.own, s.reported, s.unreported = stream{cursor: cursor}, 0, true
	s.rebaseSubscriptions(base, at)
	s.awaitingPosition = map[ident.Version]bool{}
	for _, f := range s.window.sent {
		if f.islandVersion != 0 {
			s.awaitingPosition[f.islandVersion] = true
		}
	}
	s.conn.Since, s.served.Until, s.island = min(s.conn.Since, base), at, nil
	if s.conn.Persistent || s.InGroup() {
		s.rejoinProgress = s.requestProgress()
	}
	return true
}

// rebaseSubscriptions starts the island's subscriptions at base. Their scans move to the end of the cluster's log,
// which has no position that corresponds to theirs in the fork.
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
			values := replay.Values(state.Head{Position: at})
			values.SubscribeVersion = sub.Scan.SubscribeVersion
			sub.Scan.set(values)
		default:
			sub.Scan.At = at
		}
	}
}
