// Package schema defines what the store writes to disk: the keys and values in Pebble, and the body of a segment
// record. Start with the list of tables below. Changing any of it needs a new format number.
package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// Format is the number of this layout.
const Format = 1

// The first byte of a key is its table. Each comment gives the rest of the key, and after → the value.
const (
	tableMeta          = 'm' // → Meta
	tableSkips         = 'z' // → state.Skips, from rules level 2
	tableNewest        = 'n' // topic → Newest, unless that is in tableValue
	tableValue         = 'v' // topic → its retained value or tombstone, and from rules level 2 its Newest
	tableIndex         = 'i' // topic, last position → a chunk of its positions
	tableLevels        = 'l' // → where the index begins to have lists of levels, from rules level 2
	tableRef           = 'r' // topic, stamp, position of a late message
	tableOrigin        = 'o' // incarnation → origin
	tableBuffered      = 'h' // incarnation, seq → entry in the gap buffer
	tablePiece         = 'a' // incarnation, number → staged piece of a payload, from rules level 2
	tableSession       = 's' // client → session
	tableSubscription  = 'u' // client, pattern → subscription
	tableConnection    = 'c' // incarnation, client of a connected session
	tableWill          = 'w' // client → its will, as an entry
	tablePublishedWill = 'y' // epoch → PublishedWill
	tableUnreleased    = 'q' // client, packet id of a QoS 2 publish that awaits its PUBREL
	tableProducer      = 'p' // name → numbered producer
	tableTimer         = 't' // due time, kind, origin, name of a Timer
	tableGroup         = 'g' // pattern → shared group
	tableMember        = 'e' // pattern, client → member of a group
	tableJoined        = 'j' // client, pattern of a group that its connection is a member of
	tableCutPoint      = 'k' // time, position → cut point of the log
	tableCarried       = 'x' // position → Carried
	tableBody          = 'b' // position → the segment record of a carried message
	tableHold          = 'd' // owner, position of a message that is carried over for it → its lane
)

// CarriedTables are the tables that hold the carried-over messages.
var CarriedTables = []byte{tableBody, tableCarried, tableHold}

// present is the value of a key that holds all its data itself.
var present = []byte{1}

// Reader is the ordered key-value store that the tables are read from.
type Reader interface {
	Get(key []byte) ([]byte, error)
	Scan(prefix, from []byte, visit func(key, value []byte) bool) error
	ScanBack(prefix, below []byte, visit func(key, value []byte) bool) error
}

// Writer is the store that the tables are written to.
type Writer interface {
	Set(key, value []byte)
	Delete(key []byte)
	// SetTransient is for a key that will probably be deleted before the next flush. A nil value deletes it.
	SetTransient(key, value []byte)
}

// textKey returns a key that sorts by text. The text has no length prefix, so nothing may follow it.
func textKey(table byte, text string) []byte {
	return append(append(make([]byte, 0, 1+len(text)), table), text...)
}

// ownerKey returns the prefix of the keys that belong to one topic, client or group.
func ownerKey(table byte, text string) []byte {
	const suffixCapacity = 32
	return wire.AppendBytes(append(make([]byte, 0, suffixCapacity+len(text)), table), text)
}

func originKey(table byte, origin ident.Incarnation) []byte {
	return wire.AppendWord([]byte{table}, origin)
}

func appendRef(b []byte, ref state.Ref) []byte {
	return wire.AppendWord(entry.AppendStamp(b, ref.Stamp), ref.Position)
}

func readRef(r *wire.Reader) state.Ref {
	return state.Ref{Stamp: entry.ReadStamp(r), Position: wire.Word[ident.Position](r)}
}

// get decodes the value of key. An absent key gives the zero value.
func get[T any](db Reader, key []byte, read func(*wire.Reader) T) (T, error) {
	value, err := db.Get(key)
	if value == nil {
		var zero T
		return zero, err
	}
	return decode(key, value, read)
}

func has(db Reader, key []byte) (bool, error) {
	value, err := db.Get(key)
	return value != nil, err
}

func decode[T any](key, value []byte, read func(*wire.Reader) T) (T, error) {
	r := wire.NewReader(value)
	v := read(r)
	if err := r.Finish(); err != nil {
		return v, fmt.Errorf("stored key %q is unreadable: %w", key, err)
	}
	return v, nil
}

// scanner is Reader.Scan or Reader.ScanBack.
type scanner func(prefix, bound []byte, visit func(key, value []byte) bool) error

