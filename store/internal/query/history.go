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
	// fewLate is the most late messages that are read to learn their versions. With more, the refs are scanned.
	fewLate = 32
	// longRun is the length from which a run of late slots costs too much to skip again for every page.
	longRun = 4 * limits.PageMessages
)

// history reads one topic in version order, by merging the messages of its index that were not late with its refs.
type history struct {
	*View
	index    topics.Index
	skipLate bool
	// newest is the position of the last message that was not late, or zero.
	newest ident.Position
}

func (v *View) historyOf(index topics.Index, skipLate bool) (history, error) {
	newest, err := index.Newest(v.Tables)
	return history{v, index, skipLate, newest}, err
}

// readPage reads the messages after the token t, and reports whether it came to the end. If not, it returns at least one.
func (h history) readPage(t token.Token, slots indexPage, space *pageSpace) (messages []*state.Message, done bool, _ error) {
	inOrder, err := h.readMessages(slots.inOrder, space.bytes)
	if err != nil {
		return nil, false, err
	}
	// Late messages that are newer than all that was read wait for a later page.
	var before *state.Ref
	more := slots.truncated || len(inOrder) < len(slots.inOrder)
	if more {
		before = new(inOrder[len(inOrder)-1].Ref())
	}
	late, err := h.lateRefs(t, slots, before, space.messages+1)
	if err != nil {
		return nil, false, err
	}
	for len(inOrder)+len(late) > 0 && !space.isFull() {
		var m *state.Message
		if len(late) == 0 || len(inOrder) > 0 && inOrder[0].Ref().Compare(late[0]) < 0 {
			m, inOrder = inOrder[0], inOrder[1:]
		} else if m, err = h.Message(late[0].Position); err == nil {
			late = late[1:]
		} else {
			return nil, false, err
		}
		space.take(m)
		messages = append(messages, m)
	}
	return messages, !more && len(inOrder)+len(late) == 0, nil
}

// indexPage is the next part of a topic's index.
type indexPage struct {
	// inOrder are the positions of the messages that were not late.
	inOrder []ident.Position
	// truncated means that more of them may follow.
	truncated bool
	// late are the positions of the late messages. They are incomplete if truncated or manyLate is set.
	late     []ident.Position
	manyLate bool
	// lateUntil, if not zero, is the end of a long run of late messages at the start of this part.
	lateUntil ident.Position
}

// readIndex reads the index from t on, until it has limit messages that were not late.
func (h history) readIndex(t token.Token, limit int) (s indexPage, err error) {
	s.lateUntil, s.manyLate = t.LateUntil, t.LateUntil != 0
	seen := 0
	err = h.index.Scan(h.Tables, max(t.After, t.TopicAfter, t.LateUntil), func(slot schema.Slot) bool {
		p := slot.Position()
		if p > t.ReplayEnd || p > h.newest && (h.skipLate || s.manyLate) {
			return false
		}
		if s.truncated = len(s.inOrder) == limit || len(s.inOrder) > 0 && seen > longRun; s.truncated {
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
			s.manyLate = true
		}
		return true
	})
	return s, err
}

// lateRefs lists, in version order, up to limit late messages that t does not cover and that are older than before.
func (h history) lateRefs(t token.Token, s indexPage, before *state.Ref, limit int) (refs []state.Ref, err error) {
	isOnPage := func(ref state.Ref) bool { return before == nil || ref.Compare(*before) < 0 }
	switch {
	case h.skipLate:
	case s.truncated || s.manyLate:
		err = schema.ScanRefs(h.Tables, h.index.Topic(), t.Key, func(ref state.Ref) bool {
			if isOnPage(ref) && ref.Position <= t.ReplayEnd && !t.Covers(ref) {
				refs = append(refs, ref)
			}
			return isOnPage(ref) && len(refs) < limit
		})
	default:
		refs, err = h.sortedRefs(s.late)
		refs = slices.DeleteFunc(refs, func(ref state.Ref) bool { return !isOnPage(ref) || t.Covers(ref) })
	}
	return refs, err
}

func (h history) sortedRefs(positions []ident.Position) (refs []state.Ref, _ error) {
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

// startOfNewest finds where the topic's newest t.Last messages start: they are above the position after, and the late
// ones among them are also newer than key. It works back from the end, and reads few messages.
func (h history) startOfNewest(t token.Token) (after ident.Position, key token.Key, _ error) {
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
		m, readErr := h.Message(inOrder[n-least-i-1])
		err = cmp.Or(err, readErr)
		return err != nil || late[least+i].Compare(m.Ref()) < 0
	})
	after = t.ReplayEnd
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
	err := h.index.ScanBack(h.Tables, min(h.newest, t.ReplayEnd), func(slot schema.Slot) bool {
		if slot.Position() > t.After && !slot.Late() {
			inOrder = append(inOrder, slot.Position())
		}
		return slot.Position() > t.After && len(inOrder) < int(t.Last)
	})
	return inOrder, err
}

// newestLate lists the late messages that may be among the newest t.Last, newest first. If it leaves out any in t's
// range, the list ends with one that is too old to be among them.
func (h history) newestLate(t token.Token, inOrder []ident.Position) (late []state.Ref, _ error) {
	n := int(t.Last)
	if h.skipLate {
		return nil, nil
	}
	if len(inOrder) < n {
		// With too few messages in order, the scan below would go through all the refs. So try the index first.
		s, err := h.readIndex(t, n)
		if err != nil {
			return nil, err
		}
		if !s.truncated && !s.manyLate {
			late, err = h.sortedRefs(s.late)
			slices.Reverse(late)
			return late, err
		}
	}
	var oldest *state.Message
	var readErr error
	err := schema.ScanRefsBack(h.Tables, h.index.Topic(), math.MaxUint64, func(ref state.Ref) bool {
		if oldest == nil && len(inOrder) == n {
			if oldest, readErr = h.Message(inOrder[n-1]); readErr != nil {
				return false
			}
		}
		tooOld := oldest != nil && ref.Compare(oldest.Ref()) < 0
		if tooOld || ref.Position > t.After && ref.Position <= t.ReplayEnd {
			late = append(late, ref)
		}
		return !tooOld && len(late) <= n
	})
	return late, cmp.Or(err, readErr)
}
