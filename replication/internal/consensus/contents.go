package consensus

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/wire"
)

// bbolt rewrites its last leaf with every append, and does not split a leaf of
// four keys or fewer however large they are. Left alone, it writes each large
// entry about four times. So entry i is stored under the key i*keysPerEntry, and
// a large write ends in empty spacers, which with the ledger are then all that the last leaf holds.
const (
	keysPerEntry = 8
	spacers      = 4
	largeWrite   = 8 * limits.KiB
	ledgerKey    = math.MaxUint64
)

// span is the indexes in the log. Both are zero if it is empty.
type span struct{ first, last uint64 }

func (s span) has(index uint64) bool { return index != 0 && s.first <= index && index <= s.last }

// ledger says what the file holds. It is stored as one more entry of every write, since
// raft-boltdb changes nothing else in one transaction. That shows up an entry which a bad page
// hides, and a bad pointer to a page of an earlier transaction, sound in itself.
type ledger struct {
	// tx is the transaction that wrote it. With deletes, the next may only have deleted
	// entries that are outside span.
	tx      txID
	deletes bool
	span    span
	// sum is that of the checksums of the entries in span.
	sum uint64
	// journal is the block from which the journal has later entries.
	journal block
	// values are Raft's stable store.
	values map[string][]byte
}

func (l ledger) with(key string, value []byte) ledger {
	l.values = maps.Clone(l.values)
	l.values[key] = slices.Clone(value)
	return l
}

// through adds the entries up to last, which have these sums.
func (l ledger) through(last uint64, sums []checksum) ledger {
	l.span, l.sum = span{cmp.Or(l.span.first, last+1-uint64(len(sums))), last}, l.sum+total(sums)
	return l
}

func (l ledger) encode() []byte {
	b := wire.AppendFlags(wire.AppendUint(nil, l.tx), l.deletes)
	b = wire.AppendUint(wire.AppendUint(wire.AppendUint(b, l.span.first), l.span.last), l.sum)
	b = wire.AppendUint(wire.AppendUint(b, l.journal), uint64(len(l.values)))
	for key, value := range l.values {
		b = wire.AppendBytes(wire.AppendBytes(b, key), value)
	}
	return b
}

func decodeLedger(b []byte) (ledger, error) {
	r := wire.NewReader(b)
	l := ledger{tx: wire.Uint[txID](r), values: map[string][]byte{}}
	r.Flags(&l.deletes)
	l.span, l.sum = span{wire.Uint[uint64](r), wire.Uint[uint64](r)}, wire.Uint[uint64](r)
	l.journal = wire.Uint[block](r)
	for range wire.Uint[uint8](r) {
		key := r.Text()
		l.values[key] = r.Bytes()
	}
	return l, r.Finish()
}

// checksum is the CRC-32C of an entry as it is stored, where it comes before the extensions.
type checksum uint32

func checksumOf(log *raft.Log) checksum {
	fields := wire.AppendWord(wire.AppendWord(make([]byte, 0, 64), log.Index), log.Term)
	fields = wire.AppendWord(wire.AppendUint(fields, log.Type), uint64(log.AppendedAt.UnixMicro()))
	fields = wire.AppendBytes(wire.AppendUint(fields, uint64(log.AppendedAt.Nanosecond())), log.Extensions)
	return checksum(crc32.Update(crc32.Checksum(fields, wire.Castagnoli), wire.Castagnoli, log.Data))
}

func checksumsOf(entries []*raft.Log) []checksum {
	sums := make([]checksum, len(entries))
	for i, entry := range entries {
		stored := *entry
		stored.Index *= keysPerEntry
		sums[i] = checksumOf(&stored)
	}
	return sums
}

func sizeOf(entries []*raft.Log) (size int) {
	for _, entry := range entries {
		size += len(entry.Data)
	}
	return size
}

// asStored is what bbolt gets for consecutive entries.
func asStored(entries []*raft.Log) []*raft.Log {
	stored := make([]*raft.Log, len(entries), len(entries)+spacers+1)
	for i, entry := range entries {
		stored[i] = summed(entry.Index*keysPerEntry, *entry)
	}
	if sizeOf(entries) >= largeWrite {
		for i := range uint64(spacers) {
			stored = append(stored, &raft.Log{Index: stored[len(entries)-1].Index + 1 + i})
		}
	}
	return stored
}

// summed is log as it is stored under key.
func summed(key uint64, log raft.Log) *raft.Log {
	log.Index = key
	sum := checksumOf(&log)
	log.Extensions = append(binary.BigEndian.AppendUint32(nil, uint32(sum)), log.Extensions...)
	return &log
}

// unsum reverses summed, but for the index.
func unsum(key uint64, log *raft.Log) (_ checksum, sound bool) {
	if len(log.Extensions) < crc32.Size || log.Index != key {
		return 0, false
	}
	stored := checksum(binary.BigEndian.Uint32(log.Extensions))
	log.Extensions = append([]byte(nil), log.Extensions[crc32.Size:]...)
	return stored, stored == checksumOf(log)
}

func total(sums []checksum) (sum uint64) {
	for _, s := range sums {
		sum += uint64(s)
	}
	return sum
}
