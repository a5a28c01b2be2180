package store

import (
	"strings"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// ListTopics returns one page of the topics that start with the prefix. Those that have a
// further level are folded into one branch, which costs a seek however many they are.
func (s *Store) ListTopics(q state.NameQuery) (state.TreePage, error) {
	return read(s, nil, func(v *view) (page state.TreePage, _ error) {
		for last, size := q.After, 0; ; size += len(last) {
			name, err := v.nextTopic(q.Prefix, pastBranch(q.Prefix, last))
			if name == "" || err != nil {
				return page, err
			}
			if len(page.Twigs) == q.Limit || size >= limits.PageBytes {
				page.Next = last
				return page, nil
			}
			twig := fold(q.Prefix, name)
			page.Twigs, last = append(page.Twigs, twig), twig.Name
		}
	})
}

func fold(prefix, name string) state.Twig {
	rest, under := strings.CutPrefix(name, prefix)
	if level, _, deeper := strings.Cut(rest, "/"); under && deeper {
		return state.Twig{Name: prefix + level + "/", IsBranch: true}
	}
	return state.Twig{Name: name}
}

// pastBranch sorts after all that is folded with name, since UTF-8 has no byte 0xff.
func pastBranch(prefix, name string) string {
	if twig := fold(prefix, name); twig.IsBranch {
		return twig.Name + "\xff"
	}
	return name
}

// nextTopic looks in both tables, since a value outlives its topic's history.
func (v *view) nextTopic(prefix, after string) (next string, _ error) {
	take := func(name string) bool {
		if next == "" || name < next {
			next = name
		}
		return false
	}
	if err := schema.ScanTopics(v.tables, prefix, after, take); err != nil {
		return "", err
	}
	err := schema.ScanValues(v.tables, prefix, after, func(name string, _ state.Value) bool { return take(name) })
	return next, err
}
