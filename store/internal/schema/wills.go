package schema

import (
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// PutWill stores a client's will.
func PutWill(db Writer, client string, will *entry.Publish) {
	db.Set(textKey(tableWill, client), entry.Entry{Op: will}.Append(nil))
}

// GetWill reads a will that is known to be armed.
func GetWill(db Reader, client string) (*entry.Publish, error) {
	encoded, err := db.Get(textKey(tableWill, client))
	if err != nil {
		return nil, err
	}
	e, err := entry.Decode(encoded, ident.Cluster)
	will, ok := e.Op.(*entry.Publish)
	if !ok {
		return nil, errors.Join(fmt.Errorf("the will of client %q is unreadable", client), err)
	}
	return will, nil
}

// DeleteWill reverses PutWill.
func DeleteWill(db Writer, client string) { db.Delete(textKey(tableWill, client)) }

// PublishedWill records a will that the cluster has published and that an island may publish too, so that apply and
// readers can skip the second copy. It lasts as long as the cluster's copy is in the log.
type PublishedWill struct {
	// Position is the position of the cluster's copy.
	Position ident.Position
	// IslandVersion is the version of the island's copy, once that has arrived.
	IslandVersion ident.Version
}

func (w PublishedWill) isVoid(r *state.Retention) bool { return w.Position <= r.Trimmed.Position }

func publishedWillKey(of ident.Epoch) []byte {
	return entry.AppendEpoch([]byte{tablePublishedWill}, of)
}

func readPublishedWill(r *wire.Reader) PublishedWill {
	return PublishedWill{Position: wire.Uint[ident.Position](r), IslandVersion: wire.Uint[ident.Version](r)}
}

// GetPublishedWill reads the record of a connection's published will, which is zero if there is none.
func GetPublishedWill(db Reader, r *state.Retention, of ident.Epoch) (PublishedWill, error) {
	w, err := get(db, publishedWillKey(of), readPublishedWill)
	if w.isVoid(r) {
		return PublishedWill{}, err
	}
	return w, err
}

// PutPublishedWill writes the record of a connection's published will.
func PutPublishedWill(db Writer, of ident.Epoch, w PublishedWill) {
	db.Set(publishedWillKey(of), wire.AppendUint(wire.AppendUint(nil, w.Position), w.IslandVersion))
}
