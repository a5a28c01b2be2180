package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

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
