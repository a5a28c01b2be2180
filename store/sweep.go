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
func (s *Store) Sweep(terms SweepTerms) error {
	plan, err := read(s, nil, func(v *view) (*carry.Plan, error) {
		// The floor may have been the end of the log, and so be missing from the marks.
		r, through := v.retention, v.retention.Floor
		enough := min(r.Trimmed.Position+limits.PlanMessages, cmp.Or(terms.Through, through.Position))
		var inside []entry.CutPoint
		err := v.marks(r.Trimmed, func(m entry.CutPoint) bool {
			switch {
			case m.Position >= through.Position:
			case m.Position >= enough:
				through = m
			default:
				inside = append(inside, m)
			}
			return m.Position < through.Position
		})
		plan := carry.NewPlan(r, through, terms.Policy, terms.Shipped, s.Site, terms.Commit)
		plan.CarryUpTo(terms.Room)
		if terms.Lossless {
			plan.DropNothing(inside)
		}
		return plan, err
	})
	if err == nil {
		err = s.eachOwner(plan, plan.HearSession, plan.HearGroup)
	}
	if err == nil {
		err = s.readSwept(plan, terms.GiveUp)
	}
	if err == nil && plan.OwesAny() {
		err = s.eachOwner(plan, plan.SettleSession, plan.SettleGroup)
	}
	if err == nil {
		err = plan.Finish()
	}
	if err == nil && plan.Blocker() != nil {
		err = (*BlockedError)(plan.Blocker())
	}
	return err
}

func (s *Store) eachOwner(plan *carry.Plan, session func(carry.Session) error, group func(carry.Group) error) error {
	err := eachPaged(s, session, func(v *view, after *carry.Session) (page []carry.Session, err error) {
		err = schema.ScanSessions(v.tables, "", after.Client, func(client string, stored state.Session) bool {
			page = append(page, carry.Session{Client: client, Session: stored})
			return len(page) < ownersPerView
		})
		for i := 0; err == nil && i < len(page); i++ {
			o := &page[i]
			if o.Held, err = v.held(entry.Owner{Name: o.Client}, o.CarriedOver); err == nil && plan.NeedsSubscriptions(o) {
				o.Subscriptions, err = schema.Subscriptions(v.tables, o.Client)
			}
		}
		return page, err
	})
	if err != nil {
		return err
	}
	return eachPaged(s, group, func(v *view, after *carry.Group) (page []carry.Group, err error) {
		err = schema.ScanGroups(v.tables, "", after.Pattern, func(pattern string, stored *state.Group) bool {
			page = append(page, carry.Group{Pattern: pattern, Group: stored})
			return len(page) < ownersPerView
		})
		for i := 0; err == nil && i < len(page); i++ {
			page[i].Held, err = v.held(entry.Owner{IsGroup: true, Name: page[i].Pattern}, page[i].CarriedOver)
		}
		return page, err
	})
}

func (v *view) held(owner entry.Owner, c state.CarriedOver) (held carry.Held, err error) {
	if c.Count > 0 {
		err = schema.ScanHolds(v.tables, owner, v.retention.Trimmed.Position, func(h schema.Hold) bool {
			held = append(held, h.Position)
			return true
		})
	}
	return held, err
}

// eachPaged visits what list gives, outside any view, until that is nothing.
func eachPaged[T any](s *Store, visit func(T) error, list func(v *view, after *T) ([]T, error)) error {
	for last := new(T); ; {
		page, err := read(s, nil, func(v *view) ([]T, error) { return list(v, last) })
		for i := 0; err == nil && i < len(page); i++ {
			last, err = &page[i], visit(page[i])
		}
		if err != nil || len(page) == 0 {
			return err
		}
	}
}

func (s *Store) readSwept(plan *carry.Plan, giveUp bool) error {
	span := plan.Span()
	for p, through := span.After, span.Through; p < span.Through; {
		var isValue []bool
		run, err := read(s, nil, func(v *view) ([]*state.Message, error) {
			if err := v.has(p, through); err != nil {
				return nil, err
			}
			run, err := v.run(p+1, through, limits.PageBytes)
			if err == nil {
				isValue, err = v.areValues(run)
			}
			return run, err
		})
		damage, isDamage := errors.AsType[*state.UnreadableError](err)
		alone := through == p+1
		switch through = span.Through; {
		case isDamage && giveUp && !alone: // a file that is cut short fails a whole run at its start
			through = max(damage.Position-1, p+1)
		case isDamage && giveUp:
			p++
			plan.Unreadable(p)
		case err != nil:
			return err
		}
		now := s.SteadyNow()
		for i, m := range run {
			if err := plan.Read(m, isValue[i], now); err != nil {
				return err
			}
			p++
		}
	}
	return nil
}

// areValues tells which messages are their topic's retained value, and not yet carried over as that.
func (v *view) areValues(messages []*state.Message) ([]bool, error) {
	are := make([]bool, len(messages))
	for i, m := range messages {
		if m.Retain && !m.Superseded && len(m.Payload) > 0 {
			value, err := schema.GetValue(v.tables, &v.retention, m.Topic)
			if err == nil && value.Position == m.Position {
				var carried schema.Carried
				carried, err = schema.GetCarried(v.tables, m.Position)
				are[i] = !carried.IsValue
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return are, nil
}
