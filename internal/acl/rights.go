package acl

import (
	"strings"

	"github.com/braidmq/braidmq/internal/topic"
)

// Rights are one client's. Nil Rights allow everything.
type Rights struct {
	// own is nil if the user has no rules.
	own      *topic.Index[access]
	patterns []rule
}

// For returns the rights of a client, whose user is "" if it is anonymous. A nil File gives nil.
func (f *File) For(user, client string) *Rights {
	if f == nil {
		return nil
	}
	r := &Rights{own: f.users[user]}
	if strings.ContainsAny(user+client, "+#") { // as in Mosquitto, no pattern is theirs
		return r
	}
	names := strings.NewReplacer("%u", user, "%c", client)
	for _, p := range f.patterns {
		if p.takes("%u", user) && p.takes("%c", client) {
			r.patterns = append(r.patterns, rule{names.Replace(p.filter), p.access})
		}
	}
	return r
}

// takes keeps a name of several levels from reaching into another's topics. It does not lift a deny.
func (pattern rule) takes(placeholder, name string) bool {
	return !strings.Contains(pattern.filter, placeholder) || name != "" && (pattern.access == deny || !strings.Contains(name, "/"))
}

// verdict is what the user's own rules, and the patterns, say of one topic.
type verdict struct{ own, patterns access }

// allows goes by the first of: own deny, own allow, pattern deny, pattern allow.
func (v verdict) allows(wanted access) bool {
	return v.own&deny == 0 && (v.own&wanted != 0 || v.patterns&deny == 0 && v.patterns&wanted != 0)
}

// MayRead judges a topic name.
func (r *Rights) MayRead(name string) bool { return r == nil || r.judge(name).allows(read) }

// MayWrite judges a topic name.
func (r *Rights) MayWrite(name string) bool { return r == nil || r.judge(name).allows(write) }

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
