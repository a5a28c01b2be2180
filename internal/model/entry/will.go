package entry

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// DropWill discards the will that a client's connection Of has left, unless the client has
// connected again since. Any node may append it, from rules level 2.
type DropWill struct{ Of ident.Epoch }

func (*DropWill) kind() kind               { return kindDropWill }
func (d *DropWill) append(b []byte) []byte { return AppendStamp(b, ident.Stamp(d.Of)) }
func (d *DropWill) read(r *wire.Reader)    { d.Of = ident.Epoch(ReadStamp(r)) }
