package schema

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Trimming the log only changes a few numbers in Meta. The keys that this makes void stay on disk until each node
// deletes them in its own time. Apply, readers and the digest treat them as absent.

// GarbageTables are the tables whose keys can become void.
var GarbageTables = []byte{tableIndex, tableRef, tableCutPoint, tableNewest, tableValue, tablePublishedWill}

const (
	wordSize     = 8
	keysPerPause = 1024
)

// IsGarbage reports whether retention has made a stored key void.
func IsGarbage(key, value []byte, r *state.Retention) (bool, error) {
	if len(key) == 0 {
		return false, errors.New("a stored key is empty")
	}
	switch key[0] {
	case tableIndex, tableRef, tableCutPoint: // These keys end with the last position that they refer to.
		if len(key) <= wordSize {
			return false, fmt.Errorf("stored key %q is too short", key)
		}
		return ident.Position(binary.BigEndian.Uint64(key[len(key)-wordSize:])) <= r.Trimmed.Position, nil
	case tableNewest:
		n, err := decode(key, value, readNewest)
		return err == nil && n.UnlessVoid(r) == Newest{}, err
	case tableValue:
		v, err := decode(key, value, readValue)
		return err == nil && isVoidTombstone(v, r), err
	case tablePublishedWill:
		w, err := decode(key, value, readPublishedWill)
		return err == nil && w.isVoid(r), err
	}
	return false, nil
}

// IsStillGarbage checks a void key again, just before it is deleted. Only a topic's record can have been written again
// since. newest must also see the records that are still only in memory.
func IsStillGarbage(db Reader, newest func(topic string) (Newest, error), key []byte, r *state.Retention) (bool, error) {
	switch topic := string(key[1:]); key[0] {
	case tableNewest:
		n, err := newest(topic)
		return err == nil && n.UnlessVoid(r) == Newest{}, err
	case tableValue:
		v, err := GetValue(db, r, topic)
		return err == nil && v == state.Value{}, err
	}
	return true, nil
}

// Digest hashes every table, without the void keys. It hashes the positions in the index rather than its chunks,
// because where a chunk ends depends on when this node flushed. It calls pause now and then, and fails if that does.
func Digest(db Reader, pause func() error) (state.Digest, error) {
	meta, err := GetMeta(db)
	if err != nil {
		return state.Digest{}, err
	}
	hash, keys, lastPrefix := sha256.New(), 0, ""
	var buf []byte
	var failed error
	err = db.Scan(nil, nil, func(key, value []byte) bool {
		var void bool
		void, failed = IsGarbage(key, value, &meta.Retention)
		buf, keys = buf[:0], keys+1
		if failed == nil && keys%keysPerPause == 0 {
			failed = pause()
		}
		switch {
		case void || failed != nil:
		case key[0] != tableIndex:
			buf = wire.AppendBytes(wire.AppendBytes(buf, key), value)
		default:
			if prefix := key[:len(key)-wordSize]; string(prefix) != lastPrefix {
				lastPrefix, buf = string(prefix), wire.AppendBytes(buf, prefix)
			}
			var slots []Slot
			slots, failed = decode(key, value, readChunk)
			for _, slot := range slots {
				if slot.Position() > meta.Retention.Trimmed.Position {
					buf = wire.AppendWord(buf, slot)
				}
			}
		}
		hash.Write(buf)
		return failed == nil
	})
	return state.Digest{Head: meta.Head, Sum: [32]byte(hash.Sum(nil))}, errors.Join(err, failed)
}
