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

// Retention only moves a few numbers in Meta. The keys that these make void stay
// until each node gets round to them, and count for nothing meanwhile.

// GarbageTables are the first bytes of the keys that can become garbage.
var GarbageTables = []byte{tableIndex, tableRef, tableCutPoint, tableNewest, tableValue, tablePublishedWill}

const wordSize = 8

// IsGarbage reports whether retention has made a stored key void.
func IsGarbage(key, value []byte, r *state.Retention) (bool, error) {
	if len(key) == 0 {
		return false, errors.New("a stored key is empty")
	}
	switch key[0] {
	case tableIndex, tableRef, tableCutPoint: // these end with their last position
		if len(key) <= wordSize {
			return false, fmt.Errorf("stored key %q is too short", key)
		}
		return ident.Position(binary.BigEndian.Uint64(key[len(key)-wordSize:])) <= r.Trimmed.Position, nil
	case tableNewest:
		n, err := decode(key, value, readNewest)
		return err == nil && n.Live(r) == Newest{}, err
	case tableValue:
		v, err := decode(key, value, readValue)
		return err == nil && isVoidTombstone(v, r), err
	case tablePublishedWill:
		t, err := decode(key, value, readPublishedWill)
		return err == nil && t.isVoid(r), err
	}
	return false, nil
}

// IsStillGarbage is for a key that was garbage. Only a topic's record can have come back
// since, and newest knows the part of it that is written behind.
func IsStillGarbage(db Reader, newest func(topic string) (Newest, error), key []byte, r *state.Retention) (bool, error) {
	switch topic := string(key[1:]); key[0] {
	case tableNewest:
		n, err := newest(topic)
		return err == nil && n.Live(r) == Newest{}, err
	case tableValue:
		v, err := GetValue(db, r, topic)
		return err == nil && v == state.Value{}, err
	}
	return true, nil
}

// Digest hashes every table, but for garbage. Index chunks are hashed as the positions
// in them, because where a chunk ends depends on when this node flushed.
func Digest(db Reader) (state.Digest, error) {
	meta, err := GetMeta(db)
	if err != nil {
		return state.Digest{}, err
	}
	hash := sha256.New()
	var (
		buf       []byte
		lastTopic string
		damaged   error
	)
	err = db.Scan(nil, nil, func(key, value []byte) bool {
		var void bool
		void, damaged = IsGarbage(key, value, &meta.Retention)
		buf = buf[:0]
		switch {
		case void || damaged != nil:
		case key[0] != tableIndex:
			buf = wire.AppendBytes(wire.AppendBytes(buf, key), value)
		default:
			if topic := key[:len(key)-wordSize]; string(topic) != lastTopic {
				lastTopic, buf = string(topic), wire.AppendBytes(buf, topic)
			}
			var slots []Slot
			slots, damaged = decode(key, value, readChunk)
			for _, slot := range slots {
				if slot.Position() > meta.Retention.Trimmed.Position {
					buf = wire.AppendWord(buf, slot)
				}
			}
		}
		hash.Write(buf)
		return damaged == nil
	})
	return state.Digest{Head: meta.Head, Sum: [32]byte(hash.Sum(nil))}, errors.Join(err, damaged)
}
