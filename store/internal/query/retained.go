package query

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// maxRewind bounds how many messages a search goes back in a topic's history.
const maxRewind = 64

// Retained returns a page of the values that matched filter when the log ended at position at, for the topics that sort
// above after. A reader that follows the log from at therefore sees each value before those that replace it. A value is
// left out if it has since been replaced over maxRewind times, or replaced and trimmed.
func (r Reader) Retained(filter, after string, at ident.Position) (state.RetainedPage, error) {
	return Read(r.Store, func(v *View) (state.RetainedPage, error) {
		if err := v.checkLogged(at); err != nil {
			return state.RetainedPage{}, err
		}
		page := state.RetainedPage{Last: after, Done: true}
		v.deadline = r.Turn.Deadline()
		var readErr error
		left, bytes := pageOfNames, 0
		err := nameTable{View: v, ofValues: true}.walk(filter, after, func(name string, value state.Value, matches bool) bool {
			var m *state.Message
			if matches && value.Position == 0 { // The filter names this topic, so walk has not read its value.
				m, readErr = v.valueOf(name, at)
			} else if matches {
				m, readErr = v.valueAt(name, value, at)
			}
			if m != nil {
				page.Messages, bytes = append(page.Messages, m), bytes+m.Size()
			}
			page.Last, page.Done = name, left.spend(matches) && bytes < limits.PageBytes && (!matches || !v.mustEndPage())
			return page.Done && readErr == nil
		})
		return page, cmp.Or(err, readErr)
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

// valueOf returns the retained value that a topic had when the log ended at position at, or nil.
func (v *View) valueOf(topic string, at ident.Position) (*state.Message, error) {
	value, err := schema.GetValue(v.Tables, &v.Retention, topic)
	if err != nil {
		return nil, err
	}
	return v.valueAt(topic, value, at)
}

// valueAt is valueOf for a topic whose latest retained write is known. It rewinds from there, write by write.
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
			v.rewindSpace.take(m)
			p = m.Replaces
		case len(m.Payload) == 0:
			return nil, nil
		default:
			return m, nil
		}
	}
	return nil, nil
}

const (
	// stepsPerSeek is how many topics a scan passes in about the time that a seek takes.
	stepsPerSeek = 16
	// listedValueBytes bounds the values of one page. Each is read whole, to verify its checksum.
	listedValueBytes = 4 * limits.MiB
)

// ListTopics returns one page of the topics under a prefix, with their retained values. Topics that go on below the
// next level are listed as one branch, which costs at most one seek.
func (r Reader) ListTopics(q state.NameQuery) (state.TreePage, error) {
	return Read(r.Store, func(v *View) (page state.TreePage, _ error) {
		all, err := nameTable{View: v}.listLevel(q)
		if err != nil {
			return page, err
		}
		values, err := nameTable{View: v, ofValues: true}.listLevel(q)
		if err != nil {
			return page, err
		}
		nameBytes, valueBytes := 0, 0
		for i, name := range slices.Sorted(maps.Keys(all)) {
			if i == q.Limit || nameBytes >= limits.PageBytes || valueBytes >= listedValueBytes {
				page.Next = page.Nodes[i-1].Name
				break
			}
			node := treeNode(q.Prefix, name)
			if value, has := values[name]; has && !node.IsBranch {
				node.Value, err = v.valueAt(name, value, v.Head)
				// One damaged value must not hide its neighbours.
				_, node.Unreadable = errors.AsType[*state.UnreadableError](v.Health.ReadFailed(err))
				if err != nil && !node.Unreadable {
					return page, err
				}
			}
			if node.Value != nil {
				valueBytes += len(node.Value.Payload)
			}
			page.Nodes, nameBytes = append(page.Nodes, node), nameBytes+len(name)
		}
		return page, nil
	})
}

// listLevel returns the first tree nodes of q's level, with their values: if possible, one more than a page can take.
func (t nameTable) listLevel(q state.NameQuery) (map[string]state.Value, error) {
	found, size := map[string]state.Value{}, 0
	for last, seek := q.After, true; seek; {
		seek = false
		steps := 0
		err := t.scan(q.Prefix, pastBranch(q.Prefix, last), func(name string, value state.Value) bool {
			node := treeNode(q.Prefix, name)
			if node.Name == last {
				steps++
				seek = steps == stepsPerSeek
				return !seek
			}
			more := len(found) < q.Limit && size < limits.PageBytes
			found[node.Name], last, steps, size = value, node.Name, 0, size+len(node.Name)
			return more
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// treeNode returns the node under prefix that lists a topic: the topic itself, or its branch.
func treeNode(prefix, name string) state.TreeNode {
	rest, under := strings.CutPrefix(name, prefix)
	if level, _, deeper := strings.Cut(rest, "/"); under && deeper {
		return state.TreeNode{Name: name[:len(prefix)+len(level)+1], IsBranch: true}
	}
	return state.TreeNode{Name: name}
}

// pastBranch returns a key that sorts after every topic of name's tree node.
func pastBranch(prefix, name string) string {
	if node := treeNode(prefix, name); node.IsBranch {
		return node.Name + afterAll
	}
	return name
}
