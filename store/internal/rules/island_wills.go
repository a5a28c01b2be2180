package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// leaveWillToIsland leaves the wills of other nodes' connections to the cluster.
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
		schema.PutPublishedWill(m.tables, s.Epoch, schema.Twin{Position: m.meta.Head.Position + 1})
	}
	return false
}

// acceptIslandWill reports whether a will that an island has published is to be logged. It is
// not if its device has since turned up on another node, where it would read as offline, or
// if the cluster's copy says it all.
func (m *Machine) acceptIslandWill(e entry.Entry, will *entry.Publish) bool {
	connection := *will.WillOf
	published := must(schema.GetTwin(m.tables, &m.meta.Retention, connection))
	if published.Position != 0 && published.Island == 0 {
		published.Island = e.Version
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
			m.disconnect(s, state.Lost)
		}
	}
	m.saveSession(s)
	return !repeats && !movedAway
}

// onlyRepeats notes that the island has published a will which the cluster has published too. It
// is a mere repeat unless the log has a message of the island's after the cluster's, on its topic,
// or a value that it replaces.
func (m *Machine) onlyRepeats(e entry.Entry, will *entry.Publish, clusterCopy ident.Position) bool {
	isLaterFromIsland := func(ref state.Ref) bool {
		return ref.Position > clusterCopy && m.sameSite(ref.Stamp.Origin, e.Epoch.Origin)
	}
	newest, value := must(m.topics.Newest(will.Topic)), m.retainedValue(will.Topic)
	replacesValue := will.Retain && value.Position > clusterCopy && value.Stamp.Version < e.Version
	if replacesValue || isLaterFromIsland(newest.Ref) || isLaterFromIsland(value.Ref) {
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

// restoreConnection takes back the end of a connection that was declared lost. A session that has expired
// since stays gone, or it would be resumed without its subscriptions.
func (m *Machine) restoreConnection(o *state.Origin, e entry.Entry, op *entry.StillConnected) {
	s := m.loadSession(e.Client)
	switch {
	case s.Connected:
		return
	case s.Epoch == e.Epoch && s.SurvivesCutOff: // The session has outlasted the connection.
	case !s.exists() && op.Expiry == entry.WithConnection:
		// The session has ended with the connection. Only the record of its published will tells the
		// connection that its subscriptions are gone, so without that record it is not restored.
		if must(schema.GetTwin(m.tables, &m.meta.Retention, e.Epoch)).Position == 0 {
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
