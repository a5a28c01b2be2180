package carry

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// message is a message that may be owed to somebody.
type message struct {
	position ident.Position
	size     entry.Size
	topic    string
	version  ident.Version
	// site is zero unless an island can have served the message.
	site ident.Site
	// class is nil if the message matches no filter, and is only in flight.
	class *class
	// kept means that the message is carried over already, so that a further owner adds only the size of a hold.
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

// filter is a topic filter that some owner subscribes to, with the classes of the messages that match it.
type filter struct{ classes []*class }

// class is the messages that match exactly the same filters, and are either all late or all on time. No message is in
// two classes, so a backlog can be counted without visiting its messages, even if filters overlap.
type class struct {
	late     bool
	filters  []*filter
	messages messages
	// wider caches the results of with.
	wider map[*filter]*class
}

// with returns the class of the messages that match c's filters and also f.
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

// selection selects the messages of some classes, each class above a position of its own.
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

// backlog is the messages that one owner is owed. Only the messages that are taken or excluded are ever visited.
type backlog struct {
	selection selection
	runs      runs
	excluded  map[*message]bool
	// count is the number of messages that are neither taken nor excluded.
	count int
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

// exclude removes m from the backlog. It must not be called after take.
func (b *backlog) exclude(m *message) {
	if b.selection.has(m) && !b.excluded[m] {
		b.excluded[m] = true
		b.count--
	}
}

// take removes and returns the oldest message. It returns nil if there is none, or if accept refuses that message.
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

func (b *backlog) takeOldest() *message { return b.take(func(*message) bool { return true }) }

// runs has the remaining messages of each class, as a heap that is ordered by their first position.
type runs []messages

func (r *runs) Len() int           { return len(*r) }
func (r *runs) Less(i, j int) bool { return (*r)[i][0].position < (*r)[j][0].position }
func (r *runs) Swap(i, j int)      { (*r)[i], (*r)[j] = (*r)[j], (*r)[i] }
func (r *runs) Push(run any)       { *r = append(*r, run.(messages)) }

func (r *runs) Pop() any {
	*r = (*r)[:len(*r)-1]
	return nil
}
