package schema

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// PutOrigin writes an origin.
func PutOrigin(db Writer, o *state.Origin) {
	b := wire.AppendFlags(make([]byte, 0, 64), o.Sealed, o.DeclaredLost, o.LocalAck, o.Staged.Size > 0)
	b = wire.AppendBytes(b, o.Node)
	b = wire.AppendWord(b, o.Incarnation)
	b = wire.AppendUint(b, o.AppliedThrough)
	b = wire.AppendUint(b, o.Version)
	b = wire.AppendUint(b, o.Highest)
	b = wire.AppendList(b, o.Held, appendRange)
	b = wire.AppendUint(b, o.HeldBytes)
	b = wire.AppendList(b, o.Lost, appendRange)
	b = wire.AppendUint(b, o.Duplicates)
	b = wire.AppendUint(b, o.Refused)
	if s := o.Staged; s.Size > 0 { // never below rules level 2
		b = wire.AppendUint(wire.AppendUint(wire.AppendUint(wire.AppendUint(b, s.Start), s.Size), s.Pieces), s.Bytes)
	}
	db.Set(originKey(tableOrigin, o.Incarnation), b)
}

// GetOrigin reads an origin, which is zero if it is unknown.
func GetOrigin(db Reader, incarnation ident.Incarnation) (state.Origin, error) {
	return get(db, originKey(tableOrigin, incarnation), func(r *wire.Reader) state.Origin { return *readOrigin(r) })
}

// Origins reads every origin.
func Origins(db Reader) ([]*state.Origin, error) { return all(db, []byte{tableOrigin}, readOrigin) }

func readOrigin(r *wire.Reader) *state.Origin {
	o := new(state.Origin)
	var hasStaged bool
	r.Flags(&o.Sealed, &o.DeclaredLost, &o.LocalAck, &hasStaged)
	o.Node = r.Text()
	o.Incarnation = wire.Word[ident.Incarnation](r)
	o.AppliedThrough = wire.Uint[ident.Seq](r)
	o.Version = wire.Uint[ident.Version](r)
	o.Highest = wire.Uint[ident.Seq](r)
	o.Held = wire.List(r, readRange)
	o.HeldBytes = wire.Uint[uint64](r)
	o.Lost = wire.List(r, readRange)
	o.Duplicates = wire.Uint[uint64](r)
	o.Refused = wire.Uint[uint64](r)
	if hasStaged {
		o.Staged = state.Staged{Start: wire.Uint[ident.Seq](r), Size: wire.Uint[uint32](r), Pieces: wire.Uint[uint32](r), Bytes: wire.Uint[uint32](r)}
	}
	return o
}

func appendRange(r state.Range, b []byte) []byte {
	return wire.AppendUint(wire.AppendUint(b, r.First), r.Last)
}

func readRange(r *wire.Reader) state.Range {
	return state.Range{First: wire.Uint[ident.Seq](r), Last: wire.Uint[ident.Seq](r)}
}

func bufferedKey(origin ident.Incarnation, seq ident.Seq) []byte {
	return wire.AppendWord(originKey(tableBuffered, origin), seq)
}

// PutBuffered puts an encoded entry into the gap buffer.
func PutBuffered(db Writer, origin ident.Incarnation, seq ident.Seq, encoded []byte) {
	db.Set(bufferedKey(origin, seq), encoded)
}

// GetBuffered reads an entry that is known to be in the gap buffer.
func GetBuffered(db Reader, origin ident.Incarnation, seq ident.Seq) ([]byte, error) {
	encoded, err := db.Get(bufferedKey(origin, seq))
	if encoded == nil && err == nil {
		err = fmt.Errorf("seq %d of origin %s is missing from the gap buffer", seq, origin)
	}
	return encoded, err
}

// DeleteBuffered takes an entry out of the gap buffer.
func DeleteBuffered(db Writer, origin ident.Incarnation, seq ident.Seq) {
	db.Delete(bufferedKey(origin, seq))
}

func pieceKey(origin ident.Incarnation, number uint32) []byte {
	return wire.AppendWord(originKey(tablePiece, origin), uint64(number))
}

// PutPiece stages a piece of a payload. An origin's pieces are numbered from zero.
func PutPiece(db Writer, origin ident.Incarnation, number uint32, data []byte) {
	db.SetTransient(pieceKey(origin, number), data)
}

// GetPiece reads a piece that is known to be staged.
func GetPiece(db Reader, origin ident.Incarnation, number uint32) ([]byte, error) {
	data, err := db.Get(pieceKey(origin, number))
	if data == nil && err == nil {
		err = fmt.Errorf("staged piece %d of origin %s is missing", number, origin)
	}
	return data, err
}

// DeletePiece removes a staged piece.
func DeletePiece(db Writer, origin ident.Incarnation, number uint32) {
	db.SetTransient(pieceKey(origin, number), nil)
}
