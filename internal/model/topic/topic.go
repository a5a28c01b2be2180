// Package topic checks MQTT topic names and filters, and matches them.
package topic

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// CheckName says why name cannot be published to, if it cannot.
func CheckName(name string) error {
	if HasWildcard(name) {
		return errors.New("a topic name cannot hold + or #")
	}
	return checkText(name)
}

// SharePrefix starts the pattern of a shared subscription: $share/name/filter.
const SharePrefix = "$share/"

// Shared returns the filter of a shared subscription's pattern, if it is one.
func Shared(pattern string) (filter string, ok bool) {
	rest, ok := strings.CutPrefix(pattern, SharePrefix)
	if ok {
		_, filter, _ = strings.Cut(rest, "/")
	}
	return filter, ok
}

// CheckFilter says why filter cannot be subscribed to, if it cannot.
func CheckFilter(filter string) error {
	if rest, shared := strings.CutPrefix(filter, SharePrefix); shared {
		if name, inner, _ := strings.Cut(rest, "/"); name == "" || HasWildcard(name) || inner == "" {
			return errors.New("a shared subscription is $share/name/filter, with no + or # in the name")
		}
	}
	return CheckWildcards(filter)
}

// CheckWildcards is CheckFilter for a filter in which $share means nothing.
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
	if isSystem(name) && !isSystem(filter) {
		return false
	}
	for {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		got, nameRest, nameMore := strings.Cut(name, "/")
		switch {
		case want == "#":
			return true
		case want != "+" && want != got:
			return false
		case !nameMore:
			return !filterMore || filterRest == "#"
		case !filterMore:
			return false
		}
		filter, name = filterRest, nameRest
	}
}

// A leading wildcard does not reach names that start with $ [MQTT-4.7.2-1].
func isSystem(s string) bool { return strings.HasPrefix(s, "$") }

// bridgeStatusPrefix is where a Mosquitto bridge says whether it is connected. Those are ordinary topics.
const bridgeStatusPrefix = "$SYS/broker/connection/"

// IsReserved reports whether a topic name, or what a filter is for, is the node's own.
func IsReserved(name string) bool {
	rest, ok := strings.CutPrefix(name, "$SYS")
	return ok && (rest == "" || rest[0] == '/') && !strings.HasPrefix(name, bridgeStatusPrefix)
}

// Limit is a node's bound on names and filters, within MQTT's own. Zero means none.
type Limit struct{ Bytes, Levels int }

// Check says which bound a name or a filter is past, if any.
func (l Limit) Check(text string) error {
	switch {
	case l.Bytes > 0 && len(text) > l.Bytes:
		return fmt.Errorf("a topic of %d bytes is over the limit of %d (--max-topic-length)", len(text), l.Bytes)
	case l.Levels > 0 && len(text) >= l.Levels && Levels(text) > l.Levels:
		return fmt.Errorf("a topic of %d levels is over the limit of %d (--max-topic-levels)", Levels(text), l.Levels)
	}
	return nil
}

// Levels counts those of a name or a filter.
func Levels(text string) int { return strings.Count(text, "/") + 1 }
