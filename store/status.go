package store

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/rules"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func fromMachine[T any](e *engine, get func(*rules.Machine) T) T {
	e.mu.Lock()
	defer e.mu.Unlock()
	return get(e.machine)
}

// Head describes the last commit that was applied.
func (e *engine) Head() state.Head { return e.lastPublished().head }

// Rules returns the cluster's rules level, as far as this store has applied.
func (e *engine) Rules() ident.RulesLevel { return e.lastPublished().rules }

// Sessions counts the cluster's sessions, connected or not.
func (e *engine) Sessions() uint64 { return e.lastPublished().sessions }

// Retention says how much of the log is left.
func (e *engine) Retention() state.Retention { return e.lastPublished().retention }

// Skips returns the gaps in the cluster's time, which convert between commit time and run time.
func (e *engine) Skips() state.Skips { return e.lastPublished().skips }

// Due returns when an entry.Tick may next have something to do, or zero if no timer is set.
func (e *engine) Due() ident.CommitTime {
	return fromMachine(e, func(m *rules.Machine) ident.CommitTime {
		if m.Due() == 0 {
			return 0
		}
		return m.Skips().CommitTime(m.Due())
	})
}

// Now returns the time of the last commit, plus the time that has passed since on the monotonic clock.
func (e *engine) Now() ident.CommitTime { return e.commitClock.Now() }

// SteadyNow is like Now, but leaves out jumps of the clocks. Messages expire by it.
func (e *engine) SteadyNow() ident.SteadyTime { return ident.SteadyTime(e.steadyClock.Now()) }

// Origins lists, by node, the origins that are open or have lost entries, and the latest of the others.
func (e *engine) Origins() []state.Origin { return fromMachine(e, (*rules.Machine).Origins) }

// LiveOrigins lists the origins that may have connections, in no particular order.
func (e *engine) LiveOrigins() []ident.Origin { return fromMachine(e, (*rules.Machine).LiveOrigins) }

// Origin returns one origin, however old. It is zero if it is unknown, or unreadable, which Trouble then reports.
func (e *engine) Origin(incarnation ident.Incarnation) state.Origin {
	e.mu.Lock()
	defer e.mu.Unlock()
	o, inMemory := e.machine.Origin(incarnation)
	if inMemory || e.checkUsable() != nil {
		return o
	}
	o, err := schema.GetOrigin(e.tables, incarnation)
	if err != nil {
		_ = e.health.Note(err)
		return state.Origin{}
	}
	return o
}

// OriginName returns the name under which users see the origin of a message.
func (e *engine) OriginName(incarnation ident.Incarnation) string {
	if incarnation == ident.Cluster {
		return "will"
	}
	name, ok := e.originNames.Load(incarnation)
	if !ok {
		name = e.Origin(incarnation).String()
		e.originNames.Store(incarnation, name)
	}
	return name.(string)
}

// Trouble returns nil while the store is healthy, and never waits for the disk. Otherwise it
// returns the first of these that applies:
//
//   - the failure that has stopped the store, such as a failed sync,
//   - an error that wraps syscall.ENOSPC, while a write waits for space,
//   - a damage.Err, for good, once any read has found damage.
func (e *engine) Trouble() error { return e.health.Trouble() }

// StopWaiting makes a write that waits for space, now or later, fail the store, so that a shutdown does not hang.
func (e *engine) StopWaiting() { e.health.WaitForSpace(false) }
