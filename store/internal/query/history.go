package query

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

const (
	// fewLate is how many late messages are read for their versions, instead of being
	// looked for among all the refs of their topic.
	fewLate = 32
	// longRun is how many late slots are too many to pass over again for every page.
	longRun = 4 * limits.PageMessages
)

// history is one topic in version order. Messages that were not late are in that
// order already, so it is the topic's index merged with its refs.
type history struct {
	*View
	index    topics.Index
	skipLate bool
}

// page reads on from t, and reports whether it came to the end. Otherwise it reads at least one.
func (h history) page(t token.Token, slots slots, r *room) (messages []*state.Message, done bool, _ error) {
	ahead, err := h.messages(slots.inOrder, r.bytes)
	if err != nil {
		return nil, false, err
	}
	// Late messages that are newer than all that was read wait for a later page.
	var before *state.Ref
	more := slots.cut || len(ahead) < len(slots.inOrder)
	if more {
		before = new(ahead[len(ahead)-1].Ref())
	}
	late, err := h.late(t, slots, before, r.messages+1)
	if err != nil {
		return nil, false, err
	}
	for len(ahead)+len(late) > 0 && !r.full() {
		var m *state.Message
		if len(late) == 0 || len(ahead) > 0 && ahead[0].Ref().Compare(late[0]) < 0 {
			m, ahead = ahead[0], ahead[1:]
		} else if m, err = h.Message(late[0].Position); err == nil {
			late = late[1:]
		} else {
			return nil, false, err
		}
		r.take(m)
		messages = append(messages, m)
	}
	return messages, !more && len(ahead)+len(late) == 0, nil
}

// slots is the front of a topic's index.
type slots struct {
	inOrder []ident.Position
	// cut means that more may follow inOrder.
	cut bool
	// late are all the late ones, unless the index is cut or they are many.
	late []ident.Position
	many bool
	// lateUntil is the end of a long run of late ones that comes first, or zero.
	lateUntil ident.Position
}

func (h history) slots(t token.Token, limit int) (s slots, err error) {
	newest, err := h.index.Newest(h.Tables)
	if err != nil {
		return s, err
	}
	s.lateUntil, s.many = t.LateUntil, t.LateUntil != 0
	seen := 0
	err = h.index.Scan(h.Tables, max(t.After, t.Within, t.LateUntil), func(slot schema.Slot) bool {
		p := slot.Position()
		if p > t.Live || p > newest && (h.skipLate || s.many) {
			return false
		}
		if s.cut = len(s.inOrder) == limit || len(s.inOrder) > 0 && seen > longRun; s.cut {
			return false
		}
		seen++
		switch {
		case !slot.Late():
			s.inOrder = append(s.inOrder, p)
		case len(s.inOrder) == 0 && seen > longRun:
			s.lateUntil = p
		case len(s.late) < fewLate:
			s.late = append(s.late, p)
		default:
			s.many = true
		}
		return true
	})
	return s, err
}

// late lists up to limit late messages that t has yet to cover, in version order.
func (h history) late(t token.Token, s slots, before *state.Ref, limit int) (refs []state.Ref, err error) {
	inTime := func(ref state.Ref) bool { return before == nil || ref.Compare(*before) < 0 }
	switch {
	case h.skipLate:
	case s.cut || s.many:
		err = schema.ScanRefs(h.Tables, h.index.Topic(), t.Key, func(ref state.Ref) bool {
			if inTime(ref) && ref.Position <= t.Live && !t.Covers(ref) {
				refs = append(refs, ref)
			}
			return inTime(ref) && len(refs) < limit
		})
	default:
		refs, err = h.sorted(s.late)
		refs = slices.DeleteFunc(refs, func(ref state.Ref) bool { return !inTime(ref) || t.Covers(ref) })
	}
	return refs, err
}

// sorted reads messages to put them in version order.
func (h history) sorted(positions []ident.Position) (refs []state.Ref, _ error) {
	for _, p := range positions {
		m, err := h.Message(p)
		if err != nil {
			return nil, err
		}
		refs = append(refs, m.Ref())
	}
	slices.SortFunc(refs, state.Ref.Compare)
	return refs, nil
}

// newest finds where the newest t.Last messages start: above a position, and among
// the late ones above a key. It works back from the end, and reads few of them.
func (h history) newest(t token.Token) (after ident.Position, key token.Key, _ error) {
	n := int(t.Last)
	inOrder, err := h.newestInOrder(t)
	if err != nil {
		return 0, key, err
	}
	late, err := h.newestLate(t, inOrder)
	if err != nil || len(inOrder)+len(late) < n {
		return t.After, key, err
	}
	// The answer is the first k of late and the first n-k of inOrder, for the largest k
	// whose last late message is newer than the first of inOrder that it leaves out.
	least := max(n-len(inOrder), 0)
	k := least + sort.Search(min(n, len(late))-least, func(i int) bool {
		m, failure := h.Message(inOrder[n-least-i-1])
		err = cmp.Or(err, failure)
		return err != nil || late[least+i].Compare(m.Ref()) < 0
	})
	after = t.Live
	if k < n {
		after = inOrder[n-k-1] - 1
	}
	for _, ref := range late[:k] {
		after = min(after, ref.Position-1)
	}
	if k < len(late) {
		key = late[k]
	}
	return after, key, err
}

// newestInOrder lists up to t.Last messages that were not late, newest first.
func (h history) newestInOrder(t token.Token) (inOrder []ident.Position, _ error) {
	newest, err := h.index.Newest(h.Tables)
	if err != nil {
		return nil, err
	}
	err = h.index.ScanBack(h.Tables, min(newest, t.Live), func(slot schema.Slot) bool {
		if slot.Position() > t.After && !slot.Late() {
			inOrder = append(inOrder, slot.Position())
		}
		return slot.Position() > t.After && len(inOrder) < int(t.Last)
	})
	return inOrder, err
}

// newestLate lists the late messages that may be among the newest t.Last, newest
// first. If it leaves out any that t selects, it ends with one that is too old.
func (h history) newestLate(t token.Token, inOrder []ident.Position) (late []state.Ref, _ error) {
	n := int(t.Last)
	if h.skipLate {
		return nil, nil
	}
	if len(inOrder) < n {
		// Nothing would then stop a walk through all the refs from before t.After.
		s, err := h.slots(t, n)
		if err != nil {
			return nil, err
		}
		if !s.cut && !s.many {
			late, err = h.sorted(s.late)
			slices.Reverse(late)
			return late, err
		}
	}
	var (
		oldest     *state.Message
		unreadable error
	)
	err := schema.ScanRefsBack(h.Tables, h.index.Topic(), math.MaxUint64, func(ref state.Ref) bool {
		if oldest == nil && len(inOrder) == n {
			if oldest, unreadable = h.Message(inOrder[n-1]); unreadable != nil {
				return false
			}
		}
		tooOld := oldest != nil && ref.Compare(oldest.Ref()) < 0
		if tooOld || ref.Position > t.After && ref.Position <= t.Live {
			late = append(late, ref)
		}
		return !tooOld && len(late) <= n
	})
	return late, cmp.Or(err, unreadable)
}
