package acl

import (
	"strings"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// Rights are one client's. Nil Rights allow everything.
type Rights struct {
	// own is nil if the user has no rules.
	own      *topic.Index[access]
	patterns []rule
}

// Client is whose rights are asked for.
type Client struct {
	// User is "" for an anonymous client.
	User, ID string
	// Authenticated means that a credential has proved User, which the client has thus not chosen.
	Authenticated bool
}

// For returns the rights of a client. A nil File gives nil.
func (f *File) For(c Client) *Rights {
	if f == nil {
		return nil
	}
	r := &Rights{own: f.users[c.User]}
	if strings.ContainsAny(c.User+c.ID, "+#") { // as in Mosquitto, no pattern is theirs
		return r
	}
	names := strings.NewReplacer("%u", c.User, "%c", c.ID)
	for _, p := range f.patterns {
		if p.accepts("%u", c.User, c.Authenticated) && p.accepts("%c", c.ID, false) {
			r.patterns = append(r.patterns, rule{names.Replace(p.filter), p.access})
		}
	}
	return r
}

// accepts reports whether a name may fill in a placeholder. A name of several levels that a client
// has chosen fills in only a deny, or the client could pick its way into another's topics.
func (pattern rule) accepts(placeholder, name string, authenticated bool) bool {
	return !strings.Contains(pattern.filter, placeholder) ||
		name != "" && (authenticated || pattern.access&(deny|denyReplay) != 0 || !strings.Contains(name, "/"))
}

// MayRead judges a topic name.
func (r *Rights) MayRead(name string) bool { return r == nil || r.match(name).allows(read, deny) }

// MayWrite judges a topic name.
func (r *Rights) MayWrite(name string) bool { return r == nil || r.match(name).allows(write, deny) }

// MayReplay judges a message from a topic's history. The topic itself must be readable too.
func (r *Rights) MayReplay(name string) bool {
	if r == nil {
		return true
	}
	m := r.match(name)
	return m.allows(read, deny) && m.allows(replay, denyReplay)
}

// matches is what the user's own rules, and the patterns, say of one topic.
type matches struct{ own, patterns access }

// allows goes by the first of: own deny, own allow, pattern deny, pattern allow.
func (m matches) allows(wanted, denial access) bool {
	return m.own&denial == 0 && (m.own&wanted != 0 || m.patterns&denial == 0 && m.patterns&wanted != 0)
}

func (r *Rights) match(name string) (m matches) {
	if r.own != nil {
		r.own.Match(name, func(a access) { m.own |= a })
	}
	for _, p := range r.patterns {
		if topic.Match(p.filter, name) {
			m.patterns |= p.access
		}
	}
	return m
}

// MayReadAll reports whether every topic that a valid filter matches may be read.
func (r *Rights) MayReadAll(filter string) bool {
	return r == nil || !r.anyTopic(filter, deny, func(m matches) bool { return !m.allows(read, deny) })
}

// HasReplayRule reports whether a replay of a valid filter may start. Some rule must allow
// history under the filter, and the rules for history must speak of every topic under it that
// may be read. A replay thus leaves out only what cannot be read, and what a line denies.
func (r *Rights) HasReplayRule(filter string) bool {
	if r == nil {
		return true
	}
	has := func(m matches, a access) bool { return (m.own|m.patterns)&a != 0 }
	return r.anyTopic(filter, replay, func(m matches) bool { return has(m, replay) }) &&
		!r.anyTopic(filter, read, func(m matches) bool { return m.allows(read, deny) && !has(m, replay|denyReplay) })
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

// unnamedLevel is a level that no rule can name, so only wildcards match it.
const unnamedLevel = "++"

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
