// Package unmatched caches, for each wildcard filter, the long ranges of topic names in which nothing matches, so that
// only the first reader of fleet/+/alarm examines every name under fleet/. It changes no answer, and is not replicated.
package unmatched

import (
	"slices"
	"sort"
	"sync"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Range is the names that sort after After, up to and including Through.
type Range struct{ After, Through string }

func (r Range) size() int {
	const overhead = 32
	return overhead + len(r.After) + len(r.Through)
}

// Cache holds the ranges of one table of names. Its zero value is empty, and it is safe for concurrent use.
type Cache struct {
	mu      sync.Mutex
	filters topic.Index[*filterRanges]
	bytes   int
	// added is the position of the last message that added a name.
	added ident.Position
}

// filterRanges are the ranges of one filter. They are sorted and do not overlap.
type filterRanges struct {
	list []Range
	// added is at or after the last position that added a matching name.
	added ident.Position
}

// find returns the first range that does not end before name, and whether it holds name.
func (rs *filterRanges) find(name string) (i int, holds bool) {
	i = sort.Search(len(rs.list), func(i int) bool { return rs.list[i].Through >= name })
	return i, i < len(rs.list) && rs.list[i].After < name
}

// Add drops the ranges in which a new name matches. Call it for each name, before any reader can see it in the table.
func (c *Cache) Add(name string, at ident.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.added = at
	c.filters.Match(name, func(rs *filterRanges) {
		rs.added = at
		if i, holds := rs.find(name); holds {
			c.replace(rs, i, i+1)
		}
	})
}

// Skip returns the end of the known range that holds name, or name itself if there is none.
func (c *Cache) Skip(filter, name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if rs, ok := c.filters.Get(filter); ok {
		if i, holds := rs.find(name); holds {
			return rs.list[i].Through
		}
	}
	return name
}

// Record adds a range that had no match when the log ended at asOf, unless a matching name may have been added since.
func (c *Cache) Record(filter string, r Range, asOf ident.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes > limits.UnmatchedBytes {
		c.filters, c.bytes = topic.Index[*filterRanges]{}, 0
	}
	rs, ok := c.filters.Get(filter)
	if !ok {
		const levelOverhead = 256
		rs = &filterRanges{added: c.added}
		c.filters.Set(filter, rs)
		c.bytes += len(filter) + levelOverhead*topic.Levels(filter)
	}
	if rs.added > asOf {
		return
	}
	from, _ := rs.find(r.After)
	to := from
	for ; to < len(rs.list) && rs.list[to].After <= r.Through; to++ {
		r = Range{min(r.After, rs.list[to].After), max(r.Through, rs.list[to].Through)}
	}
	c.replace(rs, from, to, r)
}

func (c *Cache) replace(rs *filterRanges, from, to int, with ...Range) {
	for _, r := range rs.list[from:to] {
		c.bytes -= r.size()
	}
	for _, r := range with {
		c.bytes += r.size()
	}
	rs.list = slices.Replace(rs.list, from, to, with...)
}
