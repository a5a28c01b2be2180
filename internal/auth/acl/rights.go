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

// matches is what the user's own rules, and the patterns, say of one topic.
type matches struct{ own, patterns access }

// allows goes by the first of: own deny, own allow, pattern deny, pattern allow.
func (m matches) allows(wanted, denial access) bool {
	return m.own&denial == 0 && (m.own&wanted != 0 || m.patterns&denial == 0 && m.patterns&wanted != 0)
}

// MayRead judges a topic name.
func (r *Rights) MayRead(name string) bool { return r == nil || r.match(name).allows(read, deny) }

// MayWrite judges a topic name.
func (r *Rights) MayWrite(name string) bool { return r == nil || r.match(name).allows(write, deny) }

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
