package token

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Served is the messages that a reader had from an island before they had positions:
// those that one node acknowledged by itself, up to a version. A node's versions rise
// across its restarts. The zero Served is none.
type Served struct {
	Site    ident.Site
	Through ident.Version
}

// Append appends the encoding of s.
func (s Served) Append(b []byte) []byte {
	return wire.AppendWord(wire.AppendWord(b, s.Site), s.Through)
}

// ReadServed reverses Served.Append.
func ReadServed(r *wire.Reader) Served {
	return Served{Site: wire.Word[ident.Site](r), Through: wire.Word[ident.Version](r)}
}
