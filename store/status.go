package store

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// Head says how far the store has got.
func (s *Store) Head() state.Head {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Head()
}

// Rules is the cluster's rules level, as far as this store has applied.
func (s *Store) Rules() ident.RulesLevel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Rules()
}

// Sessions counts the cluster's sessions, connected or not.
func (s *Store) Sessions() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Sessions()
}

// Retention says how much of the log is left.
func (s *Store) Retention() state.Retention {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Retention()
}

// Flushed is the last commit that a crash would not take back.
func (s *Store) Flushed() ident.Index {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flushed
}

// Unflushed is the bytes of changes that only memory has.
func (s *Store) Unflushed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unflushed()
}

// Flushes are how long each has taken.
func (s *Store) Flushes() *meter.Latency { return &s.flushes }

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

// Origin returns what is known of one origin, however old. That is zero if nothing is, or if
// the origin cannot be read; Trouble then reports the damage.
func (s *Store) Origin(incarnation ident.Incarnation) state.Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, inMemory := s.machine.Origin(incarnation)
	if inMemory || s.refusal() != nil {
		return o
	}
	o, err := schema.GetOrigin(s.tables, incarnation)
	if s.health.Note(err) != nil {
		return state.Origin{}
	}
	return o
}

// OriginName is how users see the origin of a message.
func (s *Store) OriginName(incarnation ident.Incarnation) string {
	if incarnation == ident.Cluster {
		return "will"
	}
	name, ok := s.originNames.Load(incarnation)
	if !ok {
		name = s.Origin(incarnation).String()
		s.originNames.Store(incarnation, name)
	}
	return name.(string)
}

// Origins lists, by node, the origins that are open or have lost entries, and the latest
// limits.SealedOrigins of the others.
func (s *Store) Origins() []state.Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Origins()
}

// LiveOrigins names the origins that may have connections, in no order.
func (s *Store) LiveOrigins() []ident.Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.LiveOrigins()
}

// Site tells which node an origin is a run of. It is zero if the origin is unknown.
func (s *Store) Site(incarnation ident.Incarnation) ident.Site {
	if site, ok := s.sites.Load(incarnation); ok {
		return site.(ident.Site)
	}
	o := s.Origin(incarnation)
	if o.Node == "" {
		return 0
	}
	s.sites.Store(incarnation, ident.SiteOf(o.Node))
	return ident.SiteOf(o.Node)
}
