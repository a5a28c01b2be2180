package client

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/client/internal/writing"
)

// Test for these errors with [errors.Is].
var (
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("the Writer or Reader is closed")
	// ErrUnreachable means that [Cluster.RecoveryWindow] has passed without a connection.
	ErrUnreachable = link.ErrUnreachable

	// ErrNumbering is returned for a number that is not above the previous one, and when one Writer is used with both
	// [Writer.Write] and [Writer.WriteNumbered].
	ErrNumbering = writing.ErrNumbering
	// ErrTooLarge is returned for a message over the node's --max-packet-size. If the Writer accepted the message
	// before it knew that limit, the Writer ends when it reaches the message.
	ErrTooLarge = writing.ErrTooLarge
	// ErrOtherInstance ends a Writer because another Writer has written under its producer id.
	ErrOtherInstance = writing.ErrOtherInstance
	// ErrForgotten ends a Writer that cannot learn what became of its messages, because the
	// producer has expired or the cluster has gone back to an earlier state.
	ErrForgotten = writing.ErrForgotten

	// ErrTakenOver ends a Reader because another client has connected under its session's name.
	ErrTakenOver = errors.New("another client has taken over the session")
	// ErrSessionLost ends a Reader whose session has expired or was wiped while it was disconnected,
	// or whose cluster has been replaced by one with another history.
	ErrSessionLost = reading.ErrSessionLost
)

var errNotBraid = errors.New("the node does not speak BraidMQ's extensions to MQTT")

// RefusedError means that a node refused a request and would refuse it again, for example a replay from a token that is
// older than retention allows.
type RefusedError struct {
	// Code is the MQTT 5 reason code.
	Code   byte
	Reason string
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("the node refused (0x%02X): %s", e.Code, cmp.Or(e.Reason, "it gave no reason"))
}

// WriteError reports why a Writer has ended and which messages it leaves. Every accepted message that is in neither
// list was written. A Writer that is closed with all its messages written has no WriteError.
type WriteError struct {
	Cause error
	// The messages in InDoubt may or may not have been written. Those in Unwritten came after them, and were not
	// written. Both lists are in the order of the calls to Write.
	InDoubt, Unwritten []Numbered
}

// Numbered is a message and its number. Seq is zero if the Writer ended before it numbered the message.
type Numbered struct {
	Message
	Seq uint64
}

func (e *WriteError) Error() string {
	if len(e.InDoubt)+len(e.Unwritten) == 0 {
		return e.Cause.Error()
	}
	doubt := "none is in doubt"
	if n := len(e.InDoubt); n > 0 {
		doubt = fmt.Sprintf("%d in doubt, numbers %d to %d", n, e.InDoubt[0].Seq, e.InDoubt[n-1].Seq)
	}
	return fmt.Sprintf("%v (messages: %d not written, %s)", e.Cause, len(e.Unwritten), doubt)
}

func (e *WriteError) Unwrap() error { return e.Cause }

// MovedError is returned by [Reader.Commit] when the lanes of some messages have moved to another member of the group,
// which may receive them again. The commit's other messages are committed, and the Reader goes on.
type MovedError struct{ Deliveries []*Delivery }

func (e *MovedError) Error() string {
	return fmt.Sprintf("%d of the messages have moved to another member of the group before their commit", len(e.Deliveries))
}

// LostError means that retention dropped messages before the Reader received them. The next Read continues with the
// messages that remain.
type LostError struct {
	// Count is the number of lost messages. It may be too high, and a replay that was cut short counts as one.
	Count uint64
}

func (e *LostError) Error() string {
	return fmt.Sprintf("retention has dropped %d of the messages that were owed", e.Count)
}
