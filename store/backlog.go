package store

import (
	"slices"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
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
// cost what they match; broad ones scan the log. It fails with state.ErrPruned if
// after is below the start of the log.
func (s *Store) Backlog(filters []string, after, through ident.Position) (state.LogPage, error) {
	if len(filters) == 0 || after >= through {
		return state.LogPage{Through: through}, nil
	}
	narrow := narrowTopics + len(filters)
	names, err := s.expand(filters, through, int(min((through-after)/seekCost, ident.Position(narrow))), narrow)
	if err != nil {
		return state.LogPage{}, err
	}
	if names == nil || len(names) > fewTopics {
		// Some dozen topics may well be most of the log, which is then the cheaper way.
		pages := 1
		if names == nil {
			pages = broadPages
		}
		page, err := read(s, nil, func(v *view) (state.LogPage, error) { return v.scan(filters, after, through, pages) })
		if err != nil || page.Through == through || ident.Position(len(page.Messages)*fewTopics) >= page.Through-after {
			return page, err
		}
		// So may a few among many, as under +/7. Looking for them costs what that scan did.
		if names == nil {
			if names, err = s.expand(filters, through, int(page.Through-after), narrow); names == nil {
				return page, err
			}
		}
	}
	var page state.LogPage
	err = s.readTopics(names, func(v *view) (err error) {
		page, err = v.seek(after, through)
		return err
	})
	return page, err
}

// expand is good up to through: topics that are made later have nothing there.
func (s *Store) expand(filters []string, through ident.Position, keys, matches int) ([]string, error) {
	return read(s, nil, func(v *view) ([]string, error) {
		if err := v.reaches(through); err != nil {
			return nil, err
		}
		return v.expand(filters, keys, matches)
	})
}

func (v *view) seek(after, through ident.Position) (state.LogPage, error) {
	if err := v.has(after, through); err != nil {
		return state.LogPage{}, err
	}
	var positions []ident.Position
	for _, index := range v.indexes {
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
	return v.page(positions, through)
}

// scan reads up to this many pages of the log, until one has a match.
func (v *view) scan(filters []string, after, through ident.Position, pages int) (state.LogPage, error) {
	if err := v.has(after, through); err != nil {
		return state.LogPage{}, err
	}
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
