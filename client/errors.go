package client

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/client/internal/writing"
)

// Test for these with [errors.Is].
var (
	// ErrClosed says that Close has been called.
	ErrClosed = errors.New("the Writer or Reader is closed")
	// ErrUnreachable says that [Cluster.RecoveryWindow] has passed without a connection.
	ErrUnreachable = link.ErrUnreachable

	// ErrNumbering refuses a number that does not rise, or a mix of [Writer.Write] and
	// [Writer.WriteNumbered].
	ErrNumbering = writing.ErrNumbering
	// ErrTooLarge refuses a message over the node's --max-packet-size. If the Writer had
	// taken the message before it knew that limit, it ends there.
	ErrTooLarge = writing.ErrTooLarge
	// ErrOtherInstance ends a Writer because another has written under its producer id.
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

// RefusedError is a node's refusal that another try would only repeat, such as that of a token
// which retention has passed.
type RefusedError struct {
	// Code is the MQTT 5 reason code.
	Code   byte
	Reason string
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("the node refused (0x%02X): %s", e.Code, cmp.Or(e.Reason, "it gave no reason"))
}

// WriteError is how a Writer ends, unless all that it took was written and it was closed.
// Every message that is in neither list was written.
type WriteError struct {
	Cause error
	// InDoubt may or may not have been written. Unwritten, which follow them, were not. Each
	// is in the order of writing.
	InDoubt, Unwritten []Numbered
}

// Numbered is a message and its number. That is zero if it never got one.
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

// MovedError fails a commit because the lanes of some of its messages have gone to another
// member of the group, who may get them again. The commit's other messages are committed, and
// the Reader goes on.
type MovedError struct{ Deliveries []*Delivery }

func (e *MovedError) Error() string {
	return fmt.Sprintf("%d of the messages have moved to another member of the group before their commit", len(e.Deliveries))
}

// LostError says that retention has dropped messages before the Reader got them. The next Read
// goes on with what is left.
type LostError struct {
	// Count may be too high, and counts a replay that was cut short as one.
	Count uint64
}

func (e *LostError) Error() string {
	return fmt.Sprintf("retention has dropped %d of the messages that were owed", e.Count)
}
