package consensus

import (
	"context"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// carriedTime is the store's time, kept from falling back during one reign.
//
// The store sets its time back to that of a commit which was slow to arrive. A
// leader whose wall clock is behind stamps from that time, and would lose the delay
// for good. Its successor would make up the sum at once, and fire timers early.
type carriedTime struct {
	reign context.Context
	was   ident.CommitTime
	at    time.Time
}

// read starts afresh in each reign, so that a follower's drift never counts.
func (c *carriedTime) read(reign context.Context, store ident.CommitTime) ident.CommitTime {
	if carried := c.was + ident.CommitTime(time.Since(c.at).Milliseconds()); reign == c.reign && carried >= store {
		return carried
	}
	c.reign, c.was, c.at = reign, store, time.Now()
	return store
}
