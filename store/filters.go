package store

import (
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// listKeys bounds the topics that one filter looks at for one list.
	listKeys = 4096
	// seekAfter is how many topics in a row must be ruled out to make a seek worth its price.
	seekAfter = 8
)

// topicSource visits the topics that start with prefix and sort after after.
type topicSource func(prefix, after string, visit func(name string) bool) error

func (v *view) topicsWithHistory(prefix, after string, visit func(string) bool) error {
	return schema.ScanTopics(v.tables, prefix, after, visit)
}

func (v *view) topicsWithValues(prefix, after string, visit func(string) bool) error {
	return schema.ScanValues(v.tables, prefix, after, func(name string, _ state.Value) bool { return visit(name) })
}

// near visits, in order, the topics after after that filter might match. One that the
// filter spells out is visited whether or not it exists. Under +/7 it seeks past the
// other devices, so the cost goes by how many names the + stands for.
func (source topicSource) near(filter, after string, visit func(name string) bool) error {
	prefix, wild := topic.Prefix(filter), topic.HasWildcard(filter)
	if !wild || filter == prefix+"/#" {
		// "a/1/#" covers "a/1" and "a/1/…", and must not pay for "a/10…".
		if prefix > after && !visit(prefix) || !wild {
			return nil
		}
		prefix += "/"
	}
	for seek := true; seek; {
		seek = false
		misses := 0
		err := source(prefix, after, func(name string) bool {
			if !visit(name) {
				return false
			}
			if base, level, out := ruledOut(filter, name); !out {
				misses = 0
			} else if misses++; misses == seekAfter {
				after, seek = max(name, beforeNext(base, level, name)), true
			}
			return !seek
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ruledOut finds the first level that filter spells otherwise than name
// does, and the start of name that leads up to it.
func ruledOut(filter, name string) (base, level string, out bool) {
	for rest := name; ; {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		got, nameRest, nameMore := strings.Cut(rest, "/")
		if want != "+" && want != got {
			return name[:len(name)-len(rest)], want, want != "#"
		}
		if !filterMore || !nameMore {
			return "", "", false
		}
		filter, rest = filterRest, nameRest
	}
}

// beforeNext sorts just before the next topic after name that has level after base, or
// that does not start with base. No topic holds the byte 0xff.
func beforeNext(base, level, name string) string {
	for _, next := range []string{base + level, base + level + "/"} {
		if end := len(next) - 1; name < next {
			return next[:end] + string([]byte{next[end] - 1, 0xff})
		}
	}
	return base + "\xff"
}

// expand lists the topics that filters match. It returns nil if that means looking at
// more than keys topics, or if more than matches do.
func (v *view) expand(filters []string, keys, matches int) ([]string, error) {
	names := []string{}
	for _, filter := range filters {
		err := topicSource(v.topicsWithHistory).near(filter, "", func(name string) bool {
			if keys--; topic.Match(filter, name) {
				names = append(names, name)
			}
			return keys >= 0 && len(names) <= matches
		})
		if err != nil || keys < 0 || len(names) > matches {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// topicList is all the matching topics up to and including through, in order.
type topicList struct {
	names   []string
	through string
	done    bool
}

// listTopics lists some of the topics after after that filters match.
func listTopics(source topicSource, filters []string, after string) (topicList, error) {
	list := topicList{done: true}
	cutAt := func(name string) {
		if list.done || name < list.through {
			list.through, list.done = name, false
		}
	}
	for _, filter := range filters {
		keys, matches := 0, 0
		err := source.near(filter, after, func(name string) bool {
			if keys++; topic.Match(filter, name) {
				list.names, matches = append(list.names, name), matches+1
			}
			if keys == listKeys || matches == narrowTopics {
				cutAt(name)
			}
			return list.done || name < list.through
		})
		if err != nil {
			return topicList{}, err
		}
	}
	slices.Sort(list.names)
	list.names = slices.DeleteFunc(slices.Compact(list.names), func(name string) bool { return !list.done && name > list.through })
	return list, nil
}
