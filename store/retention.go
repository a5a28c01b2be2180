package store

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/carry"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// floorSteps is how many moves of the floor it takes to renew the log. Each costs
	// the leader a look at every session, and may overtake a replay.
	floorSteps = 16
	// maxAgeStep keeps a long retention from being overstayed by hours.
	maxAgeStep = 10 * time.Minute
	// minAge is kept whatever its size, so that a subscriber that keeps up is never behind
	// the floor for want of having committed its progress.
	minAge = time.Second
	// maxGrace is how long a replay from the floor has to get going.
	maxGrace = 5 * time.Second
)

// planner works out, on the leader, the commands that drop old messages. That takes three steps:
//
//  1. The leader moves the floor (NextFloor). From then on, what is needed below it can only become less.
//  2. The leader commits which messages below the floor to carry over, and that the rest is trimmed
//     (Sweep). Because of step 1, it can plan that beside Apply, from a state that is a little old.
//  3. Each node deletes what is trimmed, in its own time (engine.trim and reclaimer).
type planner struct{ views query.Store }

func millis(d time.Duration) ident.CommitTime { return ident.CommitTime(d.Milliseconds()) }

func ageStep(policy state.Policy) time.Duration { return min(policy.Age/floorSteps, maxAgeStep) }

// SweepDue is when the part below the floor is to be swept, unless the floor is to move before then.
func SweepDue(r state.Retention, policy state.Policy) ident.CommitTime {
	return r.Raised + millis(min(ageStep(policy), maxGrace))
}

// NextFloor is where policy wants the floor at the commit time now, or zero if it may stay.
func (p planner) NextFloor(policy state.Policy, now ident.CommitTime) (entry.CutPoint, error) {
	return query.Read(p.views, func(v *query.View) (entry.CutPoint, error) {
		floor, tail := v.Retention.Floor, v.Retention.Tail
		if floor == tail {
			return entry.CutPoint{}, nil
		}
		size := carry.LogSize(policy, v.Retention.Owed)
		olderThan := func(m entry.CutPoint, age ident.CommitTime) bool {
			return v.Skips.RunTime(m.Time)+ident.RunTime(age) <= v.Skips.RunTime(now)
		}
		var next entry.CutPoint
		err := marks(v, floor, func(m entry.CutPoint) bool {
			left, age, spare := tail.Size-max(floor.Size, next.Size), millis(policy.Age), entry.Size(0)
			if next.Position == 0 {
				age, spare = age+millis(ageStep(policy)), policy.Size/floorSteps
			}
			if !olderThan(m, millis(minAge)) || left-min(left, spare) <= size && !olderThan(m, age) {
				return false
			}
			next = m
			return true
		})
		return next, err
	})
}

// Excess is the position up to which the log must go for its size, or zero.
// The part that is kept below the floor counts. Like the floor, it moves in steps.
func (p planner) Excess(policy state.Policy) (ident.Position, error) {
	return query.Read(p.views, func(v *query.View) (through ident.Position, _ error) {
		r, size := v.Retention, carry.LogSize(policy, v.Retention.Owed)
		if kept := r.Tail.Size - r.Trimmed.Size; r.Trimmed == r.Floor || kept-min(kept, policy.Size/floorSteps) <= size {
			return 0, nil
		}
		err := marks(v, r.Trimmed, func(m entry.CutPoint) bool {
			through = min(m.Position, r.Floor.Position)
			return through < r.Floor.Position && r.Tail.Size-m.Size > size
		})
		return through, err
	})
}

// RoomForOwed is what the history above the floor leaves of the size. A sweep of the Excess may
// carry over that much, so history that is past its age never costs a message that is owed.
func RoomForOwed(r state.Retention, policy state.Policy) entry.Size {
	return policy.Size - min(policy.Size, r.Tail.Size-r.Floor.Size)
}

// marks visits the places above after at which the log can be cut, its end included.
func marks(v *query.View, after entry.CutPoint, visit func(entry.CutPoint) bool) error {
	more := true
	err := schema.ScanMarks(v.Tables, after, func(m entry.CutPoint) bool {
		more = visit(m)
		return more
	})
	if err == nil && more && after.Position < v.Head {
		visit(v.Retention.Tail)
	}
	return err
}
