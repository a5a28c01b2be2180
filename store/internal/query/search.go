package query

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

const (
	// searchSteps bounds the work on one set of lists for one page. Passing a position in memory is one step, and
	// fetching more of a list counts as fetchSteps.
	searchSteps = 64 * limits.PageMessages
	fetchSteps  = limits.PageMessages
)

// search gathers the candidates for one page of a backlog from the index's lists. Those for fleet/+/alarm are the
// positions that are in the lists of "fleet", of "alarm" and of three levels (schema.Levels). Different texts may
// share a list, so each candidate is checked against the filters later.
type search struct {
	// positions are all the candidates above after and up to through, in order.
	after, through ident.Position
	positions      []ident.Position
	// share is nil unless the reader is a member of a group.
	share *state.Share
	steps int
}

// findCandidates calls pause between its views.
func (r Reader) findCandidates(found *search, filters []string, pause func()) error {
	for len(filters) > 0 {
		sets, err := Read(r.Store, func(v *View) (sets [][]string, err error) {
			sets, filters, err = v.listsFor(filters, found)
			return sets, err
		})
		for err == nil && len(sets) > 0 {
			sets, err = r.addSets(found, sets)
			if len(sets) > 0 {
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

// listsFor names the lists to search for the first filters, and returns the filters that are left. Each match is in
// every list of some set. A filter of few topics gets one set for each topic, and any other the set of its levels.
// The sets stay valid in later views, since a topic that is created later has no message up to found.through.
func (v *View) listsFor(filters []string, found *search) (sets [][]string, left []string, _ error) {
	if err := v.CheckRange(found.after, found.through); err != nil {
		return nil, nil, err
	}
	first, err := schema.GetLevelListsStart(v.Tables)
	if err != nil {
		return nil, nil, err
	}
	hasLevels, most := first != 0 && found.after+1 >= first, fewNames
	if !hasLevels {
		// This part of the log is from before rules level 2. A filter of too many topics has to scan it.
		most = pageOfNames
		if first != 0 {
			found.endAt(first - 1)
		}
	}
	left = filters
	for _, filter := range filters[:min(len(filters), filtersPerView)] {
		matched := topicList{done: true}
		err := nameTable{View: v}.addMatches(&matched, filter, "", most)
		left = left[1:]
		switch {
		case err != nil:
			return nil, nil, err
		case matched.done:
			sets = slices.AppendSeq(sets, slices.Chunk(matched.names, 1))
		case hasLevels:
			sets = append(sets, found.levelSets(filter)...)
		default:
			return [][]string{nil}, nil, nil // The empty set scans the log, which serves all the filters.
		}
		if !hasLevels && topic.HasWildcard(filter) { // This filter may have walked a whole page of names.
			break
		}
	}
	return sets, left, nil
}

// levelSets returns the set of the lists of a filter's levels. For a member of an ordered group that holds few lanes, it
// returns one set for each lane, with that lane's list added.
func (s *search) levelSets(filter string) (sets [][]string) {
	var set []string
	for level := range schema.Levels(filter) {
		set = append(set, level.Topic())
	}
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

// addSets adds the candidates of the first sets to found, in one view, and returns the sets that are left.
func (r Reader) addSets(found *search, sets [][]string) (left [][]string, _ error) {
	err := withView(r.Store, slices.Concat(sets...), func(v *View) error {
		for indexes, end := v.Indexes, found.steps+searchSteps; len(sets) > 0 && found.steps < end; {
			lists := make([]cursor, len(sets[0]))
			for i := range lists {
				lists[i] = cursor{index: indexes[i], tables: v.Tables}
			}
			if err := found.add(lists); err != nil {
				return err
			}
			indexes, sets = indexes[len(lists):], sets[1:]
		}
		return nil
	})
	return sets, err
}

// add adds the positions that are in all of the lists, which with no lists is every position. It may add others too. It
// lowers s.through to where the page is full or the steps are used up.
func (s *search) add(lists []cursor) error {
	var found []ident.Position
	p := s.after + 1
	for end := s.steps + searchSteps; p <= s.through && len(found) < limits.PageMessages && s.steps < end; s.steps++ {
		next := p
		for i := 0; i < len(lists) && next == p; i++ {
			c := &lists[i]
			if !c.skipTo(p) {
				// Drop a list that has ruled out nothing: fetching more of it costs more than it saves.
				if c.unselective && len(lists) > 1 {
					lists = slices.Delete(lists, i, i+1)
					i--
					continue
				}
				if err := c.fetch(p, s.through); err != nil {
					return err
				}
				s.steps += fetchSteps
			}
			next = c.ahead[0]
			c.unselective = c.unselective && next == p
		}
		if next == p {
			next++
			if s.share.MayHave(p) {
				found = append(found, p)
			}
		}
		p = next
	}
	if len(found) > 0 {
		s.positions = append(s.positions, found...)
		slices.Sort(s.positions)
		s.positions = slices.Compact(s.positions)
	}
	s.endAt(p - 1)
	if len(s.positions) >= limits.PageMessages {
		s.endAt(s.positions[limits.PageMessages-1])
	}
	return nil
}

// endAt lowers s.through to p, and drops the candidates above it.
func (s *search) endAt(p ident.Position) {
	s.through = min(s.through, p)
	end, _ := slices.BinarySearch(s.positions, s.through+1)
	s.positions = s.positions[:end]
}

// cursor walks one list of the index.
type cursor struct {
	index  topics.Index
	tables schema.Reader
	// ahead are the positions that have been fetched and not yet skipped.
	ahead []ident.Position
	// unselective means that the list has ruled out no position since its last fetch.
	unselective bool
}

// skipTo drops the fetched positions below p, and reports whether any are left.
func (c *cursor) skipTo(p ident.Position) bool {
	for len(c.ahead) > 0 && c.ahead[0] < p {
		c.ahead = c.ahead[1:]
	}
	return len(c.ahead) > 0
}

// fetch reads a page of positions from p on. It marks the end of the list with the position after through.
func (c *cursor) fetch(p, through ident.Position) error {
	c.ahead, c.unselective = nil, true
	err := c.index.Scan(c.tables, p-1, func(slot schema.Slot) bool {
		c.ahead = append(c.ahead, slot.Position())
		return slot.Position() < through && len(c.ahead) < limits.PageMessages
	})
	if len(c.ahead) < limits.PageMessages {
		c.ahead = append(c.ahead, through+1)
	}
	return err
}
