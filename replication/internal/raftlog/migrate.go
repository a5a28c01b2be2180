package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math"
	"os"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/segment"
)

// migrate copies a log of format 1 into segments, and stages its stable store. It changes neither of
// the old files, so a start after a crash begins again. If the disk cannot hold all the entries,
// it leaves out those that the last snapshot covers, as a compaction would.
func (l *Log) migrate(logger *slog.Logger) (err error) {
	old, err := openFormat1(l.path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, old.close()) }()
	logger.Info("migrating the Raft log to data format 2", "dir", l.files.Dir)
	latest, _ := snapshotIn(old.values) // Without a snapshot, all entries are needed.
	covered := min(latest.Meta.Index, old.span.last)
	for _, after := range []uint64{0, covered - min(covered, limits.TrailingCommits)} {
		if err = l.copyEntries(old, after); !fsutil.IsFull(err) {
			return err
		}
		err = errors.Join(err, l.Close(), l.files.FS.RemoveAll(l.files.Dir), l.files.FS.RemoveAll(l.path+stagedSuffix))
	}
	return fmt.Errorf("the disk has no room to migrate it to data format 2, and it is as it was: make some space, and start the node again: %w", err)
}

// copyEntries is one attempt, with the entries above the index after.
func (l *Log) copyEntries(old *format1, after uint64) error {
	if err := l.files.FS.RemoveAll(l.files.Dir); err != nil {
		return err
	}
	l.stable, l.cache, l.cacheBytes = stable{start: segment.FirstAddress, values: old.values}, nil, 0
	if err := l.replay(); err != nil {
		return err
	}
	var batch []*raft.Log
	size := 0
	err := old.each(func(log *raft.Log) error {
		if log.Index > after {
			batch, size = append(batch, log), size+Size(log)
		}
		if size < l.files.FileBytes {
			return nil
		}
		full := batch
		batch, size = nil, 0
		return l.append(full)
	})
	if err == nil && len(batch) > 0 {
		err = l.append(batch)
	}
	if err != nil {
		return err
	}
	l.SetFull(nil) // An earlier attempt may have filled the disk.
	l.stable.end = l.segments.End()
	return l.stage()
}

// format1 reads a Raft log of data format 1. Its bbolt file has entry i under the key 8*i, and under the highest key a
// summary with the stable store's values. The newest entries are in a journal beside the file.
type format1 struct {
	*boltFile
	// span covers the entries in bbolt, and sum is the sum of their checksums.
	span      span
	sum       uint64
	values    map[string][]byte
	journaled []*raft.Log
}

func openFormat1(path string) (*format1, error) {
	b, err := openBolt(path, true)
	if err != nil {
		return nil, err
	}
	f := &format1{boltFile: b}
	if err := b.guarded(f.readSummary); err != nil {
		return nil, errors.Join(err, b.close())
	}
	return f, nil
}

func (f *format1) readSummary() error {
	newer, older, err := readMetas(f.path)
	if err != nil {
		return err
	}
	if f.hasLoop(newer) {
		return damaged(f.path, "its pages do not form a tree")
	}
	summary, _, ok := f.get(math.MaxUint64)
	r, deletes := wire.NewReader(summary.Data), false
	tx := wire.Uint[uint64](r)
	r.Flags(&deletes)
	f.span, f.sum = span{wire.Uint[uint64](r), wire.Uint[uint64](r)}, wire.Uint[uint64](r)
	journalStart := wire.Uint[uint64](r)
	f.values = readValues(r)
	if !ok || r.Finish() != nil {
		return damaged(f.path, "its term and votes cannot be read")
	}
	// The summary names its own transaction. Only a deletion that it announces, or an empty
	// transaction, may have followed. Anything else means that a damaged pointer led to an old page.
	isLatest := tx == newer.tx || deletes && tx+1 == newer.tx || newer.root == older.root && tx < newer.tx
	if !isLatest {
		return damaged(f.path, "it does not hold what its last write left there")
	}
	f.journaled, err = readJournal(f.path+journalSuffix, journalStart)
	return err
}

// hasLoop looks for a page that the entries' tree reaches twice. bbolt, even in Tx.Check, would follow
// a loop until the stack overflowed, which cannot be recovered. A page that cannot be read panics here.
func (f *format1) hasLoop(meta boltMeta) bool {
	const elementSize, branchPage = 16, 1
	read := func(id uint64) []byte {
		page := make([]byte, meta.pageSize)
		n, _ := f.file.ReadAt(page, int64(id*meta.pageSize))
		return page[:n:n]
	}
	seen := map[uint64]bool{}
	var loops func(id uint64) bool
	loops = func(id uint64) bool {
		if seen[id] {
			return true
		}
		seen[id] = true
		page := read(id)
		for i := 0; native.Uint16(page[8:]) == branchPage && i < int(native.Uint16(page[10:])); i++ {
			if loops(native.Uint64(page[boltPageHeader+i*elementSize+8:])) {
				return true
			}
		}
		return false
	}
	// The entries are the second bucket. Its value follows its name, and starts with its root page.
	bucket := read(meta.root)[boltPageHeader+elementSize:]
	return loops(native.Uint64(bucket[native.Uint32(bucket[4:])+native.Uint32(bucket[8:]):]))
}

