package ident

import (
	"sync/atomic"
	"time"
)

// driftLimit is how far a CommitClock may run ahead of the commits that it sees.
// Less than that is taken for their travel time.
const driftLimit = 250 * time.Millisecond

// CommitClock carries the commit time forward between commits, by the monotonic
// clock. One goroutine observes; any may read.
type CommitClock struct {
	start time.Time
	// atStart is the commit time at start, in microseconds.
	atStart atomic.Int64
}

// NewCommitClock returns a clock that reads t.
func NewCommitClock(t CommitTime) *CommitClock {
	c := &CommitClock{start: time.Now()}
	c.atStart.Store(int64(t) * 1000)
	return c
}

// Observe is told the time of a commit that has just been applied.
func (c *CommitClock) Observe(t CommitTime) {
	seen := int64(t)*1000 - time.Since(c.start).Microseconds()
	if lead := c.atStart.Load() - seen; lead < 0 || lead > driftLimit.Microseconds() {
		c.atStart.Store(seen)
	}
}

// Now is the time that a commit would have now.
func (c *CommitClock) Now() CommitTime {
	return CommitTime(max(c.atStart.Load()+time.Since(c.start).Microseconds(), 0) / 1000)
}
