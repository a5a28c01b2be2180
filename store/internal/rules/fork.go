package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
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

// leaveWillToIsland leaves the wills of other nodes' connections to the cluster.
func (m *Machine) leaveWillToIsland(s *session, will *entry.Publish) {
	if m.siteOf(s.Epoch.Origin) == m.fork.Site {
		will.WillOf = new(s.Epoch)
		m.events = append(m.events, state.WillDue{Client: s.client, Will: will})
	}
}
