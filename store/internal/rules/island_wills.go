package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// leaveWillToIsland leaves the wills of other nodes' connections to the cluster.
func (m *Machine) leaveWillToIsland(s *session, will *entry.Publish) {
	if m.siteOf(s.Epoch.Origin) == m.fork.Site {
		will.WillOf = new(s.Epoch)
		m.events = append(m.events, state.WillDue{Client: s.client, Will: will})
	}
}

// acceptIslandWill reports whether a will that an island has published is to be logged. It is
// not if its device has since turned up on another node, where it would read as offline, or
// if the cluster's copy says it all.
func (m *Machine) acceptIslandWill(e entry.Entry, will *entry.Publish) (keep bool, _ error) {
	of := *will.WillOf
	repeats, err := m.onlyRepeats(e, will)
	if err != nil {
		return false, err
	}
	err = m.updateSession(e.Client, func(s *session) error {
		keep = s.Epoch.IsZero() || m.sameSite(s.Epoch.Origin, e.Epoch.Origin) || !s.Connected && s.Epoch.Before(of)
		if s.Epoch != of {
			return nil
		}
		if m.dropWill(s); s.Connected && m.peekOrigin(of.Origin).Sealed {
			return m.disconnect(s, state.Lost)
		}
		return nil
	})
	if repeats {
		m.counts[state.RepeatedWill]++
	}
	return keep && !repeats, err
}

// onlyRepeats notes that the island has published a will which the cluster has published too. It
// is a mere repeat unless the log has a message of the island's after the cluster's, on its topic,
// or a value that it replaces.
func (m *Machine) onlyRepeats(e entry.Entry, will *entry.Publish) (repeats bool, _ error) {
	twin, err := schema.GetTwin(m.tables, &m.meta.Retention, *will.WillOf)
	if err != nil || twin.Position == 0 {
		return false, err
	}
	if twin.Island == 0 {
		schema.PutPublishedWill(m.tables, *will.WillOf, schema.Twin{Position: twin.Position, Island: e.Version})
	}
	newest, err := m.topics.Newest(will.Topic)
	if err != nil {
		return false, err
	}
	value, err := schema.GetValue(m.tables, &m.meta.Retention, will.Topic)
	if err != nil {
		return false, err
	}
	follows := func(ref state.Ref) bool {
		return ref.Position > twin.Position && m.sameSite(ref.Stamp.Origin, e.Epoch.Origin)
	}
	replaces := will.Retain && value.Position > twin.Position && value.Stamp.Version < e.Version
	repeats, steps := !replaces && !follows(newest.Ref) && !follows(value.Ref), 0
	err = schema.ScanRefsBack(m.tables, will.Topic, e.Version, func(ref state.Ref) bool {
		if ref.Position > m.meta.Retention.Trimmed.Position { // replicas differ in the void ones
			repeats, steps = repeats && !follows(ref), steps+1
		}
		return repeats && steps < ruleset.RefsPerWill
	})
	return repeats, err
}

// restoreConnection takes back the end of a connection that was declared lost. A session that has expired
// since stays gone, or it would be resumed without its subscriptions.
func (m *Machine) restoreConnection(o *state.Origin, e entry.Entry, alive *entry.StillConnected) error {
	s, err := m.loadSession(e.Client)
	switch {
	case err != nil || s.Connected:
		return err
	case s.Epoch == e.Epoch && s.SurvivesCutOff:
	case s.Epoch.IsZero() && alive.Expiry == entry.WithConnection:
		// Only its published will tells the connection that it has no subscriptions left.
		if twin, err := schema.GetTwin(m.tables, &m.meta.Retention, e.Epoch); err != nil || twin.Position == 0 {
			return err
		}
		s.FirstEpoch, s.Epoch, s.Cursor, s.User = e.Epoch, e.Epoch, m.meta.Head.Position, alive.User
	default:
		return nil
	}
	s.Connected, s.SurvivesCutOff, s.DisconnectedAt, o.DeclaredLost = true, true, 0, false
	s.Will = state.Will{Armed: true, SurvivesCutOff: true, Delay: alive.WillDelay}
	schema.PutWill(m.tables, e.Client, &alive.Will)
	schema.PutConnection(m.tables, e.Epoch.Origin, e.Client)
	m.saveSession(s)
	return nil
}
