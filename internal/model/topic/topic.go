// Package topic validates MQTT topic names and filters. Match tests one filter, and Index searches many.
package topic

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// CheckName returns an error if name is not a valid topic name.
func CheckName(name string) error {
	if HasWildcard(name) {
		return errors.New("a topic name cannot hold + or #")
	}
	return checkText(name)
}

// SharePrefix starts the pattern of a shared subscription: $share/name/filter.
const SharePrefix = "$share/"

// Shared reports whether pattern is a shared subscription, and returns its filter.
func Shared(pattern string) (filter string, ok bool) {
	rest, ok := strings.CutPrefix(pattern, SharePrefix)
	if ok {
		_, filter, _ = strings.Cut(rest, "/")
	}
	return filter, ok
}

// CheckFilter returns an error if filter is not a valid filter or shared subscription.
func CheckFilter(filter string) error {
	if rest, shared := strings.CutPrefix(filter, SharePrefix); shared {
		if name, inner, _ := strings.Cut(rest, "/"); name == "" || HasWildcard(name) || inner == "" {
			return errors.New("a shared subscription is $share/name/filter, with no + or # in the name")
		}
	}
	return CheckWildcards(filter)
}

// CheckWildcards is like CheckFilter, but gives $share no special meaning.
func CheckWildcards(filter string) error {
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if level == "#" && more {
			return errors.New("# must be the last level of a filter")
		}
		if len(level) > 1 && HasWildcard(level) {
			return errors.New("+ and # must fill a whole level of a filter")
		}
	}
	return checkText(filter)
}

func checkText(s string) error {
	switch {
	case s == "":
		return errors.New("a topic cannot be empty")
	case len(s) > math.MaxUint16:
		return errors.New("a topic cannot be longer than 65,535 bytes")
	case !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0:
		return errors.New("a topic must be UTF-8 without NUL")
	}
	return nil
}

// HasWildcard reports whether filter can match more than one name.
func HasWildcard(filter string) bool {
	return strings.IndexByte(filter, '+') >= 0 || strings.IndexByte(filter, '#') >= 0
}

// Prefix returns the text that every name matching filter starts with.
func Prefix(filter string) string {
	i := strings.IndexAny(filter, "+#")
	switch {
	case i < 0:
		return filter
	case filter[i] == '#': // "a/#" also matches "a"
		return strings.TrimSuffix(filter[:i], "/")
	}
	return filter[:i]
}

// Match reports whether a valid filter matches name.
func Match(filter, name string) bool {
	n, ok := matchStart(filter, name)
	return ok && n == len(name) && !isHidden(name, filter)
}

// matchStart reports whether some levels of a filter match the first levels of name, and how many bytes those have.
func matchStart(levels, name string) (n int, ok bool) {
	for i := range len(levels) {
		switch c := levels[i]; {
		case c == '+':
			for n < len(name) && name[n] != '/' {
				n++
			}
		case c == '#':
			return len(name), true
		case n < len(name) && name[n] == c:
			n++
		default:
			return n, n == len(name) && levels[i:] == "/#"
		}
	}
	return n, n == len(name) || name[n] == '/'
}

// isHidden reports whether name starts with $ and filter does not. A leading wildcard does not match such names [MQTT-4.7.2-1].
func isHidden(name, filter string) bool {
	return strings.HasPrefix(name, "$") && !strings.HasPrefix(filter, "$")
}

// bridgeStatusPrefix starts the topics on which a Mosquitto bridge says whether it is connected. They are not reserved.
const bridgeStatusPrefix = "$SYS/broker/connection/"

// IsReserved reports whether a topic name or filter lies in the $SYS tree, which only the node publishes to.
func IsReserved(name string) bool {
	rest, ok := strings.CutPrefix(name, "$SYS")
	return ok && (rest == "" || rest[0] == '/') && !strings.HasPrefix(name, bridgeStatusPrefix)
}

// Limit is a node's configured bound on names and filters, in addition to MQTT's own. A zero field means no bound.
type Limit struct{ Bytes, Levels int }

// Check returns an error if a name or a filter exceeds the limit.
func (l Limit) Check(text string) error {
	switch {
	case l.Bytes > 0 && len(text) > l.Bytes:
		return fmt.Errorf("a topic of %d bytes is over the limit of %d (--max-topic-length)", len(text), l.Bytes)
	case l.Levels > 0 && len(text) >= l.Levels && Levels(text) > l.Levels:
		return fmt.Errorf("a topic of %d levels is over the limit of %d (--max-topic-levels)", Levels(text), l.Levels)
	}
	return nil
}

// Levels counts the levels of a name or a filter.
func Levels(text string) int { return strings.Count(text, "/") + 1 }
