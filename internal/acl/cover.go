package acl

import (
	"slices"
	"strings"
)

// MayReadAll reports whether every topic that a valid filter matches may be read.
func (r *Rights) MayReadAll(filter string) bool {
	if r == nil {
		return true
	}
	var live []tail
	if r.own != nil {
		for _, own := range r.own.Filters() {
			a, _ := r.own.Get(own)
			live = append(live, tail{strings.Split(own, "/"), verdict{own: a}})
		}
	}
	for _, p := range r.patterns {
		live = append(live, tail{strings.Split(p.filter, "/"), verdict{patterns: p.access}})
	}
	return coversNext(strings.Split(filter, "/"), live, true)
}

// tail is what is left of a rule that matches the levels chosen so far.
type tail struct {
	levels []string
	says   verdict
}

func isOpen(levels []string) bool { return len(levels) > 0 && levels[0] == "#" }

// covers judges the topics that go on from the levels chosen so far as filter says, or end there.
func covers(filter []string, live []tail) bool {
	if len(filter) > 0 && !isOpen(filter) {
		return coversNext(filter, live, false)
	}
	var v verdict
	settled := true // a further level would leave the same rules
	for _, t := range live {
		if settled = settled && isOpen(t.levels); len(t.levels) == 0 || isOpen(t.levels) {
			v.own, v.patterns = v.own|t.says.own, v.patterns|t.says.patterns
		}
	}
	return v.allows(read) && (len(filter) == 0 || settled || coversNext(filter, live, false))
}

// coversNext chooses one more level. Under a wildcard, each level that a rule names is a case
// of its own, and all other levels are one case.
func coversNext(filter []string, live []tail, first bool) bool {
	var wild []tail
	named := map[string][]tail{}
	for _, t := range live {
		switch {
		case len(t.levels) == 0:
		case t.levels[0] == "#":
			wild = append(wild, t)
		case t.levels[0] == "+":
			wild = append(wild, tail{t.levels[1:], t.says})
		default:
			named[t.levels[0]] = append(named[t.levels[0]], tail{t.levels[1:], t.says})
		}
	}
	// A leading wildcard does not reach a level that starts with $, in a rule or in the filter.
	isHidden := func(level string) bool { return first && strings.HasPrefix(level, "$") }
	wanted, rest := filter[0], filter[1:]
	switch {
	case isHidden(wanted):
		return covers(rest, named[wanted])
	case wanted == "#":
		rest = filter
	case wanted != "+":
		return covers(rest, slices.Concat(wild, named[wanted]))
	}
	if !covers(rest, wild) {
		return false
	}
	for level, rules := range named {
		if !isHidden(level) && !covers(rest, slices.Concat(wild, rules)) {
			return false
		}
	}
	return true
}
