package state

import (
	"errors"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

// ErrPruned is the error for a read that would be incomplete, because retention has dropped part of it.
var ErrPruned = errors.New("retention has dropped part of this history")

// UnreadableError reports a message that this node should have and cannot read.
type UnreadableError struct {
	Position ident.Position
	// Topic is set if the message was a retained value that retention could not carry over, so that no node has it.
	Topic string
	// Cause may name files, so it is not for clients.
	Cause error
}

func (e *UnreadableError) Error() string { return e.Cause.Error() }
func (e *UnreadableError) Unwrap() error { return e.Cause }

// Public returns a description that may be shown to a client.
func (e *UnreadableError) Public() string {
	if e.Topic != "" {
		return fmt.Sprintf("the retained value of %.200q is damaged: replace or delete it", e.Topic)
	}
	return fmt.Sprintf("the message at position %d is unreadable on this node", e.Position)
}

// Policy says how much of the log to keep.
type Policy struct {
	Age  time.Duration
	Size entry.Size
}

// Retention is the replicated state of retention.
type Retention struct {
	// The log has been dropped up to Trimmed, except for the messages that are carried over. No replay may start below
	// Floor, which runs ahead of Trimmed so that a replay from there has time to get going. Tail is the last message.
	Trimmed, Floor, Tail entry.CutPoint
	// FloorRaisedAt is when the floor last moved.
	FloorRaisedAt ident.CommitTime
	// Sweep is the last sweep that was applied.
	Sweep entry.SweepID
	// Horizon is a version at or below which nothing more will be written: every member has shipped past it, it is
	// below every delayed will, and a joining node applies the log before it writes. Tombstones, and records without a
	// value, are kept until it passes them, so that they outlast any older write that may still arrive.
	Horizon ident.Version
	// Owed is the size of what is carried over for sessions and groups, and Values that of the retained values.
	Owed, Values entry.Size
	// Lost counts the owed messages that were dropped, once for each owner.
	Lost uint64
}

// IsVoid reports whether a topic's record or tombstone with this last position and version counts as absent.
func (r *Retention) IsVoid(last ident.Position, version ident.Version) bool {
	return last <= r.Trimmed.Position && version <= r.Horizon
}

// CarriedOver sums up the messages that retention has kept or dropped for one session or group.
type CarriedOver struct {
	// Through is how far sweeps have dealt with this owner, so that a plan that starts again counts no loss twice.
	Through ident.Position
	// Count and Size measure the messages that are carried over for the owner.
	Count uint64
	Size  entry.Size
	// Lost counts the dropped messages that have not yet been reported to a client.
	Lost uint64
	// ReleaseDue, if not zero, is when a tick will release more of the messages that the owner no longer needs. An owner
	// that has ended stays stored until all are released, and a new one of the same name takes them over.
	ReleaseDue ident.RunTime
}
