// Package carry plans which messages to carry over when a part of the log is trimmed: the retained values, and what
// sessions and groups are still owed. Only the leader runs it. It does no I/O, and hands out its decisions as
// entry.Sweep commands for apply to follow. Start with Plan. The caller must
//
//  1. pass every session and group to AddSession and AddGroup,
//  2. pass every position of the Span to Read or Unreadable, in order,
//  3. read every session and group again, and pass them to PlanSession and PlanGroup, and
//  4. call Finish.
//
// The log is read once, and matched against the distinct filters. An owner that is past its quota then costs one
// search, however many messages it loses.
//
// Only the size of the log may cause owed messages to be dropped. For any other reason the caller makes the plan
// lossless with DropNothing. It then ends before the first message that is owed and cannot be carried over, or that a
// replay or a session that cannot be resumed has yet to read.
package carry

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sort"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Plan is the plan for one part of the log. It is not safe for concurrent use.
type Plan struct {
	from    state.Retention
	through entry.CutPoint
	horizon ident.Version
	quota   quota
	sites   state.SiteLookup
	commit  func(entry.Command) error

	// filters has the distinct filters of the owners that are behind, and inflight their deliveries in flight.
	filters  topic.Index[*filter]
	inflight map[ident.Position]bool
	// onTime and late are the classes that match no filter. All other classes are derived from one of them.
	onTime, late class
	// candidates is every message that matches a filter or is in flight.
	candidates messages
	// byClient has the candidates that were published by each client that has a No Local subscription.
	byClient   map[string]messages
	unreadable []ident.Position

	// cutPoints are the places at which a lossless plan can end, and nil for any other plan.
	cutPoints []entry.CutPoint
	blocker   *BlockedError

	// next is the sweep that is being filled, and keys and bytes are its size.
	next  entry.Sweep
	keys  int
	bytes entry.Size
}

// NewPlan begins the plan for the log from r.Trimmed up to through. shipped is a version that every member has shipped
// past. The plan passes each sweep to commit.
func NewPlan(r state.Retention, through entry.CutPoint, policy state.Policy, shipped ident.Version, sites state.SiteLookup, commit func(entry.Command) error) *Plan {
	return &Plan{
		from: r, through: through, horizon: min(shipped, through.Version), quota: newQuota(policy, r.Owed), sites: sites, commit: commit,
		inflight: map[ident.Position]bool{}, late: class{late: true}, byClient: map[string]messages{},
		next: entry.Sweep{Follows: r.Sweep},
	}
}

// BlockedError says that a lossless plan has ended early, because Owner needs the log above the position After.
type BlockedError struct {
	Owner entry.Owner
	After ident.Position
}

func (e *BlockedError) Error() string {
	return fmt.Sprintf("%.200q needs the log above position %d", e.Owner.Name, e.After)
}

// DropNothing makes the plan lossless. cutPoints are those inside its part of the log, in order.
func (p *Plan) DropNothing(cutPoints []entry.CutPoint) {
	p.cutPoints = append([]entry.CutPoint{p.from.Trimmed}, cutPoints...)
}

// CarryUpTo lifts the quotas for as long as the total that is carried over for all owners is below capacity.
func (p *Plan) CarryUpTo(capacity entry.Size) { p.quota.capacity = capacity }

func (p *Plan) lossless() bool { return p.cutPoints != nil }

// end returns the last position that may leave the log, going by the owners that have been seen so far.
func (p *Plan) end() ident.Position {
	if p.blocker != nil {
		return p.blocker.After
	}
	return p.through.Position
}

// block records that owner needs the log above after.
func (p *Plan) block(owner entry.Owner, after ident.Position) {
	if after < p.end() {
		p.blocker = &BlockedError{owner, after}
	}
}

// Span returns the part of the log that the plan is for.
func (p *Plan) Span() state.Span {
	return state.Span{After: p.from.Trimmed.Position, Through: p.through.Position}
}

func (p *Plan) addFilter(pattern string) {
	if _, ok := p.filters.Get(pattern); !ok {
		p.filters.Set(pattern, new(filter))
	}
}

func (p *Plan) classesOf(pattern string) []*class {
	if f, ok := p.filters.Get(pattern); ok {
		return f.classes
	}
	return nil
}

// Read takes the next message of the Span. isValue means that it is its topic's retained value. QoS 0 messages and
// expired ones are owed to nobody.
func (p *Plan) Read(m *state.Message, isValue bool, now ident.SteadyTime) error {
	c := &p.onTime
	if m.Late {
		c = &p.late
	}
	if m.QoS > 0 && !m.Expired(now) {
		p.filters.Match(m.Topic, func(f *filter) { c = c.with(f) })
	}
	if matches := len(c.filters) > 0; matches || p.inflight[m.Position] {
		candidate := &message{position: m.Position, size: schema.CarriedSize(m), topic: m.Topic, version: m.Stamp.Version}
		if !m.AwaitsQuorum {
			candidate.site = p.sites(m.Stamp.Origin)
		}
		p.candidates = append(p.candidates, candidate)
		if matches {
			c.add(candidate)
		}
		if own, ok := p.byClient[m.Client]; ok {
			p.byClient[m.Client] = append(own, candidate)
		}
	}
	if !isValue {
		return nil
	}
	p.next.Values = append(p.next.Values, m.Position)
	return p.addToSweep(schema.CarriedSize(m))
}

// Unreadable takes the place of Read for a damaged message.
func (p *Plan) Unreadable(position ident.Position) { p.unreadable = append(p.unreadable, position) }

// OwesAny reports whether any message may be owed. If not, the caller can skip PlanSession and PlanGroup.
func (p *Plan) OwesAny() bool { return len(p.candidates)+len(p.unreadable) > 0 }

// addToSweep counts one key and some bytes towards the next sweep, and commits that sweep once it is full.
func (p *Plan) addToSweep(bytes entry.Size) error {
	p.keys, p.bytes = p.keys+1, p.bytes+bytes
	if p.keys < limits.SweepKeys && p.bytes < limits.SweepBytes {
		return nil
	}
	return p.flush()
}

func (p *Plan) flush() error {
	sweep := p.next
	sweep.ID = entry.SweepID(rand.Uint64())
	p.next, p.keys, p.bytes = entry.Sweep{Follows: sweep.ID}, 0, 0
	return p.commit(sweep)
}

// Finish commits the last sweep, which trims the part of the log and moves the horizon. If an owner needs some of that
// part, it trims what it can and returns a *BlockedError.
func (p *Plan) Finish() error {
	trimmed, blocked := p.through, error(nil)
	if p.blocker != nil {
		above := sort.Search(len(p.cutPoints), func(i int) bool { return p.cutPoints[i].Position > p.blocker.After })
		trimmed, blocked = p.cutPoints[above-1], p.blocker
	}
	horizon := min(p.horizon, trimmed.Version)
	if trimmed == p.from.Trimmed && horizon <= p.from.Horizon && p.keys == 0 {
		return blocked
	}
	p.next.Trimmed, p.next.Horizon = trimmed, horizon
	return cmp.Or(p.flush(), blocked)
}
