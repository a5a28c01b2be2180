package entry

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Disconnect ends the entry's connection.
type Disconnect struct {
	Expiry Expiry
	// DropWill says that the client took its leave, so no will is published.
	DropWill bool
	// Withdrawn says that the client never heard that it was connected.
	Withdrawn bool
	// Retires forgets the connection's producer.
	Retires bool
	Reason  DisconnectReason
	// Progress is nil if the connection never began to deliver.
	Progress *Progress
}

func (*Disconnect) kind() kind { return kindDisconnect }

func (d *Disconnect) append(b []byte) []byte {
	b = wire.AppendFlags(b, d.Progress != nil, d.DropWill, d.Withdrawn, d.Retires, d.Reason != 0)
	b = wire.AppendUint(b, d.Expiry)
	if d.Reason != 0 {
		b = wire.AppendUint(b, d.Reason)
	}
	if d.Progress != nil {
		b = d.Progress.append(b)
	}
	return b
}

func (d *Disconnect) read(r *wire.Reader) {
	var hasProgress, hasReason bool
	r.Flags(&hasProgress, &d.DropWill, &d.Withdrawn, &d.Retires, &hasReason)
	d.Expiry = wire.Uint[Expiry](r)
	if hasReason {
		d.Reason = ReadDisconnectReason(r)
	}
	if hasProgress {
		d.Progress = new(Progress)
		d.Progress.read(r)
	}
}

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

// DropWill discards the will that a client's connection Of has left, unless the client has
// connected again since. Any node may append it, from rules level 2.
type DropWill struct{ Of ident.Epoch }

func (*DropWill) kind() kind               { return kindDropWill }
func (d *DropWill) append(b []byte) []byte { return AppendEpoch(b, d.Of) }
func (d *DropWill) read(r *wire.Reader)    { d.Of = ReadEpoch(r) }
