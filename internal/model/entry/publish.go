package entry

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/wire"
)

const maxQoS ident.QoS = 2

// Publish appends a message to the cluster's log.
type Publish struct {
	Topic string
	QoS   ident.QoS
	// ID is the client's packet id at QoS 2. Until a Release frees it, another publish with this id is a repeat.
	ID ident.PacketID
	// Retain makes the message its topic's retained value, or deletes that value if the payload is empty.
	Retain bool
	// AwaitsQuorum means that the client is acknowledged only once this entry is applied. Only then may apply fence it.
	AwaitsQuorum bool
	// Confirm asks for a state.Written event with the outcome, for a writer that has no session.
	Confirm bool
	// Expects, if not nil, makes the publish conditional: it is logged only if its topic's retained value or tombstone
	// has this stamp. The zero stamp expects that the topic has neither.
	Expects *ident.Stamp
	// WillOf is set on a will that both an island and the cluster may publish. It names the will's connection.
	WillOf *ident.Epoch
	// Numbering is nil unless the connection is that of a numbered producer. If it is set, so is AwaitsQuorum.
	Numbering *Numbering
	// Expires means that the message is not delivered once Expiry has passed.
	Expires bool
	Expiry  Expiry
	// Properties holds the other MQTT 5 properties to forward. Only mqttbridge reads them.
	Properties []byte
	Payload    []byte
}

func (*Publish) kind() kind { return kindPublish }

func (p *Publish) append(b []byte) []byte {
	b = wire.AppendFlags(b, p.Retain, p.AwaitsQuorum, p.Expires, p.Confirm, p.Expects != nil, p.WillOf != nil, p.Numbering != nil)
	b = wire.AppendUint(b, p.QoS)
	if p.QoS == 2 {
		b = wire.AppendUint(b, p.ID)
	}
	if p.Expires {
		b = wire.AppendUint(b, p.Expiry)
	}
	if p.Expects != nil {
		b = AppendStamp(b, *p.Expects)
	}
	if p.WillOf != nil {
		b = AppendEpoch(b, *p.WillOf)
	}
	if p.Numbering != nil {
		b = p.Numbering.append(b)
	}
	b = wire.AppendBytes(b, p.Topic)
	b = wire.AppendBytes(b, p.Properties)
	return append(b, p.Payload...)
}

func (p *Publish) read(r *wire.Reader) {
	var conditional, will, numbered bool
	r.Flags(&p.Retain, &p.AwaitsQuorum, &p.Expires, &p.Confirm, &conditional, &will, &numbered)
	p.QoS = wire.UpTo(r, maxQoS)
	if p.QoS == 2 {
		p.ID = wire.Uint[ident.PacketID](r)
	}
	if p.Expires {
		p.Expiry = wire.Uint[Expiry](r)
	}
	if conditional {
		p.Expects = new(ReadStamp(r))
	}
	if will {
		p.WillOf = new(ReadEpoch(r))
	}
	if numbered {
		p.Numbering = readNumbering(r)
	}
	p.Topic = r.TextLike(p.Topic)
	p.Properties = r.Bytes()
	p.Payload = r.Rest()
}

// Release frees the packet id of a QoS 2 publish for a new message. It is written for a PUBREL.
type Release struct{ ID ident.PacketID }

func (*Release) kind() kind                 { return kindRelease }
func (rel *Release) append(b []byte) []byte { return wire.AppendUint(b, rel.ID) }
func (rel *Release) read(r *wire.Reader)    { rel.ID = wire.Uint[ident.PacketID](r) }

// Numbering marks a Publish that came on the connection of a numbered producer.
type Numbering struct {
	Producer string
	// Number is zero if the client gave none.
	Number ident.Number
	// Follows is the highest number that came before on the connection. This publish is logged only if that one is.
	Follows ident.Number
}

func (n *Numbering) append(b []byte) []byte {
	return wire.AppendUint(wire.AppendUint(wire.AppendBytes(b, n.Producer), n.Number), n.Follows)
}

func readNumbering(r *wire.Reader) *Numbering {
	return &Numbering{Producer: r.Text(), Number: wire.Uint[ident.Number](r), Follows: wire.Uint[ident.Number](r)}
}

// Piece is a part of a large payload, from rules level 2. An origin sends one such payload at a time, in order, and
// then an Assemble. Other entries may come between. The zero Piece gives up on the payload.
type Piece struct {
	// Start identifies the payload within its origin. None of its pieces has a lower seq.
	Start ident.Seq
	// Size is the length of the whole payload, and Offset is where Data belongs in it.
	Size, Offset uint32
	Data         []byte
}

func (*Piece) kind() kind { return kindPiece }

func (p *Piece) append(b []byte) []byte {
	return append(wire.AppendUint(wire.AppendUint(wire.AppendUint(b, p.Start), p.Size), p.Offset), p.Data...)
}

func (p *Piece) read(r *wire.Reader) {
	p.Start, p.Size = wire.Uint[ident.Seq](r), wire.UpTo[uint32](r, ruleset.StagedBytes)
	p.Offset, p.Data = wire.UpTo(r, p.Size), r.Rest()
	if len(p.Data) > int(p.Size-p.Offset) || len(p.Data) == 0 && p.Size > 0 {
		r.Fail(fmt.Errorf("%d bytes at offset %d are no piece of a payload of %d", len(p.Data), p.Offset, p.Size))
	}
}

// Assemble is a publish whose payload went ahead in pieces. It has the version, and is fenced and acknowledged.
type Assemble struct {
	// Start is the Start of those pieces.
	Start ident.Seq
	// Publish has no payload.
	Publish Publish
}

func (*Assemble) kind() kind { return kindAssemble }

func (a *Assemble) append(b []byte) []byte { return a.Publish.append(wire.AppendUint(b, a.Start)) }

func (a *Assemble) read(r *wire.Reader) {
	a.Start = wire.Uint[ident.Seq](r)
	a.Publish.read(r)
	if len(a.Publish.Payload) > 0 {
		r.Fail(fmt.Errorf("%d bytes follow a publish whose payload came in pieces", len(a.Publish.Payload)))
	}
}
