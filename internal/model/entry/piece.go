package entry

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Piece is a part of a large payload, from rules level 2. Other entries may come between the pieces,
// but an origin sends only one such payload at a time, in order, and then an Assemble.
// The zero Piece says that the origin has given up on the payload that it had begun.
type Piece struct {
	// Start names the payload within its origin. None of its pieces has a lower seq.
	Start ident.Seq
	// Size is that of the whole payload, and Offset is where Data belongs in it.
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

// Assemble is a publish whose payload has gone before it in pieces. The message has the version of
// this entry, and is fenced and acknowledged with it.
type Assemble struct {
	// Start is as in the pieces.
	Start ident.Seq
	// Publish has no payload.
	Publish Publish
}

func (*Assemble) kind() kind { return kindAssemble }

func (a *Assemble) append(b []byte) []byte { return a.Publish.append(wire.AppendUint(b, a.Start)) }

func (a *Assemble) read(r *wire.Reader) {
	a.Start = wire.Uint[ident.Seq](r)
	if a.Publish.read(r); len(a.Publish.Payload) > 0 {
		r.Fail(fmt.Errorf("%d bytes follow a publish whose payload came in pieces", len(a.Publish.Payload)))
	}
}
