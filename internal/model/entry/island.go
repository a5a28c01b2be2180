package entry

import (
	"errors"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Island marks a Progress that was made on an island. Such a Progress names no position
// above Base, and says nothing of QoS 2 or of shared groups.
type Island struct {
	// Base is where the island's copy of the cluster log ends.
	Base ident.Position
	// Rebases takes the session's new subscriptions back to Base, and the connection out
	// of its groups.
	Rebases bool
}

// Served is what a session has had from an island, above its cursor.
type Served struct {
	token.Served
	// Passed covers everything up to it but QoS 2, which an island leaves for later.
	Passed ident.Position
	// Unpositioned are the island's deliveries that are not acknowledged.
	Unpositioned []Unpositioned
	// Until is a position above which nothing is covered. Apply sets it for an island.
	Until ident.Position
}

// Unpositioned is a delivery in flight whose message had no position yet.
type Unpositioned struct {
	Version ident.Version
	Inflight
}

// IsZero reports whether s covers nothing.
func (s Served) IsZero() bool { return s.Site == 0 && s.Passed == 0 }

// Append appends the encoding of s.
func (s Served) Append(b []byte) []byte {
	b = wire.AppendUint(wire.AppendUint(s.Served.Append(b), s.Passed), s.Until)
	return wire.AppendList(b, s.Unpositioned, func(e Unpositioned, b []byte) []byte { return e.Append(wire.AppendWord(b, e.Version)) })
}

// ReadServed reverses Served.Append. One that IsZero is never written.
func ReadServed(r *wire.Reader) Served {
	s := Served{
		Served: token.ReadServed(r), Passed: wire.Uint[ident.Position](r), Until: wire.Uint[ident.Position](r),
		Unpositioned: wire.List(r, func(r *wire.Reader) Unpositioned { return Unpositioned{wire.Word[ident.Version](r), ReadInflight(r)} }),
	}
	if s.IsZero() {
		r.Fail(errors.New("a session is said to have been served nothing"))
	}
	return s
}

// StillConnected comes before a publish to the topic of the connection's will. If the cluster has
// ended the connection as lost, it takes that back, so that the will has the last word again.
type StillConnected struct {
	// These are as in the Connect.
	User      string
	Expiry    Expiry
	Will      Publish
	WillDelay Expiry
}

func (*StillConnected) kind() kind { return kindStillConnected }

func (a *StillConnected) append(b []byte) []byte {
	return a.Will.append(wire.AppendUint(wire.AppendUint(wire.AppendBytes(b, a.User), a.Expiry), a.WillDelay))
}

func (a *StillConnected) read(r *wire.Reader) {
	a.User, a.Expiry, a.WillDelay = r.Text(), wire.Uint[Expiry](r), wire.Uint[Expiry](r)
	a.Will.read(r)
}
