package carry

import (
	"cmp"
	"slices"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Session is a stored session. It needs Subscriptions only if it MayBeOwed.
type Session struct {
	Client string
	state.Session
	Subscriptions []state.Subscription
}

// MayBeOwed leaves out a session that cannot be resumed. That commits no progress, and
// its connection finds out for itself that it has been overtaken.
func (s *Session) MayBeOwed(r *state.Retention) bool {
	return s.Expiry != entry.WithConnection && r.Gone != r.Floor && s.Cursor < r.Floor.Position
}

// Group is a stored group.
type Group struct {
	Pattern string
	*state.Group
}

func (s *Session) inflight() (positions []ident.Position) {
	for _, f := range s.Inflight {
		if f.Awaits != entry.Pubcomp && s.Expiry != entry.WithConnection {
			positions = append(positions, f.Position)
		}
	}
	return positions
}

func (g *Group) inflight() (positions []ident.Position) {
	for i := range g.Lanes {
		positions = append(positions, g.Lanes[i].Pending...)
	}
	return positions
}

// HearSession notes what a session listens to.
func (p *Plan) HearSession(s Session) error {
	if s.Will.Armed && !s.Connected { // stamped already, and yet to be written
		p.horizon = min(p.horizon, s.Will.Version-1)
	}
	for _, sub := range s.Subscriptions {
		if _, shared := topic.Shared(sub.Pattern); !shared {
			p.hear(sub.Pattern)
		}
	}
	p.hearInflight(s.inflight())
	return nil
}

// HearGroup notes what a group listens to.
func (p *Plan) HearGroup(g Group) error {
	if g.Served() < p.through.Position {
		filter, _ := topic.Shared(g.Pattern)
		p.hear(filter)
	}
	p.hearInflight(g.inflight())
	return nil
}

func (p *Plan) hearInflight(positions []ident.Position) {
	for _, position := range positions {
		if position > p.from.Gone.Position && position <= p.through.Position {
			p.inflight[position] = true
		}
	}
}

// above is the messages of filter above a position, less those that skip holds for.
func (p *Plan) above(filter string, after ident.Position, skip func(*message) bool) messages {
	list, ok := p.byFilter.Get(filter)
	if !ok {
		return nil
	}
	start, _ := list.find(after + 1)
	if skip == nil {
		return (*list)[start:]
	}
	return slices.DeleteFunc(slices.Clone((*list)[start:]), skip)
}

func (ms messages) find(position ident.Position) (int, bool) {
	return slices.BinarySearchFunc(ms, position, func(m *message, p ident.Position) int { return cmp.Compare(m.position, p) })
}

// union does not change its arguments, and copies nothing if one is empty.
func union(a, b messages) messages {
	switch {
	case len(a) == 0:
		return b
	case len(b) == 0:
		return a
	}
	both := slices.Concat(a, b)
	slices.SortFunc(both, func(x, y *message) int { return cmp.Compare(x.position, y.position) })
	return slices.Compact(both)
}

// SettleSession claims what a session is owed.
func (p *Plan) SettleSession(s Session) error {
	var owed messages
	after, listensAfter := max(s.Cursor, s.Carry.Through), p.through.Position
	for _, sub := range s.Subscriptions {
		if _, shared := topic.Shared(sub.Pattern); shared || sub.QoS == 0 {
			continue
		}
		var skip func(*message) bool
		if sub.NoLocal || sub.SkipLate {
			skip = func(m *message) bool { return sub.NoLocal && m.client == s.Client || sub.SkipLate && m.late }
		}
		owed, listensAfter = union(owed, p.above(sub.Pattern, max(after, sub.Start), skip)), min(listensAfter, sub.Start)
	}
	return p.settle(entry.Owner{Name: s.Client}, s.Carry, s.inflight(), owed, max(after, listensAfter))
}

// SettleGroup claims what a group is owed.
func (p *Plan) SettleGroup(g Group) error {
	filter, _ := topic.Shared(g.Pattern)
	after := max(g.Served(), g.Carry.Through)
	owed := p.above(filter, after, func(m *message) bool {
		lane := g.Routing.Lane(&state.Message{Position: m.position, Publish: entry.Publish{Topic: m.topic}})
		return m.position <= g.Lanes[lane].Cursor
	})
	return p.settle(entry.Owner{IsGroup: true, Name: g.Pattern}, g.Carry, g.inflight(), owed, after)
}

// settle keeps what is in flight, and then the oldest of what is owed while the quota
// lasts. Whatever was unreadable above after may have been owed too.
func (p *Plan) settle(owner entry.Owner, carry state.Carry, inflight []ident.Position, owed messages, after ident.Position) error {
	for _, position := range inflight {
		if i, ok := p.all.find(position); ok {
			if err := p.keep(owner, &carry, p.all[i], 0); err != nil {
				return err
			}
		}
	}
	// A claim's Through spares a later plan from counting its losses again.
	passed, _ := slices.BinarySearch(p.damaged, after+1)
	damaged := p.damaged[passed:]
	for ; len(owed) > 0 && p.quota.admits(&carry, owed[0].size); owed = owed[1:] {
		through := owed[0].position
		if len(damaged) > 0 {
			through = min(through, damaged[0]-1)
		}
		if err := p.keep(owner, &carry, owed[0], through); err != nil {
			return err
		}
	}
	if len(owed)+len(damaged) == 0 {
		return nil
	}
	claim := p.claim(owner)
	claim.Through, claim.Lost = p.through.Position, uint64(len(owed)+len(damaged))
	return p.count(schema.HoldSize(owner))
}

func (p *Plan) keep(owner entry.Owner, carry *state.Carry, m *message, through ident.Position) error {
	claim := p.claim(owner)
	claim.Keep, claim.Through = append(claim.Keep, m.position), max(claim.Through, through)
	carry.Count, carry.Size = carry.Count+1, carry.Size+m.size
	cost := schema.HoldSize(owner)
	if !m.kept {
		m.kept, cost = true, cost+m.size
	}
	p.quota.used += cost
	return p.count(cost)
}

// claim is owner's claim in the next sweep.
func (p *Plan) claim(owner entry.Owner) *entry.Claim {
	if n := len(p.next.Claims); n == 0 || p.next.Claims[n-1].Owner != owner {
		p.next.Claims = append(p.next.Claims, entry.Claim{Owner: owner})
	}
	return &p.next.Claims[len(p.next.Claims)-1]
}
