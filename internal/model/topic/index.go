package topic

import (
	"maps"
	"slices"
	"strings"
)

// Index maps filters to values, and finds those that match a name without trying the others. The zero Index is empty.
type Index[V any] struct {
	values    map[string]V
	wildcards branch[V]
}

// branch is a node in the trie of the filters that have a wildcard.
type branch[V any] struct {
	// children has the literal levels. A map for the wildcards alone would take most of a filter's memory.
	children   map[string]*branch[V]
	plus, hash *branch[V]
	value      V
	occupied   bool
}

func (b *branch[V]) child(level string) *branch[V] {
	switch level {
	case "+":
		return b.plus
	case "#":
		return b.hash
	}
	return b.children[level]
}

// setChild removes the level if child is nil.
func (b *branch[V]) setChild(level string, child *branch[V]) {
	switch {
	case level == "+":
		b.plus = child
	case level == "#":
		b.hash = child
	case child == nil:
		delete(b.children, level)
	case b.children == nil:
		b.children = map[string]*branch[V]{level: child}
	default:
		b.children[level] = child
	}
}

func (b *branch[V]) isLeaf() bool { return len(b.children) == 0 && b.plus == nil && b.hash == nil }

// Get returns the value stored under exactly this filter.
func (x *Index[V]) Get(filter string) (V, bool) {
	v, ok := x.values[filter]
	return v, ok
}

// Filters lists the filters, in no order.
func (x *Index[V]) Filters() []string {
	return slices.AppendSeq(make([]string, 0, len(x.values)), maps.Keys(x.values))
}

// Set stores v under a valid filter.
func (x *Index[V]) Set(filter string, v V) {
	if x.values == nil {
		x.values = map[string]V{}
	}
	x.values[filter] = v
	if !HasWildcard(filter) {
		return
	}
	b := &x.wildcards
	for level := range strings.SplitSeq(filter, "/") {
		child := b.child(level)
		if child == nil {
			child = new(branch[V])
			b.setChild(level, child)
		}
		b = child
	}
	b.value, b.occupied = v, true
}

// Delete removes a filter and reports whether it was there.
func (x *Index[V]) Delete(filter string) bool {
	if _, ok := x.values[filter]; !ok {
		return false
	}
	delete(x.values, filter)
	if HasWildcard(filter) {
		x.wildcards.remove(filter)
	}
	return true
}

func (b *branch[V]) remove(filter string) {
	level, rest, more := strings.Cut(filter, "/")
	child := b.child(level)
	if more {
		child.remove(rest)
	} else {
		child.value, child.occupied = *new(V), false
	}
	if !child.occupied && child.isLeaf() {
		b.setChild(level, nil)
	}
}

// Match visits the value of every filter that matches a valid name.
func (x *Index[V]) Match(name string, visit func(V)) {
	if v, ok := x.values[name]; ok {
		visit(v)
	}
	if !x.wildcards.isLeaf() {
		x.wildcards.match(name, !isSystem(name), visit)
	}
}

// match visits the filters below b that match name, which is the remaining levels of a topic.
func (b *branch[V]) match(name string, allowWildcards bool, visit func(V)) {
	level, rest, more := strings.Cut(name, "/")
	b.children[level].enter(rest, more, visit)
	if allowWildcards {
		b.plus.enter(rest, more, visit)
		b.hash.report(visit)
	}
}

// enter continues a match at b, which has matched one level. more is false if that was the last level.
func (b *branch[V]) enter(rest string, more bool, visit func(V)) {
	switch {
	case b == nil:
	case more:
		b.match(rest, true, visit)
	default:
		b.report(visit)
		b.hash.report(visit)
	}
}

func (b *branch[V]) report(visit func(V)) {
	if b != nil && b.occupied {
		visit(b.value)
	}
}
