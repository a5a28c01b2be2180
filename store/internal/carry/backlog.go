package carry

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// message is one that somebody may be owed.
type message struct {
	position ident.Position
	size     entry.Size
	topic    string
	version  ident.Version
	// site is zero unless an island can have served the message.
	site ident.Site
	// class is nil if it is only in flight.
	class *class
	// kept means that an earlier claim of this plan has paid for its body.
	kept bool
}

// messages are in position order.
type messages []*message

func (ms messages) find(position ident.Position) (int, bool) {
	return slices.BinarySearchFunc(ms, position, func(m *message, p ident.Position) int { return cmp.Compare(m.position, p) })
}

func (ms messages) above(position ident.Position) messages {
	start, _ := ms.find(position + 1)
	return ms[start:]
}

// filter is one that somebody listens to.
type filter struct{ classes []*class }

// class is the messages that match the same filters, and are all late or all not. No
// message is in two, so what overlapping filters are owed is counted without visiting it.
type class struct {
	late     bool
	filters  []*filter
	messages messages
	wider    map[*filter]*class
}

// with is the class of the messages that match f as well.
func (c *class) with(f *filter) *class {
	if c.wider == nil {
		c.wider = map[*filter]*class{}
	}
	if c.wider[f] == nil {
		c.wider[f] = &class{late: c.late, filters: append(slices.Clip(c.filters), f)}
	}
	return c.wider[f]
}

func (c *class) add(m *message) {
	m.class, c.messages = c, append(c.messages, m)
	if len(c.messages) == 1 {
		for _, f := range c.filters {
			f.classes = append(f.classes, c)
		}
	}
}

// selection selects the messages of some classes, each above a position.
type selection map[*class]ident.Position

func (s selection) extend(c *class, after ident.Position) {
	if known, ok := s[c]; !ok || after < known {
		s[c] = after
	}
}

func (s selection) has(m *message) bool {
	after, ok := s[m.class]
	return ok && m.position > after
}

// backlog is what one owner is owed. It costs what is taken from it or left out.
type backlog struct {
	selection selection
	runs      runs
	excluded  map[*message]bool
	count     int
}

func newBacklog(s selection) *backlog {
	b := &backlog{selection: s, excluded: map[*message]bool{}}
	for c, after := range s {
		if run := c.messages.above(after); len(run) > 0 {
			b.runs, b.count = append(b.runs, run), b.count+len(run)
		}
	}
	heap.Init(&b.runs)
	return b
}

// exclude must come before any take.
func (b *backlog) exclude(m *message) {
	if b.selection.has(m) && !b.excluded[m] {
		b.excluded[m] = true
		b.count--
	}
}

// take removes the oldest message if there is one that accept agrees to.
func (b *backlog) take(accept func(*message) bool) *message {
	for b.count > 0 {
		m := b.runs[0][0]
		if !b.excluded[m] && !accept(m) {
			break
		}
		b.runs[0] = b.runs[0][1:]
		if len(b.runs[0]) == 0 {
			heap.Pop(&b.runs)
		} else {
			heap.Fix(&b.runs, 0)
		}
		if !b.excluded[m] {
			b.count--
			return m
		}
	}
	return nil
}

// takeOldest removes the oldest message, if there is one.
func (b *backlog) takeOldest() *message { return b.take(func(*message) bool { return true }) }

// runs is a heap by first position.
type runs []messages

func (r *runs) Len() int           { return len(*r) }
func (r *runs) Less(i, j int) bool { return (*r)[i][0].position < (*r)[j][0].position }
func (r *runs) Swap(i, j int)      { (*r)[i], (*r)[j] = (*r)[j], (*r)[i] }
func (r *runs) Push(run any)       { *r = append(*r, run.(messages)) }

func (r *runs) Pop() any {
	*r = (*r)[:len(*r)-1]
	return nil
}
