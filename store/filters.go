package store

import (
	"slices"

	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// listKeys bounds the topics that one filter looks at for one list.
const listKeys = 4096

// topicSource visits the topics that start with prefix and sort after after.
type topicSource func(prefix, after string, visit func(name string) bool) error

func (v *view) topicsWithHistory(prefix, after string, visit func(string) bool) error {
	return schema.ScanTopics(v.tables, prefix, after, visit)
}

func (v *view) topicsWithValues(prefix, after string, visit func(string) bool) error {
	return schema.ScanValues(v.tables, prefix, after, func(name string, _ state.Value) bool { return visit(name) })
}

// near visits, in order, the topics after after that filter might match. One that the
// filter spells out is visited whether or not it exists.
func (source topicSource) near(filter, after string, visit func(name string) bool) error {
	prefix, wild := topic.Prefix(filter), topic.HasWildcard(filter)
	if !wild || filter == prefix+"/#" {
		// "a/1/#" covers "a/1" and "a/1/…", and must not pay for "a/10…".
		if prefix > after && !visit(prefix) || !wild {
			return nil
		}
		prefix += "/"
	}
	return source(prefix, after, visit)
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
