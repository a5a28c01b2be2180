package store

import (
	"cmp"
	"errors"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/carry"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// floorSteps is how many moves of the floor replace the whole log. Each reads every session, and may cut a replay short.
	floorSteps = 16
	// maxAgeStep bounds one move, so that a long retention period is not exceeded by hours.
	maxAgeStep = 10 * time.Minute
	// Messages younger than minAge always stay, so that a subscriber that keeps up has time to commit its progress.
	minAge = time.Second
	// maxSweepDelay bounds the pause between raising the floor and sweeping, in which a replay from there can start.
	maxSweepDelay = 5 * time.Second
)

// planner works out, on the leader, the commands that drop old messages. internal/rules/retention.go describes the steps.
type planner struct{ views query.Store }

// NextFloor returns where policy wants the floor at the commit time now, or zero until the log exceeds it by a step.
func (p planner) NextFloor(policy state.Policy, now ident.CommitTime) (entry.CutPoint, error) {
	return query.Read(p.views, func(v *query.View) (entry.CutPoint, error) {
		floor, tail := v.Retention.Floor, v.Retention.Tail
		if floor == tail {
			return entry.CutPoint{}, nil
		}
		size := carry.LogSize(policy, v.Retention.Owed)
		olderThan := func(cut entry.CutPoint, age ident.CommitTime) bool {
			return v.Skips.RunTime(cut.Time)+ident.RunTime(age) <= v.Skips.RunTime(now)
		}
		var next entry.CutPoint
		err := visitCutPoints(v, floor, func(cut entry.CutPoint) bool {
			left, age, spare := tail.Size-max(floor.Size, next.Size), millis(policy.Age), entry.Size(0)
			if next.Position == 0 { // The floor starts to move only once the log exceeds the policy by a step.
				age, spare = age+millis(ageStep(policy)), policy.Size/floorSteps
			}
			withinPolicy := left-min(left, spare) <= size && !olderThan(cut, age)
			if withinPolicy || !olderThan(cut, millis(minAge)) {
				return false
			}
			next = cut
			return true
		})
		return next, err
	})
}

func millis(d time.Duration) ident.CommitTime { return ident.CommitTime(d.Milliseconds()) }

func ageStep(policy state.Policy) time.Duration { return min(policy.Age/floorSteps, maxAgeStep) }

// visitCutPoints visits the places above after at which the log can be cut, including its end.
func visitCutPoints(v *query.View, after entry.CutPoint, visit func(entry.CutPoint) bool) error {
	more := true
	err := schema.ScanCutPoints(v.Tables, after, func(cut entry.CutPoint) bool {
		more = visit(cut)
		return more
	})
	if err == nil && more && after.Position < v.Head {
		visit(v.Retention.Tail)
	}
	return err
}

// Excess returns the position up to which the log must be trimmed to fit its size, or zero if it fits. It counts the part
// that lossless sweeps have kept below the floor. Like the floor, it moves in steps.
func (p planner) Excess(policy state.Policy) (ident.Position, error) {
	return query.Read(p.views, func(v *query.View) (through ident.Position, _ error) {
		r, size := v.Retention, carry.LogSize(policy, v.Retention.Owed)
		kept := r.Tail.Size - r.Trimmed.Size
		if r.Trimmed == r.Floor || kept-min(kept, policy.Size/floorSteps) <= size {
			return 0, nil
		}
		err := visitCutPoints(v, r.Trimmed, func(cut entry.CutPoint) bool {
			through = min(cut.Position, r.Floor.Position)
			return through < r.Floor.Position && r.Tail.Size-cut.Size > size
		})
		return through, err
	})
}

// RoomForOwed returns how much of the policy's size the history above the floor leaves unused. A sweep of the Excess may
// carry over that much, so history that is past its age never displaces a message that is owed.
func RoomForOwed(r state.Retention, policy state.Policy) entry.Size {
	return policy.Size - min(policy.Size, r.Tail.Size-r.Floor.Size)
}

// SweepDue returns when to sweep the part below the floor, unless the floor moves before then.
func SweepDue(r state.Retention, policy state.Policy) ident.CommitTime {
	return r.FloorRaisedAt + millis(min(ageStep(policy), maxSweepDelay))
}

// ownersPerView is how many sessions or groups a sweep reads in one view. It commits between views.
const ownersPerView = 256

// SweepTerms are what the leader decides about a sweep.
type SweepTerms struct {
	Policy state.Policy
	// Shipped is a version that every member has shipped past. Only tombstones up to it may be forgotten.
	Shipped ident.Version
	// Through, if not zero, ends the sweep at the first cut point at or above it.
	Through ident.Position
	// Lossless ends the sweep, with a *BlockedError, before the first message that is owed and cannot be carried over.
	// Without it, the sweep drops what exceeds the quotas.
	Lossless bool
	// Room lifts the quotas while the total carried over for sessions and groups is below it.
	Room entry.Size
	// GiveUp counts an unreadable message as lost, where the sweep would otherwise fail with a *state.UnreadableError.
	GiveUp bool
	// Commit commits a command, and returns once this store has applied it.
	Commit func(entry.Command) error
}

// BlockedError says that a lossless sweep has ended early. It has committed what it could.
type BlockedError = carry.BlockedError

