package store_test

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// owedModel tracks what has become of the messages that one session or group was owed.
type owedModel struct {
	owner entry.Owner
	// born tells one session of a client from the next, and start is where a group began.
	born  ident.Epoch
	start ident.Position
	sent  map[ident.Position]bool
	// dropped is what apply has counted as lost.
	dropped int
	// raced means that it has been sent something from below the floor that a plan
	// may count as lost all the same. slack is how many earlier plans have counted so.
	raced bool
	slack int
}

// ownerState is a session or group as the store has it.
type ownerState struct {
	// owes reports whether the owner was ever owed a message, and awaits whether that is still ahead of it.
	owes, awaits func(*state.Message) bool
	inflight     []ident.Position
}

func (l *owedModel) stored(f *fixture) ownerState {
	if l.owner.IsGroup {
		g := stored(f, schema.GetGroup, l.owner.Name)
		filter, _ := topic.Shared(l.owner.Name)
		s := ownerState{
			owes:   func(m *state.Message) bool { return m.QoS > 0 && m.Position > l.start && topic.Match(filter, m.Topic) },
			awaits: func(m *state.Message) bool { return m.Position > g.Lanes[g.Routing.Lane(m)].Cursor },
		}
		for i := range g.Lanes {
			s.inflight = append(s.inflight, g.Lanes[i].Pending...)
		}
		return s
	}
	session, subscriptions := f.session(l.owner.Name), stored(f, schema.Subscriptions, l.owner.Name)
	s := ownerState{
		owes: func(m *state.Message) bool {
			return slices.ContainsFunc(subscriptions, func(sub state.Subscription) bool {
				return min(sub.QoS, m.QoS) > 0 && m.Position > sub.Start && topic.Match(sub.Pattern, m.Topic) &&
					(!sub.NoLocal || m.Client != l.owner.Name) && (!sub.SkipLate || !m.Late)
			})
		},
		awaits: func(m *state.Message) bool { return m.Position > session.Cursor },
	}
	for _, delivery := range session.Inflight {
		s.inflight = append(s.inflight, delivery.Position)
	}
	return s
}

// ahead is what a connection would now be sent for the first time. Other tests read the log.
func (l *owedModel) ahead(f *fixture, s ownerState) []*state.Message {
	carried := f.carried(l.owner)
	for _, m := range carried {
		sameMessages(f.t, "a carried message", f.log[m.Position-1:m.Position], []*state.Message{m})
	}
	return slices.DeleteFunc(append(carried, f.log[f.Retention().Trimmed.Position:]...),
		func(m *state.Message) bool { return !s.owes(m) || !s.awaits(m) })
}

func (l *owedModel) check(f *fixture) {
	s, r := l.stored(f), f.Retention()
	for _, p := range s.inflight {
		sameMessages(f.t, "a message in flight", f.log[p-1:p], []*state.Message{f.message(p)})
	}
	ahead, missing := positionsOfMessages(l.ahead(f, s)), 0
	for _, m := range f.log {
		if s.owes(m) && !l.sent[m.Position] && !slices.Contains(ahead, m.Position) {
			missing++
		}
	}
	switch {
	case missing+l.slack > l.dropped:
		f.t.Fatalf("%s misses %d messages, and %d are counted", l.owner.Name, missing, l.dropped-l.slack)
	case r.Trimmed != r.Floor:
	case l.raced:
		l.raced, l.slack = false, l.dropped-missing
	default:
		same(f.t, "losses of "+l.owner.Name, missing, l.dropped-l.slack)
	}
}

// checkValues wants each topic's value to be its newest retained write of all time,
// however many tombstones have been collected. Only a tick may have expired it.
func (f *fixture) checkValues(topics []string) {
	for _, name := range topics {
		var want *state.Message
		for _, m := range f.log {
			if m.Topic == name && m.Retain && (want == nil || m.Stamp.Compare(want.Stamp) >= 0) {
				want = m
			}
		}
		_, got, err := f.Value(name)
		switch check(f.t, err); {
		case want == nil || len(want.Payload) == 0:
			same(f.t, "value of "+name, nil, got)
		case got != nil:
			sameMessages(f.t, "value of "+name, []*state.Message{want}, []*state.Message{got})
		case !want.Expired(ident.SteadyTime(f.now)):
			f.t.Fatalf("%s has lost its value at position %d", name, want.Position)
		}
	}
}
