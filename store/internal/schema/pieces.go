package schema

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// TransientWriter writes keys that are likely to be deleted before the next flush, and so are
// no reason to start one. A nil value deletes the key.
type TransientWriter interface {
	SetTransient(key, value []byte)
}

func pieceKey(origin ident.Incarnation, number uint32) []byte {
	return wire.AppendWord(originKey(tablePiece, origin), uint64(number))
}

// PutPiece stages a piece of a payload. An origin's pieces are numbered from zero.
func PutPiece(db TransientWriter, origin ident.Incarnation, number uint32, data []byte) {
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
func DeletePiece(db TransientWriter, origin ident.Incarnation, number uint32) {
	db.SetTransient(pieceKey(origin, number), nil)
}
