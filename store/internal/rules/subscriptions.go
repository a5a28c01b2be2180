package rules

import (
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func (m *Machine) subscribe(s *session, op *entry.Subscribe, version ident.Version) {
	if len(op.Filters) > ruleset.SubscriptionsPerResume {
		m.flagManySubscriptions(s)
	}
	subscribed := state.Subscribed{Version: version}
	for i, filter := range op.Filters {
		sub := must(schema.GetSubscription(m.tables, s.client, filter.Pattern))
		isNew := sub.Pattern == ""
		if isNew { // Most devices subscribe again at every connect, and that must not skip their backlog.
			sub.Start = m.meta.Head.Position
		}
		if isShared(filter.Pattern) {
			g := m.joinGroup(s, filter, isNew)
			// Only the CONNACK of a resume reports losses, and a member that always starts a new
			// session would never resume. So its connection is ended, to make it resume.
			if filter.WantsPastLosses && g.CarriedOver.Lost > 0 && s.Expiry != entry.WithConnection {
				s.takeOverLosses(g)
				m.notify(s.client, s.Epoch, state.BacklogDropped{})
			}
		} else if refusal := m.startScan(&sub, filter, version); refusal != nil {
			subscribed.Refused = append(subscribed.Refused, state.Refusal{Filter: i, Cause: refusal.Error()})
			continue
		}
		sub.Filter, sub.Resumed = filter, false
		sub.Replay = nil
		m.putSubscription(s, sub)
		subscribed.Subscriptions = append(slices.Grow(subscribed.Subscriptions, len(op.Filters)-i), sub)
	}
	m.notify(s.client, s.Epoch, subscribed)
}

// startScan gives sub the scan that filter asks for, or returns why its replay cannot start. A
// replay that is under way goes on, unless filter asks for a different one.
func (m *Machine) startScan(sub *state.Subscription, filter entry.Filter, version ident.Version) error {
	head := m.meta.Head
	replaying := sub.Scan.RequestHash != 0 && (sub.Scan.Pending || sub.Resumed)
	switch {
	case replaying && (filter.Replay == nil || filter.Replay.RequestHash == sub.Scan.RequestHash),
		filter.RetainHandling == entry.SendRetainedIfNew && sub.Pattern != "":
		return nil
	case filter.Replay != nil:
		scan, err := replay.Begin(filter.Replay, head, m.meta.Retention.Floor)
		if err != nil {
			return err
		}
		sub.Scan = scan
	case filter.RetainHandling == entry.SendNoRetained:
		return nil
	case filter.Meta:
		sub.Scan = replay.Values(head)
	default:
		sub.Scan = entry.Scan{At: head.Position, Pending: true}
	}
	sub.Scan.SubscribeVersion = version
	return nil
}

// putSubscription clears ManySubscriptions for a replay, because the next resume must then read the subscription.
func (m *Machine) putSubscription(s *session, sub state.Subscription) {
	s.ManySubscriptions = s.ManySubscriptions && !isInReplay(sub)
	schema.PutSubscription(m.tables, s.client, sub)
}

// flagManySubscriptions flags a small session that is about to become large. A large one is flagged by its next resume.
func (m *Machine) flagManySubscriptions(s *session) {
	if s.ManySubscriptions || !m.supportsManySubscriptions() {
		return
	}
	if len(must(schema.Patterns(m.tables, s.client, ruleset.SubscriptionsPerResume+1))) <= ruleset.SubscriptionsPerResume {
		s.ManySubscriptions = !slices.ContainsFunc(must(schema.Subscriptions(m.tables, s.client)), isInReplay)
	}
}

// supportsManySubscriptions is false in a fork, because a connection can read its subscriptions only from the cluster's store.
func (m *Machine) supportsManySubscriptions() bool {
	return m.fork == nil && m.meta.Rules >= ruleset.Level2
}

// isInReplay reports whether the next resume may have to change sub.Resumed.
func isInReplay(sub state.Subscription) bool {
	return sub.Resumed || sub.Scan.Pending && sub.Scan.RequestHash != 0
}

func isShared(pattern string) bool { return strings.HasPrefix(pattern, topic.SharePrefix) }

func (m *Machine) unsubscribe(s *session, op *entry.Unsubscribe) {
	m.notify(s.client, s.Epoch, state.Unsubscribed{Patterns: op.Patterns})
	for _, pattern := range op.Patterns {
		if must(schema.GetSubscription(m.tables, s.client, pattern)).Pattern != "" {
			m.deleteSubscription(s, pattern)
		}
	}
}

// deleteSubscription removes a subscription that is known to exist.
func (m *Machine) deleteSubscription(s *session, pattern string) {
	schema.DeleteSubscription(m.tables, s.client, pattern)
	if isShared(pattern) {
		m.unsubscribeFromGroup(s, pattern)
	}
}
