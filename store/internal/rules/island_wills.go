package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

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
