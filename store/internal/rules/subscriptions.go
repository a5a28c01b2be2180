package rules

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func (m *Machine) subscribe(s *session, op *entry.Subscribe, round ident.Version) error {
	if len(op.Filters) > ruleset.ListedSubscriptions {
		if err := m.flagManySubscriptions(s); err != nil {
			return err
		}
	}
	subscribed := state.Subscribed{Version: round}
	for i, filter := range op.Filters {
		sub, err := schema.GetSubscription(m.tables, s.client, filter.Pattern)
		if err != nil {
			return err
		}
		// Most devices subscribe again at every connect. That must not skip their backlog.
		isNew := sub.Pattern == ""
		if isNew {
			sub.Start = m.meta.Head.Position
		}
		if _, shared := topic.Shared(filter.Pattern); shared {
			if err := m.joinGroup(s, filter, isNew); err != nil {
				return err
			}
			// Only a CONNACK can tell it, and a member that always starts a new session never resumes.
			if g := m.groupsByPattern[filter.Pattern]; filter.WantsPastLosses && g.CarriedOver.Lost > 0 && s.Expiry != entry.WithConnection {
				s.takeOverLosses(g)
				m.notify(s.client, s.Epoch, state.BacklogDropped{})
			}
		} else if refusal := m.startScan(&sub, filter, round); refusal != nil {
			subscribed.Refused = append(subscribed.Refused, state.Refusal{Filter: i, Cause: refusal.Error()})
			continue
		}
		sub.Filter, sub.Resumed = filter, false
		sub.Replay = nil
		m.putSubscription(s, sub)
		subscribed.Subscriptions = append(subscribed.Subscriptions, sub)
	}
	m.notify(s.client, s.Epoch, subscribed)
	return nil
}

// startScan gives sub what filter asks to be sent first, or says why it cannot.
func (m *Machine) startScan(sub *state.Subscription, filter entry.Filter, round ident.Version) (refusal error) {
	var (
		head      = m.meta.Head
		replaying = sub.Scan.RequestHash != 0 && (sub.Scan.Pending || sub.Resumed)
		scan      entry.Scan
	)
	switch {
	case replaying && (filter.Replay == nil || filter.Replay.RequestHash == sub.Scan.RequestHash),
		filter.RetainHandling == entry.SendRetainedIfNew && sub.Pattern != "":
		return nil
	case filter.Replay != nil:
		if scan, refusal = replay.Begin(filter.Replay, head, m.meta.Retention.Floor); refusal != nil {
			return refusal
		}
	case filter.RetainHandling == entry.SendNoRetained:
		return nil
	case filter.Meta:
		scan = replay.Values(head)
	default:
		scan = entry.Scan{At: head.Position, Pending: true}
	}
	scan.Round = round
	sub.Scan = scan
	return nil
}

// putSubscription is for a change that may begin a replay.
func (m *Machine) putSubscription(s *session, sub state.Subscription) {
	s.ManySubscriptions = s.ManySubscriptions && !isInReplay(sub)
	schema.PutSubscription(m.tables, s.client, sub)
}

// flagManySubscriptions makes a session Unlisted that is about to become large. One that is large already is left to its next resume.
func (m *Machine) flagManySubscriptions(s *session) error {
	if s.ManySubscriptions || !m.supportsManySubscriptions() {
		return nil
	}
	patterns, err := schema.Patterns(m.tables, s.client, ruleset.ListedSubscriptions+1)
	if err != nil || len(patterns) > ruleset.ListedSubscriptions {
		return err
	}
	subscriptions, err := schema.Subscriptions(m.tables, s.client)
	s.ManySubscriptions = !slices.ContainsFunc(subscriptions, isInReplay)
	return err
}

// supportsManySubscriptions is false in a fork, since a connection reads its subscriptions only from the cluster's store.
func (m *Machine) supportsManySubscriptions() bool {
	return m.fork == nil && m.meta.Rules >= ruleset.Level2
}

// isInReplay reports whether the next resume has to look at sub.
func isInReplay(sub state.Subscription) bool {
	return sub.Resumed || sub.Scan.Pending && sub.Scan.RequestHash != 0
}

func (m *Machine) unsubscribe(s *session, pattern string) error {
	sub, err := schema.GetSubscription(m.tables, s.client, pattern)
	if err != nil || sub.Pattern == "" {
		return err
	}
	return m.deleteSubscription(s, pattern)
}

// deleteSubscription removes one that is known to exist.
func (m *Machine) deleteSubscription(s *session, pattern string) error {
	schema.DeleteSubscription(m.tables, s.client, pattern)
	if _, shared := topic.Shared(pattern); shared {
		return m.unsubscribeFromGroup(s, pattern)
	}
	return nil
}
