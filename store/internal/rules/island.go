package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// This file matters only under --ack local. An island applies its own entries to a fork of its store, and when the
// link returns, the cluster applies the same entries.
//
// The base is the position at which the fork was made. The fork's positions above it mean nothing to the cluster,
// so an island's progress stops at the base and describes the rest by version (entry.ServedAhead). Afterwards the
// session reads the cluster's log from the base, and skips the messages that it was served.

// Fork turns m into the machine of an island's fork. A fork skips whatever needs a quorum, and logs
// only its own node's publishes, so its log above the base is in version order.
func (m *Machine) Fork(island state.Island) { m.fork = &island }

// forkSkips reports whether only the cluster can apply e. If e is a subscribe, it also asks its connection to end.
func (m *Machine) forkSkips(e entry.Entry) bool {
	switch op := e.Op.(type) {
	case *entry.Publish:
		return op.AwaitsQuorum
	case *entry.Subscribe: // A replay gets here only if it was requested just before the node was cut off.
		if slices.ContainsFunc(op.Filters, func(f entry.Filter) bool { return f.Replay != nil }) {
			m.notify(e.Client, e.Epoch, state.NeedsQuorum{})
			return true
		}
	}
	return false
}

// clipToBase drops from a progress its groups, and the cluster's positions above the base. It has such positions only
// if a power loss has rolled back the store behind what its sessions were sent.
func (m *Machine) clipToBase(p entry.Progress) *entry.Progress {
	base := m.fork.Base
	p.Cursor, p.Groups = min(p.Cursor, base), nil
	p.Inflight = slices.DeleteFunc(p.Inflight, func(f entry.Inflight) bool { return f.Position > base })
	p.Scans = slices.DeleteFunc(p.Scans, func(s entry.ScanProgress) bool { return s.Scan.At > base && s.Scan.Pending })
	return &p
}

// siteOf returns the node that an origin is a run of. It is zero for ident.Cluster.
func (m *Machine) siteOf(incarnation ident.Incarnation) ident.Site {
	if o := m.peekOrigin(incarnation); o.Node != "" {
		return ident.SiteOf(o.Node)
	}
	return 0
}

func (m *Machine) sameSite(a, b ident.Incarnation) bool { return m.siteOf(a) == m.siteOf(b) }

// isNewOnIsland reports whether the cluster can accept an island's new session, whatever epoch c names. The stored
// session must be absent or an older one of the same node, so that no other node's client loses it. It must not be
// another user's either, since the island may not have seen it to check that.
func (m *Machine) isNewOnIsland(s *session, e entry.Entry, c *entry.Connect) bool {
	return c.AcceptedOnIsland && (c.Clean || c.Previous.IsZero()) && (s.User == "" || s.User == c.User) &&
		(!s.exists() || s.Epoch.Before(e.Epoch) && m.sameSite(s.Epoch.Origin, e.Epoch.Origin))
}

// applyIslandProgress leaves alone what the island cannot know about: QoS 2, shared groups, and what the session has
// reported beyond the island's cursor, on another node or before a power loss rolled back the island's store.
func (m *Machine) applyIslandProgress(s *session, p *entry.Progress) {
	base := p.Island.Base
	// Without a report, the stored cursor is only the place where the session's connect was applied.
	clusterIsAhead := s.CursorReported && s.Cursor > p.Cursor
	inflight := slices.DeleteFunc(slices.Clone(s.Inflight), func(f entry.Inflight) bool {
		unknownToIsland := clusterIsAhead && f.Position > p.Cursor &&
			!slices.ContainsFunc(p.Inflight, func(g entry.Inflight) bool { return g.Position == f.Position })
		return !f.NeedsQuorum(base) && !unknownToIsland
	})
	inflight = append(inflight, p.Inflight...)
	sortByFirstSending(inflight, s.Inflight)
	m.holdNewInflight(s, inflight)
	if !clusterIsAhead {
		s.Cursor = p.Cursor
	}
	s.LastID, s.Inflight, s.ServedAhead = p.LastID, inflight, p.ServedAhead
	if !s.ServedAhead.IsZero() {
		s.ServedAhead.Until = m.meta.Head.Position
	}
	m.updateScans(s, p.Scans, base)
	if p.Island.Rebases {
		m.rebaseSubscriptions(s, base)
		m.leaveGroups(s, state.Disconnected)
	}
}

// sortByFirstSending gives inflight the order that it had in before, with new deliveries last. Otherwise the token of
// a resent delivery could cover one that has yet to be resent.
func sortByFirstSending(inflight, before []entry.Inflight) {
	type delivery struct {
		id       ident.PacketID
		position ident.Position
	}
	rank := map[delivery]int{} // The ranks are negative, so that new deliveries, with rank zero, come last.
	for i, f := range before {
		rank[delivery{f.ID, f.Position}] = i - len(before)
	}
	slices.SortStableFunc(inflight, func(a, b entry.Inflight) int {
		return rank[delivery{a.ID, a.Position}] - rank[delivery{b.ID, b.Position}]
	})
}

// rebaseSubscriptions moves the start of the subscriptions that were made on the island back to the base,
// so that they get what the cluster has logged since. If the floor has passed the base, that counts as one loss.
func (m *Machine) rebaseSubscriptions(s *session, base ident.Position) {
	start, incomplete := max(base, m.meta.Retention.Floor.Position), false
	for _, sub := range must(schema.Subscriptions(m.tables, s.client)) {
		if !isShared(sub.Pattern) && sub.Start > base && !sub.Rebased {
			sub.Start, sub.Rebased, incomplete = min(sub.Start, start), true, start > base
			schema.PutSubscription(m.tables, s.client, sub)
		}
	}
	if incomplete && s.Expiry != entry.WithConnection {
		m.countLost(s.owner(), &s.CarriedOver, 1)
	}
}

