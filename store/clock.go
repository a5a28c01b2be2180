package store

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

// clocks carry the last commit's times forward, without regard to this node's wall clock.
type clocks struct{ commit, steady *ident.CommitClock }

func newClocks(head state.Head) clocks {
	return clocks{ident.NewCommitClock(head.Time), ident.NewCommitClock(ident.CommitTime(head.SteadyTime()))}
}

func (c clocks) observe(head state.Head) {
	c.commit.Observe(head.Time)
	c.steady.Observe(ident.CommitTime(head.SteadyTime()))
}

// follow sets the clocks of a fork to those of its store.
func (c clocks) follow(other clocks) {
	c.commit.Observe(other.commit.Now())
	c.steady.Observe(other.steady.Now())
}

// Now is the commit time as it would be now, if no clock had jumped since the last commit.
func (s *Store) Now() ident.CommitTime { return s.clocks.commit.Now() }

// SteadyNow is the time that messages expire by.
func (s *Store) SteadyNow() ident.SteadyTime { return ident.SteadyTime(s.clocks.steady.Now()) }

// Skips converts between commit time and run time.
func (s *Store) Skips() state.Skips {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Skips()
}

// Due is when an entry.Tick may next have something to do, or zero if nothing waits.
func (s *Store) Due() ident.CommitTime {
	s.mu.Lock()
	defer s.mu.Unlock()
	if due := s.machine.Due(); due != 0 {
		return s.machine.Skips().CommitTime(due)
	}
	return 0
}
