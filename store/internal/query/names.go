package query

import (
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

const (
	// seekAfter is how many names in a row must fail to match before a seek is worthwhile.
	seekAfter = 8
	// rememberAfter is how many must fail before their range is worth caching.
	rememberAfter = 32
	// afterAll sorts after every topic, since none holds the byte 0xff.
	afterAll = "\xff"
)

// walkBudget bounds how many names a walk examines, and how many of them may match.
type walkBudget struct{ names, matches int }

var (
	// fewNames costs about as much as searching the lists of a filter's levels.
	fewNames = walkBudget{names: 32, matches: 8}
	// pageOfNames takes about a millisecond, if each match costs a read.
	pageOfNames = walkBudget{names: 2048, matches: 256}
)

// spend counts one name, and reports whether any of the budget is left.
func (b *walkBudget) spend(matches bool) bool {
	b.names--
	if matches {
		b.matches--
	}
	return b.names > 0 && b.matches > 0
}

// nameTable is one of a view's two tables of topic names: all that have a record, or only those with a retained value.
type nameTable struct {
	*View
	ofValues bool
}

// scan visits the topics that start with prefix and sort above after. Only the table of values passes a value.
func (t nameTable) scan(prefix, after string, visit func(name string, value state.Value) bool) error {
	if t.ofValues {
		return schema.ScanValues(t.Tables, prefix, after, visit)
	}
	return schema.ScanTopics(t.Tables, prefix, after, func(name string) bool { return visit(name, state.Value{}) })
}

// walk visits, in order, the topics above after that match filter, and some that do not. The topic that the filter names
// literally (a/1 for both a/1 and a/1/#) is visited whether or not it exists, and without its value.
//
// walk seeks past other topics where it can tell how far. Under +/7/state the filter shows that. Under fleet/+/alarm it
// does not, so the first walk caches the ranges that have no match, and later walks seek past them.
func (t nameTable) walk(filter, after string, visit func(name string, value state.Value, matches bool) bool) error {
	prefix, wild := topic.Prefix(filter), topic.HasWildcard(filter)
	if !wild || filter == prefix+"/#" {
		// "a/1/#" covers "a/1" and "a/1/…", and must not pay for "a/10…".
		if prefix > after && !visit(prefix, state.Value{}, topic.Match(filter, prefix)) || !wild {
			return nil
		}
		after, prefix = max(after, prefix), prefix+"/"
	}
	cache := t.UnmatchedTopics
	if t.ofValues {
		cache = t.UnmatchedValues
	}
	misses, missed := 0, unmatched.Range{After: after}
	endMisses := func() {
		if misses >= rememberAfter {
			cache.Record(filter, missed, t.Head)
		}
	}
	for more, seek := true, true; more && seek; {
		seek = false
		err := t.scan(prefix, after, func(name string, value state.Value) bool {
			matches := topic.Match(filter, name)
			more = visit(name, value, matches)
			if matches {
				endMisses()
				misses, missed.After = 0, name
				return more
			}
			misses, missed.Through = misses+1, name
			if more && misses%seekAfter == 0 {
				after = cache.Skip(filter, name)
				if base, level, ok := firstMismatch(filter, name); ok {
					after = max(after, beforeNext(base, level, name))
				}
				seek = after > name
			}
			return more && !seek
		})
		if err != nil {
			return err
		}
		if more && !seek {
			missed.Through = afterAll
		}
	}
	endMisses()
	return nil
}

// firstMismatch finds the filter's first literal level that differs from name's. base is the part of name before it.
func firstMismatch(filter, name string) (base, level string, ok bool) {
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

// beforeNext returns a key just before the first topic after name that has level after base, or does not start with base.
func beforeNext(base, level, name string) string {
	for _, next := range []string{base + level, base + level + "/"} {
		if end := len(next) - 1; name < next {
			return next[:end] + string([]byte{next[end] - 1, 0xff})
		}
	}
	return base + afterAll
}

// topicList holds, in order, all the matching topics up to and including through. If done is set, there are no more.
type topicList struct {
	names   []string
	through string
	done    bool
}

// addMatches merges into list the topics above after that match filter. The list ends where the budget runs out.
func (t nameTable) addMatches(list *topicList, filter, after string, left walkBudget) error {
	before := len(list.names)
	err := t.walk(filter, after, func(name string, _ state.Value, matches bool) bool {
		if !list.done && name > list.through {
			return false
		}
		if matches {
			list.names = append(list.names, name)
		}
		more := left.spend(matches)
		if !more {
			list.through, list.done = name, false
		}
		return more
	})
	if before > 0 {
		slices.Sort(list.names)
		list.names = slices.Compact(list.names)
	}
	if most := pageOfNames.matches; len(list.names) > most && (list.done || list.names[most-1] < list.through) {
		list.through, list.done = list.names[most-1], false
	}
	list.names = slices.DeleteFunc(list.names, func(name string) bool { return !list.done && name > list.through })
	return err
}
