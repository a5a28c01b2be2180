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
		if p.takes("%u", c.User, c.Authenticated) && p.takes("%c", c.ID, false) {
			r.patterns = append(r.patterns, rule{names.Replace(p.filter), p.access})
		}
	}
	return r
}

// takes reports whether a name may fill in a placeholder. A name of several levels that a client
// has chosen fills in only a deny, or the client could pick its way into another's topics.
func (pattern rule) takes(placeholder, name string, proved bool) bool {
	return !strings.Contains(pattern.filter, placeholder) ||
		name != "" && (proved || pattern.access&(deny|denyReplay) != 0 || !strings.Contains(name, "/"))
}

// verdict is what the user's own rules, and the patterns, say of one topic.
type verdict struct{ own, patterns access }

// allows goes by the first of: own deny, own allow, pattern deny, pattern allow.
func (v verdict) allows(wanted, denial access) bool {
	return v.own&denial == 0 && (v.own&wanted != 0 || v.patterns&denial == 0 && v.patterns&wanted != 0)
}

// MayRead judges a topic name.
func (r *Rights) MayRead(name string) bool { return r == nil || r.judge(name).allows(read, deny) }

// MayWrite judges a topic name.
func (r *Rights) MayWrite(name string) bool { return r == nil || r.judge(name).allows(write, deny) }

func (r *Rights) judge(name string) (v verdict) {
	if r.own != nil {
		r.own.Match(name, func(a access) { v.own |= a })
	}
	for _, p := range r.patterns {
		if topic.Match(p.filter, name) {
			v.patterns |= p.access
		}
	}
	return v
}
