package state

import (
	"errors"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// ErrPruned refuses a read that retention has made incomplete.
var ErrPruned = errors.New("retention has dropped part of this history")

// UnreadableError is a message that this node should have and cannot read.
type UnreadableError struct {
	Position ident.Position
	// Topic is set for a retained value that retention had to give up, on every node.
	Topic string
	// Cause may name files.
	Cause error
}

func (e *UnreadableError) Error() string { return e.Cause.Error() }
func (e *UnreadableError) Unwrap() error { return e.Cause }

// Public is what a client may be told.
func (e *UnreadableError) Public() string {
	if e.Topic != "" {
		return fmt.Sprintf("the retained value of %.200q is damaged: replace or delete it", e.Topic)
	}
	return fmt.Sprintf("the message at position %d is unreadable on this node", e.Position)
}

// Policy is how much of the log to keep.
type Policy struct {
	Age  time.Duration
	Size entry.Size
}

// Retention is how much of the log is left.
type Retention struct {
	// Trimmed is where the log has been given up, but for what is carried over. Floor is
	// where replays may start: it is ahead, so that one from there has time to get going.
	// Tail is the last message.
	Trimmed, Floor, Tail entry.CutPoint
	// Raised is when the floor last moved.
	Raised ident.CommitTime
	Sweep  entry.SweepID
	// Horizon is a version at or below which nothing more will be written.
	Horizon ident.Version
	// Owed and Values are the size of what is carried over for sessions and groups,
	// and as retained values.
	Owed, Values entry.Size
	// Lost counts the owed messages that were dropped, once for each owner.
	Lost uint64
}

// Collected reports whether a record or tombstone counts as absent, given its last
// position and its version. Each node deletes it in its own time.
func (r *Retention) Collected(last ident.Position, version ident.Version) bool {
	return last <= r.Trimmed.Position && version <= r.Horizon
}

// CarriedOver is what retention has done for one session or group.
type CarriedOver struct {
	// Through is how far its claims are settled.
	Through ident.Position
	// Count and Size are what is carried over for it.
	Count uint64
	Size  entry.Size
	// Lost counts what was dropped and it has not yet been told of.
	Lost uint64
	// Releasing, if not zero, is when more of what it no longer needs is to be freed. An
	// owner that has ended is stored until that is done, and a new one inherits the task.
	Releasing ident.RunTime
}
