package rules

import (
	"math"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// applyDisconnect ends a connection by its own word. A withdrawn one leaves no new session,
// which its client would be told of at its next try, and no will but in place of another.
func (m *Machine) applyDisconnect(s *session, op *entry.Disconnect) error {
	if err := m.applyProgress(s, op.Progress); err != nil {
		return err
	}
	if err := m.disconnectProducer(s, op.Retires); err != nil {
		return err
	}
	if s.Expiry = op.Expiry; op.Withdrawn && s.FirstEpoch == s.Epoch {
		s.Expiry = entry.WithConnection
	}
	if op.DropWill || op.Withdrawn && !s.Will.ReplacesDelayed {
		m.dropWill(s)
	}
	s.mayEndLater = true
	if s.SurvivesCutOff, s.DisconnectReason = false, op.Reason; !s.Connected {
		return m.runDeadlines(s)
	}
	return m.disconnect(s, state.Left)
}

func (m *Machine) disconnect(s *session, cause state.EndCause) error {
	schema.DeleteConnection(m.tables, s.Epoch.Origin, s.client)
	m.notify(s.client, s.Epoch, state.Ended{Cause: cause})
	if err := m.leaveGroups(s, cause); err != nil {
		return err
	}
	if err := m.disconnectProducer(s, false); err != nil {
		return err
	}
	head := &m.meta.Head
	s.Connected, s.DisconnectedAt = false, head.RunTime()
	switch cause {
	case state.TakenOver:
		s.DisconnectReason = entry.TakenOver
	case state.Lost:
		s.DisconnectReason = entry.NodeLost
	default:
	}
	// Stamped now, so that it outranks all that the connection said, and nothing that
	// is said by anyone who has seen the connection end.
	if s.Will.Armed {
		head.Version++
		if cause == state.Lost || cause == state.Deleted { // its node may yet ship what the connection said until now
			head.Version = max(head.Version, head.Time.Version())
		}
		s.Will.Version = head.Version
	}
	return m.runDeadlines(s)
}

// runDeadlines carries out what is due in a session that has no connection.
func (m *Machine) runDeadlines(s *session) (err error) {
	for due, ever := s.Due(); err == nil && ever && !s.endsLater && due <= m.meta.Head.RunTime(); due, ever = s.Due() {
		if s.Will.Armed {
			err = m.publishWill(s)
			continue
		}
		err = m.expire(s)
	}
	return err
}

func (m *Machine) publishWill(s *session) error {
	if !s.Will.Armed {
		return nil
	}
	will, err := schema.GetWill(m.tables, s.client)
	if err != nil {
		return err
	}
	e := entry.Entry{Version: s.Will.Version, Client: s.client, Epoch: ident.Epoch{Origin: ident.Cluster}, Op: will}
	stays := s.Will.SurvivesCutOff
	switch m.dropWill(s); {
	case m.fork != nil:
		m.leaveWillToIsland(s, will)
		return nil
	case s.islandPublishesWill:
		return nil
	case stays:
		will.WillOf = new(s.Epoch)
		schema.PutPublishedWill(m.tables, s.Epoch, schema.Twin{Position: m.meta.Head.Position + 1})
	}
	m.counts[state.PublishedWill]++
	encoded := e.Append(nil)
	return m.write(e, will, encoded[:len(encoded)-len(will.Payload)])
}

func (m *Machine) dropWill(s *session) {
	if s.Will.Armed {
		schema.DeleteWill(m.tables, s.client)
		s.Will = state.Will{}
	}
}

// dropWillOf discards the will of one connection, unless its client has connected again since.
func (m *Machine) dropWillOf(client string, connection ident.Epoch) error {
	s, err := m.loadSession(client)
	if err == nil && s.Will.Armed && s.Epoch == connection {
		m.dropWill(s)
		m.saveSession(s)
	}
	return err
}

// memberExtension is how much longer the last member of a group is kept each time it is due, in seconds.
const memberExtension = 7 * 24 * 60 * 60

// expire ends a session whose time is up. An unnamed member's session is extended instead while it
// is the last of its group, because the group's backlog would end with it.
func (m *Machine) expire(s *session) error {
	if s.Expiry == entry.WithConnection {
		return m.endSession(s)
	}
	last, err := m.isLastUnnamedMember(s)
	switch {
	case err != nil:
		return err
	case last:
		s.Expiry = entry.Expiry(min(uint64(s.Expiry)+memberExtension, uint64(entry.Never)))
		return nil
	}
	if err = m.endSession(s); !s.endsLater {
		m.counts[state.ExpiredSession]++
	}
	return err
}

// isLastUnnamedMember reports whether s is an unnamed member's session, and the only one that subscribes to some group.
func (m *Machine) isLastUnnamedMember(s *session) (bool, error) {
	if m.meta.Rules < ruleset.Level2 || !strings.HasPrefix(s.client, extension.MemberPrefix) {
		return false, nil
	}
	patterns, err := schema.SharedPatterns(m.tables, s.client)
	if err != nil {
		return false, err
	}
	for _, pattern := range patterns {
		if g, err := m.loadGroup(pattern); err != nil || g.Subscribers == 1 {
			return err == nil, err
		}
	}
	return false, nil
}

// deleteSession is an expiry that does not wait, not even for the connection's end.
func (m *Machine) deleteSession(d entry.Delete) error {
	return m.updateSession(d.Client, func(s *session) error {
		switch {
		case s.Epoch.IsZero() || s.FirstEpoch != d.FirstEpoch:
			return nil
		case s.Connected:
			s.Expiry = entry.WithConnection
			return m.disconnect(s, state.Deleted)
		}
		return m.endSession(s)
	})
}

// endSession cuts a will's delay short [MQTT-3.1.2-8].
func (m *Machine) endSession(s *session) error {
	if err := m.publishWill(s); err != nil {
		return err
	}
	if err := m.deleteSubscriptions(s); err != nil || s.endsLater {
		return err
	}
	unreleased, err := schema.Unreleased(m.tables, s.client)
	if err != nil {
		return err
	}
	for _, id := range unreleased {
		schema.DeleteUnreleased(m.tables, s.client, id)
	}
	s.Session = state.Session{CarriedOver: state.CarriedOver{Count: s.CarriedOver.Count, Size: s.CarriedOver.Size, Releasing: s.CarriedOver.Releasing}}
	return m.releaseSessionHolds(s)
}

// deleteSubscriptions deletes those of a session that is ending, or sets endsLater if the commit has no room for
// them all. The session then stays due, so nobody resumes it: a connect first finishes its end.
func (m *Machine) deleteSubscriptions(s *session) error {
	room := math.MaxInt - 1
	// An island may yet speak for a connection that stays, and revive its session.
	if s.mayEndLater && !s.SurvivesCutOff && m.meta.Rules >= ruleset.Level2 {
		room = max(ruleset.DropsPerCommit-m.deletedSubscriptions, ruleset.DropsPerSession)
	}
	patterns, err := schema.Patterns(m.tables, s.client, room+1)
	if s.endsLater = len(patterns) > room; err == nil && s.endsLater {
		s.User = "" // Its client id is free for any user, as that of a session that has ended.
		// It leaves its groups now, or it could become a last member and be kept with half of its subscriptions.
		var shared []string
		shared, err = schema.SharedPatterns(m.tables, s.client)
		patterns = slices.Concat(shared, slices.DeleteFunc(patterns[:room], func(p string) bool { return strings.HasPrefix(p, topic.SharePrefix) }))
	}
	m.deletedSubscriptions += len(patterns)
	for i := 0; err == nil && i < len(patterns); i++ {
		err = m.deleteSubscription(s, patterns[i])
	}
	return err
}

// ageInSteps is age for a tick, which may leave the end of a large session to later ones.
func (m *Machine) ageInSteps(s *session) error {
	s.mayEndLater = true
	return m.runDeadlines(s)
}
