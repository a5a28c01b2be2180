package store

import (
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

// History returns a page of a topic's messages in version order, from a point
// that an earlier page gave or that has only Through set. Messages that were not
// late are in version order already, so it merges the topic's index with its refs.
func (s *Store) History(topic string, from state.HistoryPoint) (state.HistoryPage, error) {
	var index topics.Index
	return read(s, func() { index = s.topics.Index(topic) }, func(v *view) (state.HistoryPage, error) {
		if err := v.reaches(from.Through); err != nil {
			return state.HistoryPage{}, err
		}
		inOrder, err := v.inOrder(index, from)
		if err != nil {
			return state.HistoryPage{}, err
		}
		late, err := v.late(topic, from)
		if err != nil {
			return state.HistoryPage{}, err
		}
		return v.merge(inOrder, late, from)
	})
}

// inOrder and late each list one more than a page, so that neither can run out
// during a merge unless it is really at its end.
func (v *view) inOrder(index topics.Index, from state.HistoryPoint) (positions []ident.Position, err error) {
	err = index.Scan(v.tables, from.InOrder, func(slot schema.Slot) bool {
		if slot.Position() > from.Through {
			return false
		}
		if !slot.Late() {
			positions = append(positions, slot.Position())
		}
		return len(positions) <= limits.PageMessages
	})
	return positions, err
}

func (v *view) late(topic string, from state.HistoryPoint) (refs []state.Ref, err error) {
	var after state.Ref
	if from.Late != 0 {
		m, err := v.message(from.Late)
		if err != nil {
			return nil, err
		}
		after = state.Ref{Stamp: m.Stamp, Position: m.Position}
	}
	err = schema.ScanRefs(v.tables, topic, after, func(ref state.Ref) bool {
		if ref.Position <= from.Through {
			refs = append(refs, ref)
		}
		return len(refs) <= limits.PageMessages
	})
	return refs, err
}

func (v *view) merge(inOrder []ident.Position, late []state.Ref, from state.HistoryPoint) (page state.HistoryPage, err error) {
	page.Next = from
	var ahead []*state.Message // the front of inOrder, already read
	for bytes := 0; len(inOrder)+len(late) > 0; {
		if len(page.Messages) == limits.PageMessages || bytes >= limits.PageBytes {
			return page, nil
		}
		if len(ahead) == 0 {
			if ahead, err = v.messages(inOrder); err != nil {
				return state.HistoryPage{}, err
			}
		}
		var m *state.Message
		if len(late) == 0 || len(ahead) > 0 && ahead[0].Stamp.Compare(late[0].Stamp) <= 0 {
			m, ahead, inOrder = ahead[0], ahead[1:], inOrder[1:]
			page.Next.InOrder = m.Position
		} else {
			if m, err = v.message(late[0].Position); err != nil {
				return state.HistoryPage{}, err
			}
			late, page.Next.Late = late[1:], m.Position
		}
		page.Messages, bytes = append(page.Messages, m), bytes+m.Size()
	}
	page.Done = true
	return page, nil
}
