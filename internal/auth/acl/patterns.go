package acl

import (
	"strings"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// patterns holds the "pattern" lines of a file. All clients share them, and their placeholders are filled in for each
// check, so that a connection takes no more memory or time for a file that has many.
type patterns struct {
	all []rule
	// byShape has each pattern under the filter in which + replaces every level that has a placeholder.
	byShape topic.Index[[]rule]
}

func (p *patterns) add(r rule) {
	levels := strings.Split(r.filter, "/")
	for i, level := range levels {
		if strings.Contains(level, "%u") || strings.Contains(level, "%c") {
			levels[i] = "+"
		}
	}
	shape := strings.Join(levels, "/")
	others, _ := p.byShape.Get(shape)
	p.byShape.Set(shape, append(others, r))
	p.all = append(p.all, r)
}

// match returns the combined access of the patterns that match a topic for a client.
func (p *patterns) match(name string, c *Client) (a access) {
	try := func(candidates []rule) {
		var buffer [128]byte
		for _, r := range candidates {
			if filter, applies := r.appendFilled(buffer[:0], c); applies && topic.Match(string(filter), name) {
				a |= r.access
			}
		}
	}
	// A + cannot stand for several levels, nor for a first level that starts with $.
	if strings.Contains(c.User, "/") || strings.Contains(c.ID, "/") || strings.HasPrefix(name, "$") {
		try(p.all)
	} else {
		p.byShape.Match(name, try)
	}
	return a
}

// appendFilled appends a pattern's filter with the client's names in place of %u and %c, and reports whether the pattern
// applies to the client. It never does with an empty name. With a name that has a slash and is not authenticated only a
// deny applies, since a client could otherwise choose a name that reaches into another client's topics.
func (r rule) appendFilled(b []byte, c *Client) (_ []byte, applies bool) {
	for rest := r.filter; ; {
		before, after, found := strings.Cut(rest, "%")
		b = append(b, before...)
		var name string
		maySpanLevels := r.access&(deny|denyReplay) != 0
		switch {
		case !found:
			return b, true
		case strings.HasPrefix(after, "u"):
			name, maySpanLevels, rest = c.User, maySpanLevels || c.Authenticated, after[1:]
		case strings.HasPrefix(after, "c"):
			name, rest = c.ID, after[1:]
		default:
			name, rest = "%", after
		}
		if name == "" || !maySpanLevels && strings.Contains(name, "/") {
			return b, false
		}
		b = append(b, name...)
	}
}
