package schema

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// GetProducer reads a producer. Its Epoch is zero if there is none.
func GetProducer(db Reader, name string) (state.Producer, error) {
	return get(db, textKey(tableProducer, name), readProducer)
}

func readProducer(r *wire.Reader) state.Producer {
	var p state.Producer
	r.Flags(&p.Connected)
	p.Client, p.Epoch, p.Instance = r.Text(), ident.Epoch(entry.ReadStamp(r)), r.Text()
	p.User, p.DisconnectedAt = r.Text(), wire.Uint[ident.RunTime](r)
	p.Written = state.LastWrite{Number: wire.Uint[ident.Number](r), Instance: r.Text()}
	return p
}

// PutProducer writes a producer.
func PutProducer(db Writer, name string, p state.Producer) {
	b := wire.AppendBytes(wire.AppendFlags(make([]byte, 0, 160), p.Connected), p.Client)
	b = wire.AppendBytes(entry.AppendStamp(b, ident.Stamp(p.Epoch)), p.Instance)
	b = wire.AppendUint(wire.AppendUint(wire.AppendBytes(b, p.User), p.DisconnectedAt), p.Written.Number)
	db.Set(textKey(tableProducer, name), wire.AppendBytes(b, p.Written.Instance))
}

// DeleteProducer reverses PutProducer.
func DeleteProducer(db Writer, name string) { db.Delete(textKey(tableProducer, name)) }
