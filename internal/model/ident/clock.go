package ident

import (
	"sync/atomic"
	"time"
)

// Version is a hybrid logical clock stamp, which decides which of two writes is newer. It has Unix milliseconds above a
// 16-bit counter. A full counter carries into the milliseconds.
type Version uint64

const counterBits = 16

// String has a fixed width, so versions sort as text.
func (v Version) String() string { return hex(uint64(v)) }

// Version returns the lowest version that a Clock gives at time t.
func (t CommitTime) Version() Version { return Version(t) << counterBits }

// Time returns the wall time at which v was given, or a later one if its Clock had observed a faster one.
func (v Version) Time() time.Time { return CommitTime(v >> counterBits).Time() }

// Clock gives rising versions. It is safe for concurrent use.
type Clock struct {
	now  func() time.Time
	last atomic.Uint64
}

// NewClock returns a Clock whose versions are never behind the time that now returns.
func NewClock(now func() time.Time) *Clock { return &Clock{now: now} }

// Next returns a version above all that the clock has given or observed.
func (c *Clock) Next() Version {
	c.Observe(max(CommitTimeOf(c.now()).Version(), 1) - 1)
	return c.Increment()
}

// Increment is Next without reading the time, for a caller that has only just called Next.
func (c *Clock) Increment() Version { return Version(c.last.Add(1)) }

// Peek returns what Next would return. It does not advance the clock, so a wrong wall time leaves no trace.
func (c *Clock) Peek() Version {
	return max(Version(c.last.Load()+1), CommitTimeOf(c.now()).Version())
}

// Observe moves the clock past v.
func (c *Clock) Observe(v Version) {
	for {
		last := c.last.Load()
		if uint64(v) <= last || c.last.CompareAndSwap(last, uint64(v)) {
			return
		}
	}
}

// driftLimit is the lead over an observed commit that a CommitClock takes for that commit's travel time.
const driftLimit = 250 * time.Millisecond

// CommitClock estimates the commit time between commits, by the monotonic clock. Only one goroutine may call Observe.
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

// Observe adjusts the clock to the time of a commit that has just been applied.
func (c *CommitClock) Observe(t CommitTime) {
	seen := int64(t)*1000 - time.Since(c.start).Microseconds()
	if lead := c.atStart.Load() - seen; lead < 0 || lead > driftLimit.Microseconds() {
		c.atStart.Store(seen)
	}
}

// Now returns the time that a commit would have now.
func (c *CommitClock) Now() CommitTime {
	return CommitTime(max(c.atStart.Load()+time.Since(c.start).Microseconds(), 0) / 1000)
}
