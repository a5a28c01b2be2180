package query

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// maxRewind bounds the search for a topic's earlier value.
const maxRewind = 64

// Retained returns a page of the values that matched filter when the log ended
// at position at, for the topics that sort after after. A reader that follows
// the log from at therefore sees each value before those that replace it. A value
// that has since been replaced more than 64 times, or replaced and then dropped by
// retention, is left out.
func (r Reader) Retained(filter, after string, at ident.Position) (state.RetainedPage, error) {
	return Read(r.Store, func(v *View) (state.RetainedPage, error) {
		if err := v.reaches(at); err != nil {
			return state.RetainedPage{}, err
		}
		page := state.RetainedPage{Last: after, Done: true}
		v.deadline = r.Turn.Deadline()
		var failure error
		left, bytes := pageOfNames, 0
		err := nameTable{View: v, ofValues: true}.walk(filter, after, func(name string, value state.Value, matches bool) bool {
			var m *state.Message
			if matches && value.Position == 0 { // The filter names this topic, so walk has not read its value.
				m, failure = v.valueOf(name, at)
			} else if matches {
				m, failure = v.valueAt(name, value, at)
			}
			if m != nil {
				page.Messages, bytes = append(page.Messages, m), bytes+m.Size()
			}
			page.Last, page.Done = name, left.spend(matches) && bytes < limits.PageBytes && (!matches || !v.overdue())
			return page.Done && failure == nil
		})
		return page, cmp.Or(err, failure)
	})
}

// Value returns a topic's newest retained write, and its message unless it is a tombstone.
func (r Reader) Value(topic string) (state.Value, *state.Message, error) {
	var value state.Value
	m, err := Read(r.Store, func(v *View) (_ *state.Message, err error) {
		if value, err = schema.GetValue(v.Tables, &v.Retention, topic); err != nil {
			return nil, err
		}
		return v.valueAt(topic, value, v.Head)
	})
	return value, m, err
}

func (v *View) valueOf(topic string, at ident.Position) (*state.Message, error) {
	value, err := schema.GetValue(v.Tables, &v.Retention, topic)
	if err != nil {
		return nil, err
	}
	return v.valueAt(topic, value, at)
}

// valueAt walks back from a topic's latest retained write to the one in force at at.
func (v *View) valueAt(topic string, latest state.Value, at ident.Position) (*state.Message, error) {
	if latest.Position <= at && !latest.Exists() {
		return nil, nil
	}
	for p, steps := latest.Position, 0; p != 0 && steps <= maxRewind; steps++ {
		m, err := v.Message(p)
		switch {
		case errors.Is(err, state.ErrPruned) && latest.Position > at:
			return nil, nil
		case errors.Is(err, state.ErrPruned):
			cause := fmt.Errorf("the retained value of %q, at position %d, was too damaged to carry over: replace or delete it", topic, p)
			return nil, &state.UnreadableError{Position: p, Topic: topic, Cause: cause}
		case err != nil:
			return nil, err
		case p > at:
			v.rewinds.take(m)
			p = m.Replaces
		case len(m.Payload) == 0:
			return nil, nil
		default:
			return m, nil
		}
	}
	return nil, nil
}
