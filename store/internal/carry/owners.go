package carry

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Held lists, in order, an owner's holds above the trimmed part. They come from an interrupted plan, or from deliveries.
type Held []ident.Position

// Session is a stored session.
type Session struct {
	Client string
	state.Session
	Subscriptions []state.Subscription
	Held          Held
}

// NeedsSubscriptions reports whether the caller must fill in a session's Subscriptions. A lossless plan needs them of
// every session, since any may have a replay under way.
func (p *Plan) NeedsSubscriptions(s *Session) bool {
	if p.through == p.from.Trimmed {
		return false
	}
	return p.lossless() || s.Expiry != entry.WithConnection && s.Cursor < p.through.Position
}

// Group is a stored group.
type Group struct {
	Pattern string
	*state.Group
	Held Held
}

func (s *Session) inflight() (positions []ident.Position) {
	for _, f := range s.Inflight {
		if f.Awaits != entry.Pubcomp {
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

// AddSession records a session's filters and its deliveries in flight.
func (p *Plan) AddSession(s Session) error {
	if s.Will.Armed && !s.Connected { // The delayed will has its version, and is yet to be published.
		p.horizon = min(p.horizon, s.Will.Version-1)
	}
	for _, sub := range s.Subscriptions {
		if _, shared := topic.Shared(sub.Pattern); !shared && s.Cursor < p.through.Position {
			p.addFilter(sub.Pattern)
		}
		if after, needsLog := replayNeeds(sub.Scan); needsLog && p.lossless() && after >= p.from.Trimmed.Position {
			p.block(entry.Owner{Name: s.Client}, after)
		}
		if sub.NoLocal {
			p.byClient[s.Client] = nil
		}
	}
	p.quota.addOwner(entry.Owner{Name: s.Client}, s.CarriedOver)
	p.addInflight(s.inflight())
	return nil
}

// replayNeeds returns the position above which an unfinished replay has yet to read the log.
func replayNeeds(scan entry.Scan) (after ident.Position, needsLog bool) {
	after = scan.Token.LowerBound()
	return after, scan.Pending && scan.Replays && after < scan.At
}

// AddGroup records a group's filter and its pending messages.
func (p *Plan) AddGroup(g Group) error {
	if g.MinCursor() < p.through.Position {
		pattern, _ := topic.Shared(g.Pattern)
		p.addFilter(pattern)
	}
	p.quota.addOwner(entry.Owner{IsGroup: true, Name: g.Pattern}, g.CarriedOver)
	p.addInflight(g.inflight())
	return nil
}

func (p *Plan) addInflight(positions []ident.Position) {
	for _, position := range positions {
		if position > p.from.Trimmed.Position && position <= p.through.Position {
			p.inflight[position] = true
		}
	}
}

// PlanSession decides which of the messages that a session is owed are carried over, and which are lost.
func (p *Plan) PlanSession(s Session) error {
	after, subscribedAfter := max(s.Cursor, s.CarriedOver.Through), p.through.Position
	// A session that cannot be resumed never reads what is carried over after it has connected.
	needsLog := p.lossless() && s.Expiry == entry.WithConnection
	if needsLog {
		after = s.Cursor
	}
	// withOwn is the part of all that the client also gets if it has published the message itself.
	all, withOwn := selection{}, selection{}
	for _, sub := range s.Subscriptions {
		if _, shared := topic.Shared(sub.Pattern); shared || sub.QoS == 0 {
			continue
		}
		subscribedAfter = min(subscribedAfter, sub.Start)
		for _, c := range p.classesOf(sub.Pattern) {
			if c.late && sub.SkipLate {
				continue
			}
			all.extend(c, max(after, sub.Start))
			if !sub.NoLocal {
				withOwn.extend(c, max(after, sub.Start))
			}
		}
	}
	owed := newBacklog(all)
	for _, m := range p.byClient[s.Client] {
		if !withOwn.has(m) {
			owed.exclude(m)
		}
	}
	excludeServed(owed, s.ServedAhead)
	owner := entry.Owner{Name: s.Client}
	if needsLog {
		if first := owed.takeOldest(); first != nil {
			p.block(owner, first.position-1)
		}
		owed, subscribedAfter = newBacklog(nil), p.through.Position
	}
	return p.planOwner(account{owner, s.CarriedOver, s.Held}, s.inflight(), owed, max(after, subscribedAfter))
}

// excludeServed excludes what an island has already delivered to the session, so that it does not use up the quota.
func excludeServed(owed *backlog, served entry.ServedAhead) {
	if served.Site == 0 {
		return
	}
	unacknowledged := map[ident.Version]bool{}
	for _, delivery := range served.Unpositioned {
		unacknowledged[delivery.Version] = true
	}
	for _, run := range owed.runs {
		for _, m := range run {
			if m.site == served.Site && m.version <= served.Through && !unacknowledged[m.version] {
				owed.exclude(m)
			}
		}
	}
}

// PlanGroup decides which of the messages that a group is owed are carried over, and which are lost.
func (p *Plan) PlanGroup(g Group) error {
	if g.Subscribers == 0 {
		return nil
	}
	pattern, _ := topic.Shared(g.Pattern)
	after, maxCursor, all := max(g.MinCursor(), g.CarriedOver.Through), ident.Position(0), selection{}
	for _, c := range p.classesOf(pattern) {
		all.extend(c, after)
	}
	for i := range g.Lanes {
		maxCursor = max(maxCursor, g.Lanes[i].Cursor)
	}
	owed := newBacklog(all)
	// The selection starts at the lowest cursor, so exclude what the other lanes have passed already.
	for _, run := range owed.runs {
		for _, m := range run[:len(run)-len(run.above(maxCursor))] {
			lane := g.Routing.Lane(&state.Message{Position: m.position, Publish: entry.Publish{Topic: m.topic}})
			if m.position <= g.Lanes[lane].Cursor {
				owed.exclude(m)
			}
		}
	}
	return p.planOwner(account{entry.Owner{IsGroup: true, Name: g.Pattern}, g.CarriedOver, g.Held}, g.inflight(), owed, after)
}

// account is an owner, with what will be carried over for it once the sweeps so far are applied.
type account struct {
	owner   entry.Owner
	carried state.CarriedOver
	held    Held
}

// planOwner keeps an owner's deliveries in flight, and then the oldest of its backlog while its quota lasts. The rest
// is lost, or blocks a lossless plan. An unreadable message above after may have been owed, so it counts as lost too.
func (p *Plan) planOwner(a account, inflight []ident.Position, owed *backlog, after ident.Position) error {
	slices.Sort(inflight)
	for _, position := range slices.Concat(a.held, slices.Compact(inflight)) {
		i, found := p.candidates.find(position)
		if !found {
			continue
		}
		owed.exclude(p.candidates[i])
		if _, held := slices.BinarySearch(a.held, position); held {
			p.candidates[i].kept = true
		} else if err := p.keep(&a, p.candidates[i], 0); err != nil {
			return err
		}
	}
	// An unreadable message must be counted exactly once. A later plan starts after the owner's Through, so Through may
	// pass that message only in the sweep that counts it.
	passed, _ := slices.BinarySearch(p.unreadable, after+1)
	unreadable := p.unreadable[passed:]
	admitted := func(m *message) bool {
		if p.lossless() {
			return m.position <= p.end() && p.quota.admitsAged(&a.carried, m.size)
		}
		return p.quota.admits(&a.carried, m.size)
	}
	for m := owed.take(admitted); m != nil; m = owed.take(admitted) {
		through := m.position
		if len(unreadable) > 0 {
			through = min(through, unreadable[0]-1)
		}
		if err := p.keep(&a, m, through); err != nil {
			return err
		}
	}
	if owed.count+len(unreadable) == 0 {
		return nil
	}
	if p.lossless() && owed.count > 0 {
		first := owed.takeOldest().position
		if len(unreadable) > 0 { // Its loss can be counted only when the whole part is trimmed.
			first = min(first, unreadable[0])
		}
		p.block(a.owner, first-1)
		return nil
	}
	next := p.owedTo(a.owner)
	next.Through, next.Lost = p.through.Position, uint64(owed.count+len(unreadable))
	return p.addToSweep(schema.HoldSize(a.owner))
}

func (p *Plan) keep(a *account, m *message, through ident.Position) error {
	next := p.owedTo(a.owner)
	next.Keep, next.Through = append(next.Keep, m.position), max(next.Through, through)
	a.carried.Count, a.carried.Size = a.carried.Count+1, a.carried.Size+m.size
	cost := schema.HoldSize(a.owner)
	if !m.kept {
		m.kept, cost = true, cost+m.size
	}
	p.quota.add(a.carried, cost)
	return p.addToSweep(cost)
}

// owedTo returns owner's item in the next sweep, and adds one if needed.
func (p *Plan) owedTo(owner entry.Owner) *entry.OwedMessages {
	if n := len(p.next.Owed); n == 0 || p.next.Owed[n-1].Owner != owner {
		p.next.Owed = append(p.next.Owed, entry.OwedMessages{Owner: owner})
	}
	return &p.next.Owed[len(p.next.Owed)-1]
}
