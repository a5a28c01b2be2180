package entry

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/wire"
)

// Departure is why a connection ended, for operators: no rule depends on it. Zero means none.
type Departure uint8

// These numbers are stored.
const (
	// Disconnected is by the client's DISCONNECT, and Dropped without one.
	Disconnected Departure = 1
	Dropped      Departure = 2
	TimedOut     Departure = 3
	TakenOver    Departure = 4
	// NotAllowed, OverLimit and Rejected are the node's verdicts on the client.
	NotAllowed Departure = 5
	OverLimit  Departure = 6
	Rejected   Departure = 7
	// NodeStopped and NodeUnavailable are its verdicts on itself, and NodeLost is the cluster's.
	NodeStopped     Departure = 8
	NodeUnavailable Departure = 9
	NodeLost        Departure = 10
)

// String is the name that the HTTP API promises.
func (d Departure) String() string {
	return [...]string{
		Disconnected: "disconnected", Dropped: "dropped", TimedOut: "timed-out", TakenOver: "taken-over",
		NotAllowed: "not-allowed", OverLimit: "over-limit", Rejected: "rejected",
		NodeStopped: "node-stopped", NodeUnavailable: "node-unavailable", NodeLost: "node-lost",
	}[d]
}

// ReadDeparture reads one that is not zero, which is never written.
func ReadDeparture(r *wire.Reader) Departure {
	d := wire.UpTo(r, NodeLost)
	if d == 0 {
		r.Fail(errors.New("a departure has no cause"))
	}
	return d
}