func scan[T any](over scanner, prefix, bound []byte, read func(*wire.Reader) T, visit func(key []byte, v T) bool) error {
	var damaged error
	err := over(prefix, bound, func(key, value []byte) bool {
		var v T
		v, damaged = decode(key, value, read)
		return damaged == nil && visit(key, v)
	})
	return cmp.Or(err, damaged)
}

// scanKeys is scan for a table whose keys hold the data. It decodes what follows prefix in each key.
func scanKeys[T any](over scanner, prefix, bound []byte, read func(*wire.Reader) T, visit func(T) bool) error {
	var damaged error
	err := over(prefix, bound, func(key, _ []byte) bool {
		var v T
		v, damaged = decode(key, key[len(prefix):], read)
		return damaged == nil && visit(v)
	})
	return errors.Join(err, damaged)
}

// scanByName scans a table of textKeys, for the names that start with prefix and sort after after.
func scanByName[T any](db Reader, table byte, prefix, after string, read func(*wire.Reader) T, visit func(name string, v T) bool) error {
	return scan(db.Scan, textKey(table, prefix), textKey(table, after+"\x00"), read,
		func(key []byte, v T) bool { return visit(string(key[1:]), v) })
}

// all decodes every value under prefix.
func all[T any](db Reader, prefix []byte, read func(*wire.Reader) T) ([]T, error) {
	var values []T
	err := scan(db.Scan, prefix, nil, read, func(_ []byte, v T) bool {
		if len(values) == cap(values) { // Append grows a long list by a quarter, and so would copy it many times.
			values = slices.Grow(values, len(values))
		}
		values = append(values, v)
		return true
	})
	return values, err
}

// suffixes returns what follows prefix in up to limit keys, starting at the key from.
func suffixes(db Reader, prefix, from []byte, limit int) ([]string, error) {
	var found []string
	err := db.Scan(prefix, from, func(key, _ []byte) bool {
		found = append(found, string(key[len(prefix):]))
		return len(found) < limit
	})
	return found, err
}

// Meta is the state that belongs to no topic, origin or session.
type Meta struct {
	Rules ident.RulesLevel
	Head  state.Head
	// Chain is a running hash of the checksums of all messages, so that the digest covers the log without reading it.
	Chain     uint64
	Retention state.Retention
	// LastCutPoint is the last cut point that was stored.
	LastCutPoint entry.CutPoint
	// Sessions counts the sessions, connected or not.
	Sessions uint64
}

// GetMeta reads the Meta, and refuses data from a newer release.
func GetMeta(db Reader) (Meta, error) {
	meta, err := get(db, []byte{tableMeta}, func(r *wire.Reader) Meta {
		if format := wire.Uint[uint32](r); format != Format {
			r.Fail(fmt.Errorf("the store has format %d and this release reads format %d: run a newer braidmq", format, Format))
		}
		return Meta{
			Rules: wire.Uint[ident.RulesLevel](r),
			Head: state.Head{
				Index:    wire.Uint[ident.Index](r),
				Position: wire.Uint[ident.Position](r),
				Time:     wire.Uint[ident.CommitTime](r),
				Version:  wire.Word[ident.Version](r),
			},
			Chain:        wire.Word[uint64](r),
			Retention:    readRetention(r),
			LastCutPoint: entry.ReadCutPoint(r),
			Sessions:     wire.Uint[uint64](r),
		}
	})
	if err == nil && meta.Rules > ruleset.Latest {
		err = fmt.Errorf("the store follows rules level %d and this release knows level %d: run a newer braidmq", meta.Rules, ruleset.Latest)
	}
	meta.Rules = max(meta.Rules, 1)
	return meta, err
}

// PutMeta writes the Meta.
func PutMeta(db Writer, m Meta) {
	b := wire.AppendUint(make([]byte, 0, 192), uint32(Format))
	b = wire.AppendUint(b, m.Rules)
	b = wire.AppendUint(b, m.Head.Index)
	b = wire.AppendUint(b, m.Head.Position)
	b = wire.AppendUint(b, m.Head.Time)
	b = wire.AppendWord(b, m.Head.Version)
	b = appendRetention(wire.AppendWord(b, m.Chain), &m.Retention)
	db.Set([]byte{tableMeta}, wire.AppendUint(m.LastCutPoint.Append(b), m.Sessions))
}
