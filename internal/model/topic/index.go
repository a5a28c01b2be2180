package topic

import (
	"strings"

	"github.com/braidmq/braidmq/internal/platform/small"
)

// Index maps filters to values, and finds those that match a name without trying the others. The zero Index is empty.
// It is small enough for each session to have one, and goroutines may read it at the same time.
type Index[V any] struct {
	// literals has the filters without a wildcard, and wildcards is the root of the trie of the others.
	literals  small.Map[string, V]
	wildcards *branch[V]
}

// branch is a node of the trie. There is one only where a filter ends or two filters part, so it may stand for several levels.
type branch[V any] struct {
	// filter is the branch's own if it is occupied, and otherwise one of those below it.
	filter string
	// next is the offset in filter at which the children's levels start. The branch's own levels start at its parent's
	// next. A root whose next is zero has no levels.
	next     int32
	occupied bool
	value    V
	// A child is filed under its first level.
	children   small.Map[string, *branch[V]]
	plus, hash *branch[V]
}

func firstLevel(levels string) string {
	if i := strings.IndexByte(levels, '/'); i >= 0 {
		return levels[:i]
	}
	return levels
}

// childFor returns the child that filter, which goes on below b, would be under, or nil.
func (b *branch[V]) childFor(filter string) (child *branch[V]) {
	switch level := firstLevel(filter[b.next:]); level {
	case "+":
		return b.plus
	case "#":
		return b.hash
	default:
		child, _ = b.children.Get(level)
		return child
	}
}

// setChildFor removes the child if it is nil.
func (b *branch[V]) setChildFor(filter string, child *branch[V]) {
	switch level := firstLevel(filter[b.next:]); {
	case level == "+":
		b.plus = child
	case level == "#":
		b.hash = child
	case child == nil:
		b.children.Delete(level)
	default:
		b.children.Set(level, child)
	}
}

func (b *branch[V]) eachChild(yield func(*branch[V]) bool) {
	if b.plus != nil && !yield(b.plus) || b.hash != nil && !yield(b.hash) {
		return
	}
	for _, child := range b.children.All() {
		if !yield(child) {
			return
		}
	}
}

// endsAt reports whether filter has no levels below b's.
func (b *branch[V]) endsAt(filter string) bool { return len(filter) < int(b.next) }

// commonLevels returns the offset after the last of b's levels that filter has too. They agree up to the offset from.
func (b *branch[V]) commonLevels(filter string, from int32) int32 {
	for from < b.next && int(from) <= len(filter) {
		level := firstLevel(filter[from:])
		if level != firstLevel(b.filter[from:]) {
			break
		}
		from += int32(len(level)) + 1
	}
	return from
}

// Get returns the value stored under exactly this filter.
func (x *Index[V]) Get(filter string) (value V, ok bool) {
	if !HasWildcard(filter) {
		return x.literals.Get(filter)
	}
	b := x.wildcards
	for b != nil && !b.endsAt(filter) {
		b = b.childFor(filter)
	}
	if b == nil || !b.occupied || b.filter != filter {
		return value, false
	}
	return b.value, true
}

// Filters lists the filters, in no order.
func (x *Index[V]) Filters() []string {
	filters := make([]string, 0, x.literals.Len())
	for filter := range x.literals.All() {
		filters = append(filters, filter)
	}
	return x.wildcards.appendFilters(filters)
}

func (b *branch[V]) appendFilters(filters []string) []string {
	if b == nil {
		return filters
	}
	if b.occupied {
		filters = append(filters, b.filter)
	}
	for child := range b.eachChild {
		filters = child.appendFilters(filters)
	}
	return filters
}

// Set stores v under a valid filter.
func (x *Index[V]) Set(filter string, v V) {
	if HasWildcard(filter) {
		x.wildcards = x.wildcards.with(filter, 0, v)
	} else {
		x.literals.Set(filter, v)
	}
}

// with stores v at or below b, which may be nil, and returns what takes b's place. b's levels start at the offset from.
func (b *branch[V]) with(filter string, from int32, v V) *branch[V] {
	if b == nil {
		b = &branch[V]{next: int32(len(filter)) + 1}
	} else if common := b.commonLevels(filter, from); common < b.next {
		parent := &branch[V]{filter: b.filter, next: common}
		parent.setChildFor(b.filter, b)
		b = parent
	}
	if b.endsAt(filter) {
		b.filter, b.value, b.occupied = filter, v, true
	} else {
		b.setChildFor(filter, b.childFor(filter).with(filter, b.next, v))
	}
	return b
}

// Delete removes a filter and reports whether it was there.
func (x *Index[V]) Delete(filter string) bool {
	if !HasWildcard(filter) {
		return x.literals.Delete(filter)
	}
	_, exists := x.Get(filter)
	if exists {
		x.wildcards = x.wildcards.without(filter)
	}
	return exists
}

// without removes a filter that is at or below b, and returns what takes b's place. It leaves no part of the filter's text
// in a branch or a key, where that would keep all of it in memory.
func (b *branch[V]) without(filter string) *branch[V] {
	if b.endsAt(filter) {
		b.value, b.occupied = *new(V), false
	} else {
		rest := b.childFor(filter).without(filter)
		b.setChildFor(filter, nil)
		if rest != nil {
			b.setChildFor(rest.filter, rest)
		}
	}
	if b.occupied || b.children.Len() > 1 && b.filter != filter {
		return b
	}
	var only *branch[V]
	for child := range b.eachChild {
		if only != nil {
			b.filter = child.filter
			return b
		}
		only = child
	}
	return only
}

// Match visits the value of every filter that matches a valid name.
func (x *Index[V]) Match(name string, visit func(V)) {
	if v, ok := x.literals.Get(name); ok {
		visit(v)
	}
	if x.wildcards != nil {
		x.wildcards.match(name, 0, visit)
	}
}

// match visits the filters at and below b, whose levels start at the offset from. name is a topic's remaining levels.
func (b *branch[V]) match(name string, from int32, visit func(V)) {
	if b.next > 0 {
		n, ok := matchStart(b.filter[from:b.next-1], name)
		if !ok || from == 0 && isHidden(name, b.filter) {
			return
		}
		if n == len(name) {
			if b.occupied {
				visit(b.value)
			}
			if b.hash != nil { // "a/#" also matches "a".
				visit(b.hash.value)
			}
			return
		}
		name = name[n+1:]
	}
	if child, ok := b.children.Get(firstLevel(name)); ok {
		child.match(name, b.next, visit)
	}
	if b.plus != nil {
		b.plus.match(name, b.next, visit)
	}
	if b.hash != nil {
		b.hash.match(name, b.next, visit)
	}
}
