package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// ProducerConnect makes a Connect the one connection of a numbered producer.
type ProducerConnect struct {
	Name, Instance string
	// Previous is the producer's epoch as the origin last saw it, and must still hold.
	Previous ident.Epoch
}

func (p *ProducerConnect) append(b []byte) []byte {
	return AppendStamp(wire.AppendBytes(wire.AppendBytes(b, p.Name), p.Instance), ident.Stamp(p.Previous))
}

func readProducerConnect(r *wire.Reader) *ProducerConnect {
	return &ProducerConnect{Name: r.Text(), Instance: r.Text(), Previous: ident.Epoch(ReadStamp(r))}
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
