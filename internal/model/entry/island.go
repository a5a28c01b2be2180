package entry

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Island marks a Progress that was made on an island. It names no position above Base, and no QoS 2 or shared group.
type Island struct {
	// Base is the last position of the cluster's log that the island had.
	Base ident.Position
	// Rebases moves the subscriptions that were made on the island back to Base, and leaves the shared groups.
	Rebases bool
}

// ServedAhead describes the messages above a session's cursor that an island has sent, and that it must skip in the log.
type ServedAhead struct {
	token.ServedByIsland
	// QoS01Through is a position up to which the QoS 0 and QoS 1 messages were sent too. An island cannot send QoS 2, so the
	// cursor itself stays before the first such message.
	QoS01Through ident.Position
	// Unpositioned lists the island's deliveries that the client has not acknowledged.
	Unpositioned []Unpositioned
	// Until is set by apply. No message above it was served, so the session forgets all this once its cursor is there.
	Until ident.Position
}

// Unpositioned is a delivery in flight whose message has only a version so far.
type Unpositioned struct {
	Version ident.Version
	Inflight
}

// IsZero reports whether s describes no message.
func (s ServedAhead) IsZero() bool { return s.Site == 0 && s.QoS01Through == 0 }

// Append appends the encoding of s.
func (s ServedAhead) Append(b []byte) []byte {
	b = wire.AppendUint(wire.AppendUint(s.ServedByIsland.Append(b), s.QoS01Through), s.Until)
	return wire.AppendList(b, s.Unpositioned, func(e Unpositioned, b []byte) []byte { return e.Append(wire.AppendWord(b, e.Version)) })
}

// ReadServedAhead reverses Append. It refuses the zero value, which is never written.
func ReadServedAhead(r *wire.Reader) ServedAhead {
	s := ServedAhead{
		ServedByIsland: token.ReadServedByIsland(r), QoS01Through: wire.Uint[ident.Position](r), Until: wire.Uint[ident.Position](r),
		Unpositioned: wire.List(r, func(r *wire.Reader) Unpositioned { return Unpositioned{wire.Word[ident.Version](r), ReadInflight(r)} }),
	}
	if s.IsZero() {
		r.Fail(errors.New("a session is said to have been served nothing"))
	}
	return s
}

// StillConnected precedes a publish to the topic of the connection's own will. If the cluster has published that will,
// the device would stay "online" for good. So this entry undoes the end of the connection, and arms the will again.
type StillConnected struct {
	// These fields repeat those of the Connect.
	User      string
	Expiry    Expiry
	Will      Publish
	WillDelay Expiry
}

func (*StillConnected) kind() kind { return kindStillConnected }

func (s *StillConnected) append(b []byte) []byte {
	return s.Will.append(wire.AppendUint(wire.AppendUint(wire.AppendBytes(b, s.User), s.Expiry), s.WillDelay))
}

func (s *StillConnected) read(r *wire.Reader) {
	s.User, s.Expiry, s.WillDelay = r.Text(), wire.Uint[Expiry](r), wire.Uint[Expiry](r)
	s.Will.read(r)
}
