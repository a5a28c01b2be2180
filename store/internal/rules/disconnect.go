package rules

import (
	"math"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// applyDisconnect ends a connection at its own request. A withdrawn connection must not leave a new session behind,
// or the client's next attempt would be told that a session is present. Its will is published only if it has
// replaced a delayed one.
func (m *Machine) applyDisconnect(s *session, op *entry.Disconnect) {
	if op.Progress != nil {
		m.applyProgress(s, op.Progress)
	}
	m.disconnectProducer(s, op.RetiresProducer)
	s.Expiry = op.Expiry
	if op.Withdrawn && s.FirstEpoch == s.Epoch {
		s.Expiry = entry.WithConnection
	}
	if op.DropWill || op.Withdrawn && !s.Will.ReplacesDelayed {
		m.dropWill(s)
	}
	s.SurvivesCutOff, s.DisconnectReason, s.mayEndLater = false, op.Reason, true
	if s.Connected {
		m.disconnect(s, state.Disconnected)
	} else { // The cluster has declared the connection lost, while it went on as part of an island.
		m.runDeadlines(s)
	}
}

// disconnect ends the session's connection. It also publishes the will and ends the session, if those have no delay.
func (m *Machine) disconnect(s *session, cause state.EndCause) {
	schema.DeleteConnection(m.tables, s.Epoch.Origin, s.client)
	m.notify(s.client, s.Epoch, state.Ended{Cause: cause})
	m.leaveGroups(s, cause)
	m.disconnectProducer(s, false)
	head := &m.meta.Head
	s.Connected, s.DisconnectedAt = false, head.RunTime()
	switch cause {
	case state.TakenOver:
		s.DisconnectReason = entry.TakenOver
	case state.OriginLost:
		s.DisconnectReason = entry.NodeLost
	default:
	}
	// The will gets its version now, so it outranks all that the connection published. A later connection
	// publishes only after its own connect is applied, so its "online" outranks the will.
	if s.Will.Armed {
		head.Version++
		if cause == state.OriginLost || cause == state.Deleted { // The connection's node may still ship publishes from up to now.
			head.Version = max(head.Version, head.Time.Version())
		}
		s.Will.Version = head.Version
	}
	m.runDeadlines(s)
}

// runDeadlines publishes the will of a disconnected session and expires the session, each if it is due.
func (m *Machine) runDeadlines(s *session) {
	for !s.endsLater {
		switch due, ok := s.Due(); {
		case !ok || due > m.meta.Head.RunTime():
			return
		case s.Will.Armed:
			m.publishWill(s)
		default:
			m.expire(s)
		}
	}
}

func (m *Machine) publishWill(s *session) {
	if !s.Will.Armed {
		return
	}
	will, armed := must(schema.GetWill(m.tables, s.client)), s.Will
	m.dropWill(s)
	if m.leaveWillToIsland(s, will, armed.SurvivesCutOff) {
		return
	}
	m.counts[state.PublishedWill]++
	e := entry.Entry{Version: armed.Version, Client: s.client, Epoch: ident.Epoch{Origin: ident.Cluster}, Op: will}
	encoded := e.Append(nil)
	m.write(e, will, encoded[:len(encoded)-len(will.Payload)])
}

func (m *Machine) dropWill(s *session) {
	if s.Will.Armed {
		schema.DeleteWill(m.tables, s.client)
		s.Will = state.Will{}
	}
}

func (m *Machine) dropWillOf(client string, connection ident.Epoch) {
	if s := m.loadSession(client); s.Will.Armed && s.Epoch == connection {
		m.dropWill(s)
		m.saveSession(s)
	}
}

// expire ends a session whose time is up. An unnamed member's session is extended instead while it
// is the last of its group, because the group's backlog would end with it.
func (m *Machine) expire(s *session) {
	switch {
	case s.Expiry == entry.WithConnection:
		m.endSession(s)
	case m.isLastUnnamedMember(s):
		s.Expiry = entry.Expiry(min(uint64(s.Expiry)+ruleset.LastMemberSeconds, uint64(entry.Never)))
	default:
		m.endSession(s)
		if !s.endsLater {
			m.counts[state.ExpiredSession]++
		}
	}
}

// isLastUnnamedMember reports whether s is an unnamed member, and the only subscriber of some group.
func (m *Machine) isLastUnnamedMember(s *session) bool {
	if m.meta.Rules < ruleset.Level2 || !strings.HasPrefix(s.client, extension.MemberPrefix) {
		return false
	}
	patterns := must(schema.SharedPatterns(m.tables, s.client))
	return slices.ContainsFunc(patterns, func(pattern string) bool { return m.loadGroup(pattern).Subscribers == 1 })
}

func (m *Machine) deleteSession(d entry.Delete) {
	m.updateSession(d.Client, func(s *session) {
		switch {
		case !s.exists() || s.FirstEpoch != d.FirstEpoch:
		case s.Connected:
			s.Expiry = entry.WithConnection
			m.disconnect(s, state.Deleted)
		default:
			m.endSession(s)
		}
	})
}

// endSession publishes a delayed will at once [MQTT-3.1.2-8].
func (m *Machine) endSession(s *session) {
	m.publishWill(s)
	m.deleteSubscriptions(s)
	if s.endsLater {
		return
	}
	for _, id := range must(schema.Unreleased(m.tables, s.client)) {
		schema.DeleteUnreleased(m.tables, s.client, id)
	}
	// Only the count of the session's holds remains, because releasing them may take several commits.
	holds := s.CarriedOver
	s.Session = state.Session{CarriedOver: state.CarriedOver{Count: holds.Count, Size: holds.Size, ReleaseDue: holds.ReleaseDue}}
	m.releaseSessionHolds(s)
}

// deleteSubscriptions deletes those of a session that is ending. If they are too many for this commit, it sets
// endsLater. The session then stays due, so nobody can resume it: a tick or the next connect finishes its end.
func (m *Machine) deleteSubscriptions(s *session) {
	limit := math.MaxInt - 1
	// An island could restore a session that SurvivesCutOff, so such a session must not be left half deleted.
	if s.mayEndLater && !s.SurvivesCutOff && m.meta.Rules >= ruleset.Level2 {
		limit = max(ruleset.SubscriptionDeletesPerCommit-m.deletedSubscriptions, ruleset.SubscriptionDeletesPerSession)
	}
	patterns := must(schema.Patterns(m.tables, s.client, limit+1))
	s.endsLater = len(patterns) > limit
	if s.endsLater {
		s.User = "" // Any user may now take the client id, as if the session had ended.
		// All shared subscriptions go now. Otherwise the session could become the last member of a
		// group, and be extended with only some of its subscriptions.
		patterns = slices.Concat(must(schema.SharedPatterns(m.tables, s.client)), slices.DeleteFunc(patterns[:limit], isShared))
	}
	m.deletedSubscriptions += len(patterns)
	for _, pattern := range patterns {
		m.deleteSubscription(s, pattern)
	}
}
