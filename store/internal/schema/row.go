package schema

import "sync"

// row is reused memory for a key and a value, which would otherwise be garbage at each read or write. A Writer keeps
// only values of over a KiB, and append has moved those elsewhere.
type row struct {
	key   [256]byte
	value [256]byte
}

var spareRows = sync.Pool{New: func() any { return new(row) }}

func borrowRow() *row { return spareRows.Get().(*row) }

func (r *row) release() { spareRows.Put(r) }

// textKey is like the function textKey.
func (r *row) textKey(table byte, text string) []byte {
	return append(append(r.key[:0], table), text...)
}
