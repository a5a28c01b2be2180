package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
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
	case *entry.Subscribe: // one that was on its way at the cut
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
		(s.Epoch.IsZero() || s.Epoch.Before(e.Epoch) && m.sameSite(s.Epoch.Origin, e.Epoch.Origin))
}

// applyIslandProgress keeps whatever the island cannot speak for: QoS 2, and what was reported
// beyond its reach, on another node or before a power loss took its store back.
func (m *Machine) applyIslandProgress(s *session, p *entry.Progress) error {
	base := p.Island.Base
	ahead := s.Reported && s.Cursor > p.Cursor
	inflight := slices.DeleteFunc(slices.Clone(s.Inflight), func(f entry.Inflight) bool {
		unreached := ahead && f.Position > p.Cursor && !slices.ContainsFunc(p.Inflight, func(g entry.Inflight) bool { return g.Position == f.Position })
		return !f.NeedsQuorum(base) && !unreached
	})
	inflight = sortByFirstSending(s.Inflight, append(inflight, p.Inflight...))
	if err := m.holdNewInflight(s, inflight); err != nil {
		return err
	}
	// A session that was born on the island has its cursor where that was shipped.
	if !ahead {
		s.Cursor = p.Cursor
	}
	s.LastID, s.Inflight, s.Served = p.LastID, inflight, p.Served
	if !s.Served.IsZero() {
		s.Served.Until = m.meta.Head.Position
	}
	if err := m.updateScans(s, p.Scans, base); err != nil || !p.Island.Rebases {
		return err
	}
	return m.rebaseSubscriptions(s, base)
}

// sortByFirstSending keeps the order of first sending, or the token of a delivery that goes again would
// cover one that has yet to.
func sortByFirstSending(before, now []entry.Inflight) []entry.Inflight {
	type delivery struct {
		id       ident.PacketID
		position ident.Position
	}
	rank := map[delivery]int{} // below zero, so that new ones come last
	for i, f := range before {
		rank[delivery{f.ID, f.Position}] = i - len(before)
	}
	slices.SortStableFunc(now, func(a, b entry.Inflight) int {
		return rank[delivery{a.ID, a.Position}] - rank[delivery{b.ID, b.Position}]
	})
	return now
}

// rebaseSubscriptions gives the subscriptions that were made on the island what the cluster has logged
// since the cut. What retention has dropped of that counts as one loss.
func (m *Machine) rebaseSubscriptions(s *session, base ident.Position) error {
	subscriptions, err := schema.Subscriptions(m.tables, s.client)
	if err != nil {
		return err
	}
	start, short := max(base, m.meta.Retention.Floor.Position), false
	for _, sub := range subscriptions {
		if _, shared := topic.Shared(sub.Pattern); !shared && sub.Start > base && !sub.Rebased {
			sub.Start, sub.Rebased, short = min(sub.Start, start), true, start > base
			schema.PutSubscription(m.tables, s.client, sub)
		}
	}
	if short && s.Expiry != entry.WithConnection {
		m.countLost(s.owner(), &s.CarriedOver, 1)
	}
	return m.leaveGroups(s, state.Left)
}

// rejoinGroups puts a connection that was on an island back into its groups, under new grants.
func (m *Machine) rejoinGroups(s *session) error {
	subscriptions, err := schema.Subscriptions(m.tables, s.client)
	if err != nil || !s.Connected {
		return err
	}
	if err := m.leaveGroups(s, state.Left); err != nil {
		return err
	}
	for _, sub := range subscriptions {
		if _, shared := topic.Shared(sub.Pattern); shared {
			if err := m.joinGroup(s, sub.Filter, false); err != nil {
				return err
			}
			g := m.groupsByPattern[sub.Pattern]
			g.unbalanced, g.changed[s.Epoch] = true, true
		}
	}
	return nil
}

// revokeLanes is how a silent node's connection is treated if it may well be alive, and no
// will waits for its end.
func (m *Machine) revokeLanes(s *session) error {
	if s.Shares {
		m.notify(s.client, s.Epoch, state.LanesRevoked{})
	}
	return m.leaveGroups(s, state.Lost)
}
