package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Producing makes a Connect the one connection of a numbered producer.
type Producing struct {
	Producer, Instance string
	// Previous is the producer's epoch as the origin last saw it, and must still hold.
	Previous ident.Epoch
}

func (p *Producing) append(b []byte) []byte {
	return AppendStamp(wire.AppendBytes(wire.AppendBytes(b, p.Producer), p.Instance), ident.Stamp(p.Previous))
}

func readProducing(r *wire.Reader) *Producing {
	return &Producing{Producer: r.Text(), Instance: r.Text(), Previous: ident.Epoch(ReadStamp(r))}
}

// Numbering marks a Publish that came on a producer's connection.
type Numbering struct {
	Producer string
	// Number is zero if the client gave none.
	Number ident.Number
	// Follows is the highest number that came before on the connection. If that is not
	// logged, neither is this: the producer's last number must stand for all below it.
	Follows ident.Number
}

func (n *Numbering) append(b []byte) []byte {
	return wire.AppendUint(wire.AppendUint(wire.AppendBytes(b, n.Producer), n.Number), n.Follows)
}

func readNumbering(r *wire.Reader) *Numbering {
	return &Numbering{Producer: r.Text(), Number: wire.Uint[ident.Number](r), Follows: wire.Uint[ident.Number](r)}
}
