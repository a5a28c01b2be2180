package acl

import (
	"strings"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// Rights are the rules that apply to one client. A nil *Rights allows everything.
type Rights struct {
	// own holds the user's "topic" lines. It and patterns are nil if none applies.
	own      *topic.Index[access]
	patterns *patterns
	client   Client
}

// Client identifies a client to File.For.
type Client struct {
	// User is "" for an anonymous client.
	User, ID string
	// Authenticated means that a credential has proved User, so the client could not choose that name freely.
	Authenticated bool
}

// For returns the rights of a client. A nil File returns nil, which allows everything.
func (f *File) For(c Client) *Rights {
	if f == nil {
		return nil
	}
	r := &Rights{own: f.users[c.User], client: c}
	// As in Mosquitto, no pattern applies to a name that holds a wildcard.
	if len(f.patterns.all) > 0 && !topic.HasWildcard(c.User) && !topic.HasWildcard(c.ID) {
		r.patterns = &f.patterns
	}
	return r
}

// MayRead reports whether the client may receive messages on a topic.
func (r *Rights) MayRead(name string) bool { return r == nil || r.match(name).allows(read, deny) }

// MayWrite reports whether the client may publish to a topic.
func (r *Rights) MayWrite(name string) bool { return r == nil || r.match(name).allows(write, deny) }

// MayReplay reports whether the client may receive a message from a topic's history, which it must also be able to read.
func (r *Rights) MayReplay(name string) bool {
	if r == nil {
		return true
	}
	m := r.match(name)
	return m.allows(read, deny) && m.allows(replay, denyReplay)
}

// matches is the combined access of the rules that match one topic: the user's own, and the patterns.
type matches struct{ own, patterns access }

// allows decides by the first of these that applies: own deny, own allow, pattern deny, pattern allow.
func (m matches) allows(wanted, denial access) bool {
	return m.own&denial == 0 && (m.own&wanted != 0 || m.patterns&denial == 0 && m.patterns&wanted != 0)
}

func (r *Rights) match(name string) (m matches) {
	if r.own != nil {
		r.own.Match(name, func(a access) { m.own |= a })
	}
	if r.patterns != nil {
		m.patterns = r.patterns.match(name, &r.client)
	}
	return m
}

// MayReadAll reports whether every topic that a valid filter matches may be read.
func (r *Rights) MayReadAll(filter string) bool {
	return r == nil || !r.anyTopic(filter, deny, func(m matches) bool { return !m.allows(read, deny) })
}

// MayStartReplay reports whether a replay of a valid filter may start. Some rule must allow the replay of a topic that
// the filter matches, and every readable topic that it matches must have a replay rule, which may be a deny. So a
// replay omits only unreadable topics and those that a line explicitly denies.
func (r *Rights) MayStartReplay(filter string) bool {
	if r == nil {
		return true
	}
	has := func(m matches, a access) bool { return (m.own|m.patterns)&a != 0 }
	return r.anyTopic(filter, replay, func(m matches) bool { return has(m, replay) }) &&
		!r.anyTopic(filter, read, func(m matches) bool { return m.allows(read, deny) && !has(m, replay|denyReplay) })
}

// anyTopic reports whether a valid filter matches any topic for which wanted is true. wanted may require that one rule
// of the given kind matches the topic, and that other rules do not.
//
// The filter may match infinitely many topics, but a few samples are enough. A rule that matches a topic with
// unnamedLevel in some levels also matches it with any other text there, so such topics match the fewest rules. If any
// topic is wanted, then so is one of these samples: the topic with unnamedLevel for all of the filter's wildcards, or
// the topic that has the one required rule's literal levels there, and unnamedLevel for the rest.
func (r *Rights) anyTopic(filter string, kind access, wanted func(matches) bool) bool {
	candidates, deepest := []string{"#"}, 0
	consider := func(rule string, a access) {
		if mayOverlap(rule, filter) {
			deepest = max(deepest, topic.Levels(rule))
			if a&kind != 0 {
				candidates = append(candidates, rule)
			}
		}
	}
	if r.own != nil {
		for _, own := range r.own.Filters() {
			a, _ := r.own.Get(own)
			consider(own, a)
		}
	}
	if r.patterns != nil {
		for _, p := range r.patterns.all {
			if filled, applies := p.appendFilled(nil, &r.client); applies {
				consider(string(filled), p.access)
			}
		}
	}
	levels := strings.Split(filter, "/")
	shortest, longest := len(levels), len(levels)
	if levels[len(levels)-1] == "#" { // All depths beyond the deepest rule behave alike.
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

// mayOverlap is false if two filters name different text at some level, so that no topic matches both.
func mayOverlap(a, b string) bool {
	for a != "" && b != "" {
		var aLevel, bLevel string
		aLevel, a, _ = strings.Cut(a, "/")
		bLevel, b, _ = strings.Cut(b, "/")
		if aLevel != bLevel && !topic.HasWildcard(aLevel) && !topic.HasWildcard(bLevel) {
			return false
		}
	}
	return true
}

// unnamedLevel is a topic level that no valid rule can contain, so only wildcards match it.
const unnamedLevel = "++"

// sampleTopic returns a topic of the given depth that filter matches. In place of the filter's wildcards it has the
// rule's literal levels, or else unnamedLevel.
func sampleTopic(filter, rule []string, depth int) string {
	isNamed := func(levels []string, i int) bool { return i < len(levels) && !topic.HasWildcard(levels[i]) }
	levels := make([]string, depth)
	for i := range levels {
		switch {
		case isNamed(filter, i):
			levels[i] = filter[i]
		case isNamed(rule, i) && (i > 0 || !strings.HasPrefix(rule[0], "$")): // A leading wildcard does not match a $ topic.
			levels[i] = rule[i]
		default:
			levels[i] = unnamedLevel
		}
	}
	return strings.Join(levels, "/")
}