// get returns the entry under a key, and its checksum, which is stored at the start of Extensions.
func (f *format1) get(key uint64) (log *raft.Log, sum uint32, sound bool) {
	log = new(raft.Log)
	if f.store.GetLog(key, log) != nil || log.Index != key || len(log.Extensions) < crc32.Size {
		return log, 0, false
	}
	sum, log.Extensions = binary.BigEndian.Uint32(log.Extensions), log.Extensions[crc32.Size:]
	fields := wire.AppendUint(wire.AppendWord(wire.AppendWord(nil, log.Index), log.Term), log.Type)
	fields = wire.AppendUint(wire.AppendWord(fields, uint64(log.AppendedAt.UnixMicro())), uint64(log.AppendedAt.Nanosecond()))
	return log, sum, sum == crc32.Update(crc32.Checksum(wire.AppendBytes(fields, log.Extensions), wire.Castagnoli), wire.Castagnoli, log.Data)
}

// each calls visit for every entry, in order. The entries are known to be right only once each returns nil.
func (f *format1) each(visit func(*raft.Log) error) error {
	return f.guarded(func() error {
		var total uint64
		for index := f.span.first; f.span.has(index); index++ {
			log, sum, sound := f.get(8 * index)
			if !sound {
				return damaged(f.path, "entry %d is missing or fails its checksum", index)
			}
			log.Index, total = index, total+uint64(sum)
			if err := visit(log); err != nil {
				return err
			}
		}
		if total != f.sum {
			return damaged(f.path, "it does not hold what its last write left there")
		}
		last := f.span.last
		for _, log := range f.journaled {
			if last != 0 && log.Index != last+1 {
				return damaged(f.path+journalSuffix, "its entry %d does not follow entry %d", log.Index, last)
			}
			if err := visit(log); err != nil {
				return err
			}
			last = log.Index
		}
		return nil
	})
}

// The journal is a ring of blocks, which are numbered without wrapping. A record starts at a block,
// and is its length and then a list of entries. Each sector has a checksum and the number of its record's first block.
const (
	journalSuffix                      = ".journal"
	journalBlocks, journalBlock        = 512, 4096
	journalSector, journalSectorHeader = 512, 12
)

func firstBlockOf(sector []byte) uint64 { return binary.BigEndian.Uint64(sector[crc32.Size:]) }

func journalWasUsed(path string) bool {
	ring, _ := os.ReadFile(path) // There is usually none.
	return slices.ContainsFunc(slices.Collect(slices.Chunk(ring, journalSector)), func(sector []byte) bool {
		return len(sector) == journalSector && firstBlockOf(sector) != 0
	})
}

// readJournal checks the whole file. It returns the entries from a block on, up to the first incomplete record.
func readJournal(path string, block uint64) (entries []*raft.Log, _ error) {
	ring, err := os.ReadFile(path)
	if err != nil && !fsutil.IsMissing(err) {
		return nil, err
	} else if len(ring) < journalBlocks*journalBlock {
		return nil, damaged(path, "it is missing or cut short")
	}
	var newest uint64
	for offset := 0; offset < journalBlocks*journalBlock; offset += journalSector {
		sector := ring[offset:][:journalSector]
		if binary.BigEndian.Uint32(sector) != crc32.Update(uint32(offset), wire.Castagnoli, sector[crc32.Size:]) {
			return nil, damaged(path, "the sector at byte %d fails its checksum", offset)
		}
		newest = max(newest, firstBlockOf(sector))
	}
	for record, next := journalRecord(ring, block); record != nil; record, next = journalRecord(ring, block) {
		r := wire.NewReader(record)
		entries = append(entries, wire.List(r, readEntry)...)
		if r.Finish() != nil {
			return nil, damaged(path, "the record in block %d cannot be read", block)
		}
		block = next
	}
	if newest > block {
		return nil, damaged(path, "it has lost a record, or the file beside it is older")
	}
	return entries, nil
}

// journalRecord returns the record that starts at the block first, and the block after it. An incomplete record is nil.
func journalRecord(ring []byte, first uint64) (record []byte, next uint64) {
	const lengthSize = 4
	size := max(int(binary.BigEndian.Uint32(ring[first%journalBlocks*journalBlock+journalSectorHeader:])), lengthSize)
	for next = first; len(record) < size; next++ {
		for sector := range slices.Chunk(ring[next%journalBlocks*journalBlock:][:journalBlock], journalSector) {
			if firstBlockOf(sector) != first || next-first == journalBlocks {
				return nil, first
			}
			record = append(record, sector[journalSectorHeader:]...)
		}
	}
	return record[lengthSize:size], next
}
