package store

import (
	"slices"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

const (
	// seekCost is how many messages a log scan passes in the time that it takes
	// to look up one topic's index.
	seekCost = 32
	// narrowTopics is the most topics that filters may span and still be narrow.
	narrowTopics = 256
	// fewTopics is how many indexes cost too little to be worth trying the log first.
	fewTopics = 8
	// broadPages is how many pages one call scans before it gives up on finding a match.
	broadPages = 64
)

// Backlog returns the first page of the messages that match any of filters, above
// after and not above through. Narrow filters go by the topic index, so they
// cost what they match; broad ones scan the log.
func (s *Store) Backlog(filters []string, after, through ident.Position) (state.LogPage, error) {
	if len(filters) == 0 || after >= through {
		return state.LogPage{Through: through}, nil
	}
	// Topics made after this step have nothing at or below through.
	names, err := read(s, nil, func(v *view) ([]string, error) {
		if err := v.reaches(through); err != nil {
			return nil, err
		}
		return v.expand(filters, int(min((through-after)/seekCost, narrowTopics+ident.Position(len(filters)))))
	})
	if err != nil {
		return state.LogPage{}, err
	}
	if names == nil {
		return read(s, nil, func(v *view) (state.LogPage, error) { return v.scan(filters, after, through, broadPages) })
	}
	if len(names) > fewTopics {
		// Some dozen topics may well be most of the log, which is then the cheaper way.
		page, err := read(s, nil, func(v *view) (state.LogPage, error) { return v.scan(filters, after, through, 1) })
		if err != nil || ident.Position(len(page.Messages)*fewTopics) >= page.Through-after {
			return page, err
		}
	}
	indexes := make([]topics.Index, len(names))
	capture := func() {
		for i, name := range names {
			indexes[i] = s.topics.Index(name)
		}
	}
	return read(s, capture, func(v *view) (state.LogPage, error) { return v.seek(indexes, after, through) })
}

// expand lists the topics that filters match. It returns nil if that means
// looking at more than budget topics.
func (v *view) expand(filters []string, budget int) ([]string, error) {
	names := []string{}
	for _, filter := range filters {
		if budget--; budget < 0 {
			return nil, nil
		}
		if !topic.HasWildcard(filter) {
			names = append(names, filter)
			continue
		}
		prefix := topic.Prefix(filter)
		if parent := prefix + "/#"; filter == parent {
			// "a/1/#" covers "a/1" and "a/1/…", and must not pay for "a/10…".
			names, prefix = append(names, prefix), prefix+"/"
		}
		err := schema.ScanTopics(v.tables, prefix, func(name string) bool {
			if topic.Match(filter, name) {
				names = append(names, name)
			}
			budget--
			return budget >= 0
		})
		if err != nil || budget < 0 {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (v *view) seek(indexes []topics.Index, after, through ident.Position) (state.LogPage, error) {
	var positions []ident.Position
	for _, index := range indexes {
		taken := 0
		err := index.Scan(v.tables, after, func(slot schema.Slot) bool {
			if slot.Position() <= through {
				positions = append(positions, slot.Position())
			}
			taken++
			return slot.Position() < through && taken < limits.PageMessages
		})
		if err != nil {
			return state.LogPage{}, err
		}
		// A full page lowers through, so the remaining topics give only what belongs in it.
		if len(positions) >= limits.PageMessages {
			slices.Sort(positions)
			positions = positions[:limits.PageMessages]
			through = positions[len(positions)-1]
		}
	}
	slices.Sort(positions)
	messages, err := v.messages(positions)
	if err == nil && len(messages) < len(positions) {
		through = positions[len(messages)] - 1
	}
	return state.LogPage{Messages: messages, Through: through}, err
}

// scan reads up to this many pages of the log, until one has a match.
func (v *view) scan(filters []string, after, through ident.Position, pages int) (state.LogPage, error) {
	var wanted topic.Index[struct{}]
	for _, filter := range filters {
		wanted.Set(filter, struct{}{})
	}
	page := state.LogPage{Through: after}
	for i := 0; i < pages && page.Through < through && len(page.Messages) == 0; i++ {
		run, err := v.run(page.Through+1, through, limits.PageBytes)
		if err != nil {
			return state.LogPage{}, err
		}
		page.Through += ident.Position(len(run))
		page.Messages = slices.DeleteFunc(run, func(m *state.Message) bool {
			matched := false
			wanted.Match(m.Topic, func(struct{}) { matched = true })
			return !matched
		})
	}
	return page, nil
}
