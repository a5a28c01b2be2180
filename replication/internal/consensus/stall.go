package consensus

import (
	"errors"
	"sync/atomic"
	"time"
)

// stallLimit is how long one append to the Raft log, or one apply, may take before the node gives
// up leading. It is far above the pauses of a busy disk.
const stallLimit = 5 * time.Second

var errStalled = errors.New("this node's disk does not answer")

// stopwatch times an operation that one goroutine at a time performs.
type stopwatch struct{ began atomic.Pointer[time.Time] }

func (s *stopwatch) start() { s.began.Store(new(time.Now())) }
func (s *stopwatch) stop()  { s.began.Store(nil) }

func (s *stopwatch) isOverdue() bool {
	began := s.began.Load()
	return began != nil && time.Since(*began) > stallLimit
}

// stalled reports whether this node's disk hangs. Raft would go on sending heartbeats, and so keep
// a leader that can commit nothing. The transport therefore falls silent, and the others elect one.
func (g *Group) stalled() bool {
	stalled := g.config.Log.appending.isOverdue() || g.fsm.applying.isOverdue()
	if stalled {
		g.stallWarnings.Do(func() {
			g.config.Logger.Warn("a write to the disk has not returned; this node will not lead until it does", "after", stallLimit)
		})
	}
	return stalled
}

// diskProblem is errStalled, or the failure of the log, after which Raft reads blank entries from it.
func (g *Group) diskProblem() error {
	if g.stalled() {
		return errStalled
	}
	return g.config.Log.failure()
}
