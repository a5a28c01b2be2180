package rules

import (
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/store/internal/schema"
)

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