// rejoinGroups puts a connection that was on an island back into its groups, under new grants.
func (m *Machine) rejoinGroups(s *session) {
	if !s.Connected {
		return
	}
	m.leaveGroups(s, state.Disconnected)
	for _, sub := range must(schema.SharedSubscriptions(m.tables, s.client)) {
		g := m.joinGroup(s, sub.Filter, false)
		g.unbalanced, g.changed[s.Epoch] = true, true
	}
}

// revokeLanes takes a silent node's connection out of its groups, but does not end it. The connection
// may well be alive on an island, and it has no will that waits for its end.
func (m *Machine) revokeLanes(s *session) {
	if s.InGroups {
		m.notify(s.client, s.Epoch, state.LanesRevoked{})
	}
	m.leaveGroups(s, state.OriginLost)
}

// If apply published an island's wills, they would get their versions when the link returns, above all that their
// devices had published since. So the island logs each will as a publish of its own. Meanwhile the cluster may have
// declared the node lost and published the same will, which it records as a schema.PublishedWill.

// leaveWillToIsland reports whether a will that is due must be left to an island to publish. If it is
// not, but an island may publish it too, the will is recorded for acceptIslandWill.
func (m *Machine) leaveWillToIsland(s *session, will *entry.Publish, survivesCutOff bool) bool {
	switch {
	case m.fork != nil:
		if m.siteOf(s.Epoch.Origin) == m.fork.Site { // The wills of other nodes' connections are the cluster's to publish.
			will.WillOf = new(s.Epoch)
			m.events = append(m.events, state.WillDue{Client: s.client, Will: will})
		}
		return true
	case s.islandPublishesWill:
		return true
	case survivesCutOff:
		will.WillOf = new(s.Epoch)
		schema.PutPublishedWill(m.tables, s.Epoch, schema.PublishedWill{Position: m.meta.Head.Position + 1})
	}
	return false
}

// acceptIslandWill disarms a will that an island has published, and reports whether to log the island's copy. That is
// dropped if it only repeats the cluster's, or if the device has moved to another node and would wrongly read as offline.
func (m *Machine) acceptIslandWill(e entry.Entry, will *entry.Publish) bool {
	connection := *will.WillOf
	published := must(schema.GetPublishedWill(m.tables, &m.meta.Retention, connection))
	if published.Position != 0 && published.IslandVersion == 0 {
		published.IslandVersion = e.Version
		schema.PutPublishedWill(m.tables, connection, published)
	}
	repeats := published.Position != 0 && m.onlyRepeats(e, will, published.Position)
	if repeats {
		m.counts[state.RepeatedWill]++
	}

	s := m.loadSession(e.Client)
	movedAway := s.exists() && !m.sameSite(s.Epoch.Origin, e.Epoch.Origin) && (s.Connected || !s.Epoch.Before(connection))
	if s.Epoch == connection {
		m.dropWill(s)
		if s.Connected && m.peekOrigin(connection.Origin).Sealed { // The seal has delayed this disconnect for the will.
			m.disconnect(s, state.OriginLost)
		}
	}
	m.saveSession(s)
	return !repeats && !movedAway
}

// onlyRepeats reports whether an island's will adds nothing to the cluster's copy. It does add something if the
// topic has since got a message from the island, or a retained value that the will replaces.
func (m *Machine) onlyRepeats(e entry.Entry, will *entry.Publish, clusterCopy ident.Position) bool {
	isLaterFromIsland := func(ref state.Ref) bool {
		return ref.Position > clusterCopy && m.sameSite(ref.Stamp.Origin, e.Epoch.Origin)
	}
	newest, value := must(m.topics.Newest(will.Topic)), m.retainedValue(will.Topic)
	replacesValue := will.Retain && value.Position > clusterCopy && value.Stamp.Version < e.Version
	if replacesValue || isLaterFromIsland(newest) || isLaterFromIsland(value.Ref) {
		return false
	}
	found, searched := false, 0
	check(schema.ScanRefsBack(m.tables, will.Topic, e.Version, func(ref state.Ref) bool {
		if ref.Position > m.meta.Retention.Trimmed.Position { // Trimmed refs must not count, since each node deletes them in its own time.
			found, searched = isLaterFromIsland(ref), searched+1
		}
		return !found && searched < ruleset.RefsPerWill
	}))
	return !found
}

// restoreConnection undoes the end of a connection that was declared lost, and arms its will again.
// A persistent session that has expired since is not restored, or it would be resumed without its subscriptions.
func (m *Machine) restoreConnection(o *state.Origin, e entry.Entry, op *entry.StillConnected) {
	s := m.loadSession(e.Client)
	switch {
	case s.Connected:
		return
	case s.Epoch == e.Epoch && s.SurvivesCutOff: // The session has outlasted the connection.
	case !s.exists() && op.Expiry == entry.WithConnection:
		// The session has ended with the connection. Only the record of its published will tells the
		// connection that its subscriptions are gone, so without that record it is not restored.
		if must(schema.GetPublishedWill(m.tables, &m.meta.Retention, e.Epoch)).Position == 0 {
			return
		}
		s.FirstEpoch, s.Epoch, s.Cursor, s.User = e.Epoch, e.Epoch, m.meta.Head.Position, op.User
	default:
		return
	}
	s.Connected, s.SurvivesCutOff, s.DisconnectedAt, o.DeclaredLost = true, true, 0, false
	s.Will = state.Will{Armed: true, SurvivesCutOff: true, Delay: op.WillDelay}
	schema.PutWill(m.tables, e.Client, &op.Will)
	schema.PutConnection(m.tables, e.Epoch.Origin, e.Client)
	m.saveSession(s)
}
