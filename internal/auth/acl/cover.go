package acl

import (
	"strings"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// unnamedLevel is a level that no rule can name, so only wildcards match it.
const unnamedLevel = "++"

// MayReadAll reports whether every topic that a valid filter matches may be read.
func (r *Rights) MayReadAll(filter string) bool {
	return r == nil || !r.anyTopic(filter, deny, func(m matches) bool { return !m.allows(read, deny) })
}

// anyTopic reports whether a valid filter matches a topic whose verdict is wanted. Being wanted
// may depend on the match of one rule of the given kind, and on other rules' not matching.
//
// A rule that matches a topic with unnamed levels matches it with any others in their place. So
// if some topic is wanted, then so is the one with unnamed under all of the filter's wildcards,
// or the one that has there only the levels which that one rule names. Those few are all that
// need judging.
func (r *Rights) anyTopic(filter string, kind access, wanted func(matches) bool) bool {
	candidates, deepest := []string{"#"}, 0
	consider := func(filter string, a access) {
		deepest = max(deepest, topic.Levels(filter))
		if a&kind != 0 {
			candidates = append(candidates, filter)
		}
	}
	if r.own != nil {
		for _, own := range r.own.Filters() {
			a, _ := r.own.Get(own)
			consider(own, a)
		}
	}
	for _, p := range r.patterns {
		consider(p.filter, p.access)
	}
	levels := strings.Split(filter, "/")
	shortest, longest := len(levels), len(levels)
	if levels[len(levels)-1] == "#" { // no rule tells apart the depths past its own
		shortest, longest = shortest-1, max(longest, deepest+1)
	}
	for _, candidate := range candidates {
		named := strings.Split(candidate, "/")
		for depth := shortest; depth <= longest; depth++ {
			if name := sampleTopic(levels, named, depth); name != "" && wanted(r.match(name)) {
				return true
			}
		}
	}
	return false
}

// sampleTopic is the topic of this depth that filter matches, with a rule's levels under its wildcards.
func sampleTopic(filter, rule []string, depth int) string {
	isNamed := func(levels []string, i int) bool { return i < len(levels) && !topic.HasWildcard(levels[i]) }
	levels := make([]string, depth)
	for i := range levels {
		switch {
		case isNamed(filter, i):
			levels[i] = filter[i]
		case isNamed(rule, i) && (i > 0 || !strings.HasPrefix(rule[0], "$")): // a leading wildcard does not reach $
			levels[i] = rule[i]
		default:
			levels[i] = unnamedLevel
		}
	}
	return strings.Join(levels, "/")
}
