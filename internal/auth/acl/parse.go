// Package acl reads Mosquitto's ACL files, and decides which topics a client may read, write and replay. Parse returns
// a File, and File.For returns one client's Rights, which answer those questions.
package acl

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/model/topic"
)

// access is a set of what rules allow or deny for a topic.
type access uint8

const (
	read access = 1 << iota
	write
	deny
	// replay and denyReplay are read and deny for a topic's history.
	replay
	denyReplay
)

var accessWords = map[string]access{"read": read, "write": write, "readwrite": read | write, "deny": deny}

type rule struct {
	filter string
	access access
}

// File is a parsed ACL file. It never changes, so it is safe for concurrent use.
type File struct {
	// users holds each user's "topic" lines. Those of anonymous clients are under "".
	users map[string]*topic.Index[access]
	// patterns apply to every client.
	patterns patterns
}

// Parse parses the text of an ACL file. Its error names the first bad line.
func Parse(text string) (*File, error) {
	f, user := &File{users: map[string]*topic.Index[access]{}}, ""
	for number, line := range textfile.Lines(text) {
		var err error
		switch keyword, rest := cutWord(line); {
		case keyword == "user" && rest == "":
			err = errors.New("user needs a name")
		case keyword == "user" && !utf8.ValidString(rest):
			err = textfile.ErrNotUTF8
		case keyword == "user":
			user = rest
		case keyword == "topic" || keyword == "pattern":
			var r rule
			if r, err = parseRule(rest); err == nil && keyword == "topic" {
				f.addRule(user, r)
			} else if err == nil {
				f.patterns.add(r)
			}
		default:
			err = errors.New("a line must start with user, topic or pattern")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	return f, nil
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexFunc(text, unicode.IsSpace); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

// parseRule parses "[access] filter". As in Mosquitto, the first of several words must be an access, so that a misspelt
// "deny" is not taken for the start of a filter.
func parseRule(text string) (rule, error) {
	r := rule{filter: text, access: read | write}
	if word, rest := cutWord(text); rest != "" {
		r = rule{filter: rest, access: accessWords[word]}
		if r.access == 0 {
			return r, fmt.Errorf("%.40q is not read, write, readwrite or deny, and a filter that holds a space needs one of those", word)
		}
	}
	// The prefix is recognised before placeholders are filled in, so a client named "$replay" cannot turn a pattern
	// into a replay rule.
	if filter, ok := strings.CutPrefix(r.filter, ReplayPrefix); ok && filter != "" {
		r = rule{filter, r.access.forReplay()}
	}
	return r, topic.CheckWildcards(r.filter)
}

func (f *File) addRule(user string, r rule) {
	own := f.users[user]
	if own == nil {
		own = new(topic.Index[access])
		f.users[user] = own
	}
	before, _ := own.Get(r.filter)
	own.Set(r.filter, before|r.access)
}

// ReplayPrefix marks a rule about replays: a rule for ReplayPrefix plus a filter governs that filter's history.
const ReplayPrefix = "$replay/"

// forReplay converts the access of a line that has ReplayPrefix.
func (a access) forReplay() access {
	switch {
	case a&deny != 0:
		return denyReplay
	case a&read != 0:
		return replay
	}
	return 0
}
