package entry

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Disconnect ends the entry's connection.
type Disconnect struct {
	// Expiry replaces the session expiry interval of the Connect.
	Expiry Expiry
	// DropWill discards the will, as after a normal DISCONNECT.
	DropWill bool
	// Withdrawn means that the client never got a successful CONNACK, because it was refused or had gone.
	Withdrawn bool
	// RetiresProducer deletes the connection's numbered producer.
	RetiresProducer bool
	Reason          DisconnectReason
	// Progress is the connection's last progress, or nil if it never began to deliver.
	Progress *Progress
}

func (*Disconnect) kind() kind { return kindDisconnect }

func (d *Disconnect) append(b []byte) []byte {
	b = wire.AppendFlags(b, d.Progress != nil, d.DropWill, d.Withdrawn, d.RetiresProducer, d.Reason != 0)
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
	r.Flags(&hasProgress, &d.DropWill, &d.Withdrawn, &d.RetiresProducer, &hasReason)
	d.Expiry = wire.Uint[Expiry](r)
	if hasReason {
		d.Reason = ReadDisconnectReason(r)
	}
	if hasProgress {
		d.Progress = new(Progress)
		d.Progress.read(r)
	}
}

// DisconnectReason tells operators why a connection ended. No rule of apply depends on it. Zero means none.
type DisconnectReason uint8

// These numbers are stored.
const (
	// Disconnected means that the client sent a DISCONNECT, and Dropped that its socket closed without one.
	Disconnected DisconnectReason = 1
	Dropped      DisconnectReason = 2
	TimedOut     DisconnectReason = 3
	TakenOver    DisconnectReason = 4
	// With NotAllowed, OverLimit and Rejected, the node closed it for the client's rights, a limit, or another error.
	NotAllowed DisconnectReason = 5
	OverLimit  DisconnectReason = 6
	Rejected   DisconnectReason = 7
	// With NodeStopped and NodeUnavailable, the node closed it because of its own state. With NodeLost, the cluster
	// ended it because its origin was declared lost or sealed.
	NodeStopped     DisconnectReason = 8
	NodeUnavailable DisconnectReason = 9
	NodeLost        DisconnectReason = 10
)

// String returns the name that the HTTP API uses.
func (d DisconnectReason) String() string {
	return [...]string{
		Disconnected: "disconnected", Dropped: "dropped", TimedOut: "timed-out", TakenOver: "taken-over",
		NotAllowed: "not-allowed", OverLimit: "over-limit", Rejected: "rejected",
		NodeStopped: "node-stopped", NodeUnavailable: "node-unavailable", NodeLost: "node-lost",
	}[d]
}

// ReadDisconnectReason reads a reason. It refuses zero, which is never written.
func ReadDisconnectReason(r *wire.Reader) DisconnectReason {
	d := wire.UpTo(r, NodeLost)
	if d == 0 {
		r.Fail(errors.New("a departure has no cause"))
	}
	return d
}

// DropWill discards the will of the connection Of, unless the client has connected again since. Any node may append it
// when its ACL denies that will. It needs rules level 2.
type DropWill struct{ Of ident.Epoch }

func (*DropWill) kind() kind               { return kindDropWill }
func (d *DropWill) append(b []byte) []byte { return AppendEpoch(b, d.Of) }
func (d *DropWill) read(r *wire.Reader)    { d.Of = ReadEpoch(r) }
