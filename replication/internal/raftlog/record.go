package raftlog

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// span is a range of indexes, including both ends. Both are zero if it is empty.
type span struct{ first, last uint64 }

func (s span) has(index uint64) bool { return index != 0 && s.first <= index && index <= s.last }

func (s span) count() uint64 {
	if s.last == 0 {
		return 0
	}
	return s.last + 1 - s.first
}

// record is one change of the log. A deletion is a record with a smaller span and no entries.
type record struct {
	// version is that of the stable store when the record was written.
	version uint64
	// span is what the log holds after this record. If there are entries, they are the end of that span.
	span    span
	entries []*raft.Log
}

type location struct {
	record       segment.Address
	offset, size int
}

// encode returns the record, in parts so that the entries' data is not copied, and each entry's
// location within it. The record is its version and its span, and then each entry as readEntry reads it.
func (r record) encode() (parts [][]byte, locations []location) {
	b := wire.AppendUint(wire.AppendUint(wire.AppendUint(nil, r.version), r.span.first), r.span.last)
	parts = append(make([][]byte, 0, 1+2*len(r.entries)), b)
	offset := len(b)
	for _, log := range r.entries {
		b = wire.AppendUint(wire.AppendUint(wire.AppendUint(make([]byte, 0, 48), log.Index), log.Term), log.Type)
		b = wire.AppendUint(wire.AppendUint(b, uint64(log.AppendedAt.Unix())), uint64(log.AppendedAt.Nanosecond()))
		b = wire.AppendUint(wire.AppendBytes(b, log.Extensions), uint64(len(log.Data)))
		parts, locations = append(parts, b, log.Data), append(locations, location{offset: offset, size: len(b) + len(log.Data)})
		offset += len(b) + len(log.Data)
	}
	return parts, locations
}

func decodeRecord(data []byte) (record, error) {
	r := wire.NewReader(data)
	decoded := record{version: wire.Uint[uint64](r), span: span{wire.Uint[uint64](r), wire.Uint[uint64](r)}}
	for r.More() {
		decoded.entries = append(decoded.entries, readEntry(r))
	}
	return decoded, r.Finish()
}

func readEntry(r *wire.Reader) *raft.Log {
	return &raft.Log{
		Index: wire.Uint[uint64](r), Term: wire.Uint[uint64](r), Type: wire.Uint[raft.LogType](r),
		AppendedAt: time.Unix(int64(wire.Uint[uint64](r)), int64(wire.Uint[uint64](r))).UTC(),
		Extensions: r.Bytes(), Data: r.Bytes(),
	}
}

type entryIndex struct {
	span
	// locations ends with the span's last entry. It lacks the first entries only during a replay,
	// because the spans of early records include entries that have since been trimmed.
	locations []location
	// newest is the address of the last record.
	newest segment.Address
}

func (x *entryIndex) add(at segment.Address, next span, added []location) {
	kept := next.last - uint64(len(added)) // the last of the earlier entries that stays
	if held := uint64(len(x.locations)); kept <= x.last && x.last-kept < held {
		x.locations = x.locations[:held-(x.last-kept)]
	} else {
		x.locations = nil
	}
	for _, p := range added {
		x.locations = append(x.locations, location{at, p.offset, p.size})
	}
	if held := uint64(len(x.locations)); held > next.count() {
		x.locations = x.locations[held-next.count():]
	}
	x.span, x.newest = next, at
}

// start is the first record that a replay needs.
func (x *entryIndex) start() segment.Address {
	if len(x.locations) == 0 {
		return x.newest
	}
	return x.locations[0].record
}
