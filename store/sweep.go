package store

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/carry"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// ownersPerView keeps a sweep's reads short, since it commits between them.
const ownersPerView = 256

// SweepTerms are the leader's part in a sweep.
type SweepTerms struct {
	Policy state.Policy
	// Shipped is a version that every member has shipped past.
	Shipped ident.Version
	// Through, if not zero, ends the sweep at the first mark at or above it.
	Through ident.Position
	// Lossless keeps in the log what is owed and cannot be carried over, and all that follows it.
	// The sweep then returns a *BlockedError. Without it, what is beyond the quotas is dropped.
	Lossless bool
	// Room lifts the quotas for as long as all that is carried over for sessions and groups is less.
	Room entry.Size
	// GiveUp counts an unreadable message as lost to all who may have been owed it.
	// Without it, the sweep fails with a *state.UnreadableError.
	GiveUp bool
	// Commit returns once the command is applied to this store.
	Commit func(entry.Command) error
}

// BlockedError says that a lossless sweep has ended early. It has committed what it could.
type BlockedError struct {
	Owner entry.Owner
	// After is the position above which Owner needs the log.
	After ident.Position
}

func (e *BlockedError) Error() string {
	return fmt.Sprintf("%.200q needs the log above position %d", e.Owner.Name, e.After)
}

// Sweep works out what is still needed of the next part of the log below the floor, and
// commits that, and then that the part is gone. It reads beside Apply. If it is cut
// short, this node or another can begin again.
func (p planner) Sweep(terms SweepTerms) error {
	plan, err := query.Read(p.views, func(v *query.View) (*carry.Plan, error) {
		// The floor may have been the end of the log, and so be missing from the marks.
		r, through := v.Retention, v.Retention.Floor
		enough := min(r.Trimmed.Position+limits.PlanMessages, cmp.Or(terms.Through, through.Position))
		var inside []entry.CutPoint
		err := marks(v, r.Trimmed, func(m entry.CutPoint) bool {
			switch {
			case m.Position >= through.Position:
			case m.Position >= enough:
				through = m
			default:
				inside = append(inside, m)
			}
			return m.Position < through.Position
		})
		plan := carry.NewPlan(r, through, terms.Policy, terms.Shipped, p.views.Site, terms.Commit)
		plan.CarryUpTo(terms.Room)
		if terms.Lossless {
			plan.DropNothing(inside)
		}
		return plan, err
	})
	if err == nil {
		err = p.eachOwner(plan, plan.HearSession, plan.HearGroup)
	}
	if err == nil {
		err = p.readSwept(plan, terms.GiveUp)
	}
	if err == nil && plan.OwesAny() {
		err = p.eachOwner(plan, plan.SettleSession, plan.SettleGroup)
	}
	if err == nil {
		err = plan.Finish()
	}
	if err == nil && plan.Blocker() != nil {
		err = (*BlockedError)(plan.Blocker())
	}
	return err
}

func (p planner) eachOwner(plan *carry.Plan, session func(carry.Session) error, group func(carry.Group) error) error {
	err := eachPaged(p.views, session, func(v *query.View, after *carry.Session) (page []carry.Session, err error) {
		err = schema.ScanSessions(v.Tables, "", after.Client, func(client string, stored state.Session) bool {
			page = append(page, carry.Session{Client: client, Session: stored})
			return len(page) < ownersPerView
		})
		for i := 0; err == nil && i < len(page); i++ {
			o := &page[i]
			if o.Held, err = held(v, entry.Owner{Name: o.Client}, o.CarriedOver); err == nil && plan.NeedsSubscriptions(o) {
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
			page[i].Held, err = held(v, entry.Owner{IsGroup: true, Name: page[i].Pattern}, page[i].CarriedOver)
		}
		return page, err
	})
}

func held(v *query.View, owner entry.Owner, c state.CarriedOver) (held carry.Held, err error) {
	if c.Count > 0 {
		err = schema.ScanHolds(v.Tables, owner, v.Retention.Trimmed.Position, func(h schema.Hold) bool {
			held = append(held, h.Position)
			return true
		})
	}
	return held, err
}

// eachPaged visits what list gives, outside any view, until that is nothing.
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

func (p planner) readSwept(plan *carry.Plan, giveUp bool) error {
	span := plan.Span()
	for after, through := span.After, span.Through; after < span.Through; {
		var isValue []bool
		run, err := query.Read(p.views, func(v *query.View) ([]*state.Message, error) {
			if err := v.CheckRange(after, through); err != nil {
				return nil, err
			}
			run, err := v.ReadRange(after+1, through, limits.PageBytes)
			if err == nil {
				isValue, err = areValues(v, run)
			}
			return run, err
		})
		damage, isDamage := errors.AsType[*state.UnreadableError](err)
		alone := through == after+1
		through = span.Through
		switch {
		case isDamage && giveUp && !alone: // a file that is cut short fails a whole run at its start
			through = max(damage.Position-1, after+1)
		case isDamage && giveUp:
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

// areValues tells which messages are their topic's retained value, and not yet carried over as that.
func areValues(v *query.View, messages []*state.Message) ([]bool, error) {
	are := make([]bool, len(messages))
	for i, m := range messages {
		if m.Retain && !m.Superseded && len(m.Payload) > 0 {
			value, err := schema.GetValue(v.Tables, &v.Retention, m.Topic)
			if err == nil && value.Position == m.Position {
				var carried schema.Carried
				carried, err = schema.GetCarried(v.Tables, m.Position)
				are[i] = !carried.IsValue
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return are, nil
}
