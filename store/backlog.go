package store

import (
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// seekCost is how many messages a scan of the log passes in the time that it takes to look up one filter.
	seekCost = 8
	// seekBytes is how many bytes it passes in that time.
	seekBytes = 16 * limits.KiB
	// fewLanes is the most for which it is cheaper to look up each than to read those of the other members too.
	fewLanes = 16
)

// Backlog returns the first page of the messages that match any of filters, above after and not
// above through. Its cost follows what matches, and not what else is in the log. A page may be
// empty, but always gets further. It fails with state.ErrPruned if after is below the start of the log.
func (r Reader) Backlog(filters []string, after, through ident.Position) (state.LogPage, error) {
	if len(filters) == 0 || after >= through {
		return state.LogPage{Through: through}, nil
	}
	var wanted topic.Index[struct{}]
	for _, filter := range filters {
		wanted.Set(filter, struct{}{})
		r.Turn.Yield()
	}
	if len(filters) > filtersPerView {
		// Looking up so many takes as long as reading some of the log, which may well fill the page.
		end, err := r.scanEnd(len(filters), after, through)
		if err != nil {
			return state.LogPage{}, err
		}
		if page, err := r.scan(&wanted, after, end); err != nil || page.Through < end || end == through {
			return page, err
		}
	}
	found := search{after: after, through: through, share: r.Share}
	if err := r.find(&found, filters, r.Turn.Yield); err != nil {
		return state.LogPage{}, err
	}
	if found.steps >= searchSteps { // Such a search is too dear to do again for a short page.
		return r.matching(&wanted, &found, time.Time{})
	}
	return r.matching(&wanted, &found, r.deadline(filters))
}

// scanEnd is how far a scan of the log gets in the time that it takes to look up so many filters.
func (r Reader) scanEnd(filters int, after, through ident.Position) (ident.Position, error) {
	return read(r.Store, nil, func(v *view) (ident.Position, error) {
		if err := v.has(after, through); err != nil {
			return 0, err
		}
		return v.log.Within(after, min(through, after+seekCost*ident.Position(filters)), seekBytes*int64(filters)), nil
	})
}

// scan reads every message until the matches fill a page.
func (r Reader) scan(wanted *topic.Index[struct{}], after, through ident.Position) (state.LogPage, error) {
	page := state.LogPage{Through: after}
	for room := pageRoom(); page.Through < through && !room.full(); r.Turn.Yield() {
		all := search{after: page.Through, through: through, share: r.Share}
		if err := all.add(nil); err != nil {
			return state.LogPage{}, err
		}
		next, err := r.matching(wanted, &all, time.Time{})
		if err != nil {
			return state.LogPage{}, err
		}
		for _, m := range next.Messages {
			if room.full() {
				page.Through = m.Position - 1
				return page, nil
			}
			room.take(m)
			page.Messages = append(page.Messages, m)
		}
		page.Through = next.Through
	}
	return page, nil
}

// matching reads the candidates that a search has found, and keeps those that match.
func (r Reader) matching(wanted *topic.Index[struct{}], found *search, deadline time.Time) (state.LogPage, error) {
	page, err := read(r.Store, nil, func(v *view) (state.LogPage, error) {
		if err := v.has(found.after, found.through); err != nil {
			return state.LogPage{}, err
		}
		v.deadline = deadline
		return v.page(found.positions, found.through)
	})
	page.Messages = slices.DeleteFunc(page.Messages, func(m *state.Message) bool {
		matched := false
		wanted.Match(m.Topic, func(struct{}) { matched = true })
		return !matched
	})
	return page, err
}

// find adds the candidates for the filters to a search. It calls pause between short pieces of that work, outside any view.
func (r Reader) find(found *search, filters []string, pause func()) error {
	for len(filters) > 0 {
		sets, err := read(r.Store, nil, func(v *view) (sets [][]string, err error) {
			sets, filters, err = v.listsFor(filters, found)
			return sets, err
		})
		for err == nil && len(sets) > 0 {
			if sets, err = r.addSets(found, sets); len(sets) > 0 {
				pause()
			}
		}
		if err != nil {
			return err
		}
		pause()
	}
	return nil
}

// addSets adds the first sets of lists to a search, and returns those that are left.
func (r Reader) addSets(found *search, sets [][]string) (left [][]string, _ error) {
	err := r.readTopics(slices.Concat(sets...), func(v *view) error {
		for indexes, end := v.indexes, found.steps+searchSteps; len(sets) > 0 && found.steps < end; {
			if err := found.add(v.cursors(indexes[:len(sets[0])])); err != nil {
				return err
			}
			indexes, sets = indexes[len(sets[0]):], sets[1:]
		}
		return nil
	})
	return sets, err
}

// listsFor returns sets of lists in the index for the first filters, and the filters that are left. Each
// message that matches a filter is in all the lists of some set. A filter of a few topics gets a set
// for each of them, and any other the set of its levels.
//
// The sets are good up to the search's end, since a topic that is made later has nothing there.
func (v *view) listsFor(filters []string, found *search) (sets [][]string, left []string, _ error) {
	if err := v.has(found.after, found.through); err != nil {
		return nil, nil, err
	}
	first, err := schema.GetFirstLevelled(v.tables)
	if err != nil {
		return nil, nil, err
	}
	hasLevels, most := first != 0 && found.after+1 >= first, fewNames
	if !hasLevels {
		// This part of the log is from before rules level 2. Only a scan can stand in for the topics.
		most = pageOfNames
		if first != 0 {
			found.endAt(first - 1)
		}
	}
	left = filters
	for _, filter := range filters[:min(len(filters), filtersPerView)] {
		names, complete, err := v.topicNames().expand(filter, most)
		switch left = left[1:]; {
		case err != nil:
			return nil, nil, err
		case complete:
			sets = slices.AppendSeq(sets, slices.Chunk(names, 1))
		case hasLevels:
			sets = append(sets, found.splitByLane(levelLists(filter))...)
		default:
			return [][]string{nil}, nil, nil // The scan finds the messages of all the filters.
		}
		if !hasLevels && topic.HasWildcard(filter) { // It may have taken a page of names.
			break
		}
	}
	return sets, left, nil
}

func levelLists(filter string) (names []string) {
	for level := range schema.Levels(filter) {
		names = append(names, level.Topic())
	}
	return names
}

// splitByLane narrows a set of lists to the lanes of an ordered group's member, if that has few.
func (s *search) splitByLane(set []string) (sets [][]string) {
	if s.share == nil || !s.share.Ordered {
		return [][]string{set}
	}
	if !s.share.ByTopic(s.after + 1) {
		s.endAt(s.share.After)
		return [][]string{set}
	}
	for lane, held := range s.share.Lanes {
		if held {
			sets = append(sets, append(slices.Clip(set), schema.LaneLevel(ident.Lane(lane)).Topic()))
		}
	}
	if len(sets) > fewLanes {
		return [][]string{set}
	}
	return sets
}