// Sweep plans the next part of the log below the floor, while Apply goes on. It commits which messages to carry over, and
// then that the part is trimmed. If it is interrupted, any leader can begin again.
func (p planner) Sweep(terms SweepTerms) error {
	plan, err := query.Read(p.views, func(v *query.View) (*carry.Plan, error) {
		// The floor may have been the end of the log when it was set, and then is not among the stored cut points.
		r, through := v.Retention, v.Retention.Floor
		enough := min(r.Trimmed.Position+limits.PlanMessages, cmp.Or(terms.Through, through.Position))
		var inside []entry.CutPoint
		err := visitCutPoints(v, r.Trimmed, func(cut entry.CutPoint) bool {
			switch {
			case cut.Position >= through.Position:
			case cut.Position >= enough:
				through = cut
			default:
				inside = append(inside, cut)
			}
			return cut.Position < through.Position
		})
		plan := carry.NewPlan(r, through, terms.Policy, terms.Shipped, p.views.Site, terms.Commit)
		plan.CarryUpTo(terms.Room)
		if terms.Lossless {
			plan.DropNothing(inside)
		}
		return plan, err
	})
	if err == nil {
		err = p.eachOwner(plan, plan.AddSession, plan.AddGroup)
	}
	if err == nil {
		err = p.readSweptPart(plan, terms.GiveUp)
	}
	if err == nil && plan.OwesAny() {
		err = p.eachOwner(plan, plan.PlanSession, plan.PlanGroup)
	}
	if err != nil {
		return err
	}
	return plan.Finish()
}

func (p planner) eachOwner(plan *carry.Plan, session func(carry.Session) error, group func(carry.Group) error) error {
	err := eachPaged(p.views, session, func(v *query.View, after *carry.Session) (page []carry.Session, err error) {
		err = schema.ScanSessions(v.Tables, "", after.Client, func(client string, stored state.Session) bool {
			page = append(page, carry.Session{Client: client, Session: stored})
			return len(page) < ownersPerView
		})
		for i := 0; err == nil && i < len(page); i++ {
			o := &page[i]
			o.Held, err = heldPositions(v, entry.Owner{Name: o.Client}, o.CarriedOver)
			if err == nil && plan.NeedsSubscriptions(o) {
				o.Subscriptions, err = schema.Subscriptions(v.Tables, o.Client)
			}
		}
		return page, err
	})
	if err != nil {
		return err
	}
	return eachPaged(p.views, group, func(v *query.View, after *carry.Group) (page []carry.Group, err error) {
		err = schema.ScanGroups(v.Tables, "", after.Pattern, func(pattern string, stored *state.Group) bool {
			page = append(page, carry.Group{Pattern: pattern, Group: stored})
			return len(page) < ownersPerView
		})
		for i := 0; err == nil && i < len(page); i++ {
			page[i].Held, err = heldPositions(v, entry.Owner{IsGroup: true, Name: page[i].Pattern}, page[i].CarriedOver)
		}
		return page, err
	})
}

func heldPositions(v *query.View, owner entry.Owner, c state.CarriedOver) (held carry.Held, err error) {
	if c.Count > 0 {
		err = schema.ScanHolds(v.Tables, owner, v.Retention.Trimmed.Position, func(h schema.Hold) bool {
			held = append(held, h.Position)
			return true
		})
	}
	return held, err
}

// eachPaged calls list for one page after another, until a page is empty. It visits the items outside any view.
func eachPaged[T any](views query.Store, visit func(T) error, list func(v *query.View, after *T) ([]T, error)) error {
	for last := new(T); ; {
		page, err := query.Read(views, func(v *query.View) ([]T, error) { return list(v, last) })
		for i := 0; err == nil && i < len(page); i++ {
			last, err = &page[i], visit(page[i])
		}
		if err != nil || len(page) == 0 {
			return err
		}
	}
}

func (p planner) readSweptPart(plan *carry.Plan, giveUp bool) error {
	span := plan.Span()
	for after, through := span.After, span.Through; after < span.Through; {
		var isValue []bool
		run, err := query.Read(p.views, func(v *query.View) ([]*state.Message, error) {
			if err := v.CheckRange(after, through); err != nil {
				return nil, err
			}
			run, err := v.ReadRange(after+1, through, limits.PageBytes)
			if err == nil {
				isValue, err = valuesToCarry(v, run)
			}
			return run, err
		})
		unreadable, isUnreadable := errors.AsType[*state.UnreadableError](err)
		alone := through == after+1
		through = span.Through
		switch {
		case isUnreadable && giveUp && !alone: // A truncated file fails a whole run, so read less.
			through = max(unreadable.Position-1, after+1)
		case isUnreadable && giveUp:
			after++
			plan.Unreadable(after)
		case err != nil:
			return err
		}
		now := p.views.SteadyNow()
		for i, m := range run {
			if err := plan.Read(m, isValue[i], now); err != nil {
				return err
			}
			after++
		}
	}
	return nil
}

// valuesToCarry reports for each message whether it is its topic's retained value, and not yet carried over as that.
func valuesToCarry(v *query.View, messages []*state.Message) ([]bool, error) {
	isValue := make([]bool, len(messages))
	for i, m := range messages {
		if m.Retain && !m.Superseded && len(m.Payload) > 0 {
			value, err := schema.GetValue(v.Tables, &v.Retention, m.Topic)
			if err == nil && value.Position == m.Position {
				var carried schema.Carried
				carried, err = schema.GetCarried(v.Tables, m.Position)
				isValue[i] = !carried.IsValue
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return isValue, nil
}
