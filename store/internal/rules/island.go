package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Fork makes this the machine of a copy that one node applies its own entries to. It then
// leaves out what needs a quorum, and logs nothing but that node's publishes, so that the
// log above the base is in version order.
func (m *Machine) Fork(island state.Island) { m.fork = &island }

// forkSkips reports whether e is for the cluster alone to decide.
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

// clipToBase is p without the positions that are not the fork's. There are some only if a
// power loss has taken the store back behind its own sessions.
func (m *Machine) clipToBase(p entry.Progress) *entry.Progress {
	base := m.fork.Base
	p.Cursor, p.Groups = min(p.Cursor, base), nil
	p.Inflight = slices.DeleteFunc(p.Inflight, func(f entry.Inflight) bool { return f.Position > base })
	p.Scans = slices.DeleteFunc(p.Scans, func(s entry.ScanProgress) bool { return s.Scan.At > base && s.Scan.Pending })
	return &p
}

// siteOf is zero for the cluster's own wills.
func (m *Machine) siteOf(incarnation ident.Incarnation) ident.Site {
	if o := m.peekOrigin(incarnation); o.Node != "" {
		return ident.SiteOf(o.Node)
	}
	return 0
}

func (m *Machine) sameSite(a, b ident.Incarnation) bool { return m.siteOf(a) == m.siteOf(b) }

// isNewOnIsland lets an island's connect through although it names another epoch than the
// session's. It has resumed nothing, and no other node's client has the session to lose. The
// island could not judge the owner of a session that it did not see.
func (m *Machine) isNewOnIsland(s *session, e entry.Entry, c *entry.Connect) bool {
	return c.AcceptedOnIsland && (c.Clean || c.Previous.IsZero()) && (s.User == "" || s.User == c.User) &&
		(!s.exists() || s.Epoch.Before(e.Epoch) && m.sameSite(s.Epoch.Origin, e.Epoch.Origin))
}

// applyIslandProgress keeps whatever the island cannot speak for: QoS 2, and what was reported
// beyond its reach, on another node or before a power loss took its store back.
func (m *Machine) applyIslandProgress(s *session, p *entry.Progress) {
	base := p.Island.Base
	// Without a report, the stored cursor is only the place where the session's connect was applied.
	clusterIsAhead := s.Reported && s.Cursor > p.Cursor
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
	s.LastID, s.Inflight, s.Served = p.LastID, inflight, p.Served
	if !s.Served.IsZero() {
		s.Served.Until = m.meta.Head.Position
	}
	m.updateScans(s, p.Scans, base)
	if p.Island.Rebases {
		m.rebaseSubscriptions(s, base)
		m.leaveGroups(s, state.Left)
	}
}

// sortByFirstSending keeps the order of first sending, or the token of a delivery that goes again would
// cover one that has yet to.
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

// rebaseSubscriptions gives the subscriptions that were made on the island what the cluster has logged
// since the cut. What retention has dropped of that counts as one loss.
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
	m.leaveGroups(s, state.Left)
	for _, sub := range must(schema.SharedSubscriptions(m.tables, s.client)) {
		g := m.joinGroup(s, sub.Filter, false)
		g.unbalanced, g.changed[s.Epoch] = true, true
	}
}

// revokeLanes is how a silent node's connection is treated if it may well be alive, and no
// will waits for its end.
func (m *Machine) revokeLanes(s *session) {
	if s.Shares {
		m.notify(s.client, s.Epoch, state.LanesRevoked{})
	}
	m.leaveGroups(s, state.Lost)
}
