package entry

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/wire"
)

// DisconnectReason is why a connection ended, for operators: no rule depends on it. Zero means none.
type DisconnectReason uint8

// These numbers are stored.
const (
	// Disconnected is by the client's DISCONNECT, and Dropped without one.
	Disconnected DisconnectReason = 1
	Dropped      DisconnectReason = 2
	TimedOut     DisconnectReason = 3
	TakenOver    DisconnectReason = 4
	// NotAllowed, OverLimit and Rejected are the node's verdicts on the client.
	NotAllowed DisconnectReason = 5
	OverLimit  DisconnectReason = 6
	Rejected   DisconnectReason = 7
	// NodeStopped and NodeUnavailable are its verdicts on itself, and NodeLost is the cluster's.
	NodeStopped     DisconnectReason = 8
	NodeUnavailable DisconnectReason = 9
	NodeLost        DisconnectReason = 10
)

// String is the name that the HTTP API promises.
func (d DisconnectReason) String() string {
	return [...]string{
		Disconnected: "disconnected", Dropped: "dropped", TimedOut: "timed-out", TakenOver: "taken-over",
		NotAllowed: "not-allowed", OverLimit: "over-limit", Rejected: "rejected",
		NodeStopped: "node-stopped", NodeUnavailable: "node-unavailable", NodeLost: "node-lost",
	}[d]
}

// ReadDisconnectReason reads one that is not zero, which is never written.
func ReadDisconnectReason(r *wire.Reader) DisconnectReason {
	d := wire.UpTo(r, NodeLost)
	if d == 0 {
		r.Fail(errors.New("a departure has no cause"))
	}
	return d
}
