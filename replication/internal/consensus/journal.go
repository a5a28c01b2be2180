package consensus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/wire"
)

// The journal is a ring of blocks. Each append is one record, which starts a block so that it
// never rewrites an earlier one. Each sector has a checksum and the number of its record's first
// block. A power loss leaves a sector old or new, so a torn record is told from a damaged one.
const (
	journalSuffix = ".journal"
	blockSize     = 4 * limits.KiB
	ringBlocks    = limits.JournalBytes / blockSize
	sectorSize    = 512
	sectorHeader  = crc32.Size + 8
	sectorBody    = sectorSize - sectorHeader
	blockBody     = blockSize / sectorSize * sectorBody
	lengthSize    = 4
)

// block numbers a journal's blocks from 1, without wrapping.
type block uint64

func (b block) offset() int64 { return int64(b%ringBlocks) * blockSize }

func blocksFor(size int) block { return block((size + blockBody - 1) / blockBody) }

// journal takes a small append with one sync, where bbolt needs two and several pages.
type journal struct {
	path string
	file vfs.File
	// next is where the next record goes.
	next block
	// torn means that part of a record may lie at next. The next append then goes to bbolt, which leaves the ring behind.
	torn           bool
	record, blocks []byte
}

// createJournal is for a log that has no bbolt file. It replaces only a journal that was never used.
func createJournal(path string) error {
	old, err := os.ReadFile(path)
	if err != nil && !fsutil.IsMissing(err) {
		return err
	}
	for sector := range slices.Chunk(old, sectorSize) {
		if len(sector) == sectorSize && recordOf(sector) != 0 {
			return state.Damaged(path, errors.New("it has entries, so the Raft log beside it was lost"))
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// A block at a time, or the kernel would cache it in large pieces, which are slower to sync.
	var blank [blockSize]byte
	for b := block(0); b < ringBlocks && err == nil; b++ {
		seal(blank[:], b, 0, nil)
		_, err = file.Write(blank[:])
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// openJournal returns the entries of the records from block from on.
func openJournal(path string, from block) (*journal, []*raft.Log, error) {
	j := &journal{path: path, torn: true}
	entries, end, err := j.read(from)
	if err == nil {
		j.next = end
		j.file, err = vfs.Default.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	}
	return j, entries, err
}

// sectorSum starts from the sector's place, so a sound one in the wrong place fails too.
func sectorSum(offset int64, sector []byte) uint32 {
	return crc32.Update(uint32(offset), wire.Castagnoli, sector[crc32.Size:])
}

// seal fills out, the block at, from the front of a record that starts at first, and returns the rest.
func seal(out []byte, at, first block, record []byte) []byte {
	offset := at.offset()
	for sector := range slices.Chunk(out, sectorSize) {
		binary.BigEndian.PutUint64(sector[crc32.Size:], uint64(first))
		n := copy(sector[sectorHeader:], record)
		clear(sector[sectorHeader+n:])
		binary.BigEndian.PutUint32(sector, sectorSum(offset, sector))
		record, offset = record[n:], offset+sectorSize
	}
	return record
}

// append makes entries durable, unless they do not fit beside the records from block from on.
func (j *journal) append(entries []*raft.Log, from block) (fits bool, err error) {
	j.record = wire.AppendList(append(j.record[:0], make([]byte, lengthSize)...), entries, appendEntry)
	binary.BigEndian.PutUint32(j.record, uint32(len(j.record)))
	count := blocksFor(len(j.record))
	if j.torn || j.next+count > from+ringBlocks {
		return false, nil
	}
	j.blocks = slices.Grow(j.blocks[:0], int(count)*blockSize)[:count*blockSize]
	for i, rest := block(0), j.record; i < count; i++ {
		rest = seal(j.blocks[i*blockSize:][:blockSize], j.next+i, j.next, rest)
	}
	j.torn = true
	wraps := min(len(j.blocks), int(limits.JournalBytes-j.next.offset()))
	if _, err = j.file.WriteAt(j.blocks[:wraps], j.next.offset()); err == nil && wraps < len(j.blocks) {
		_, err = j.file.WriteAt(j.blocks[wraps:], 0)
	}
	if err != nil {
		return false, err
	}
	if err := j.file.SyncData(); err != nil {
		return false, errors.New(err.Error()) // it may have dropped pages, even if it only lacked space
	}
	j.next, j.torn = j.next+count, false
	return true, nil
}

// sequel is where records are to go on once all before are in bbolt.
func (j *journal) sequel() block {
	if j.torn {
		return j.next + ringBlocks
	}
	return j.next
}

// read checks the whole file, and returns the entries from block from on and where they end.
func (j *journal) read(from block) (entries []*raft.Log, end block, _ error) {
	ring, err := j.load()
	if err != nil {
		return nil, 0, err
	}
	var newest block
	for offset := 0; offset < len(ring); offset += sectorSize {
		sector := ring[offset:][:sectorSize]
		if binary.BigEndian.Uint32(sector) != sectorSum(int64(offset), sector) {
			return nil, 0, state.Damaged(j.path, fmt.Errorf("the sector at byte %d fails its checksum", offset))
		}
		newest = max(newest, recordOf(sector))
	}
	for end = from; ; {
		record, whole := recordAt(ring, end)
		if !whole {
			break
		}
		r := wire.NewReader(record[lengthSize:])
		if entries = append(entries, wire.List(r, readEntry)...); r.Finish() != nil {
			return nil, 0, state.Damaged(j.path, fmt.Errorf("the record at byte %d cannot be read", end.offset()))
		}
		end += blocksFor(len(record))
	}
	if newest > end {
		return nil, 0, state.Damaged(j.path, errors.New("it has lost a record, or the file beside it is older"))
	}
	return entries, end, nil
}

func (j *journal) load() ([]byte, error) {
	file, err := os.Open(j.path)
	if err != nil {
		if fsutil.IsMissing(err) {
			err = state.Damaged(j.path, errors.New("it is missing"))
		}
		return nil, err
	}
	defer file.Close()
	ring := make([]byte, limits.JournalBytes)
	n, err := io.ReadFull(file, ring)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = state.Damaged(j.path, fmt.Errorf("it was cut to %d bytes from %d", n, len(ring)))
	}
	return ring, err
}

func recordOf(sector []byte) block { return block(binary.BigEndian.Uint64(sector[crc32.Size:])) }

func recordAt(ring []byte, first block) (record []byte, whole bool) {
	size := max(int(binary.BigEndian.Uint32(ring[first.offset()+sectorHeader:])), lengthSize)
	for at := first; at < first+min(blocksFor(size), ringBlocks); at++ {
		for sector := range slices.Chunk(ring[at.offset():][:blockSize], sectorSize) {
			if recordOf(sector) != first {
				return nil, false
			}
			record = append(record, sector[sectorHeader:]...)
		}
	}
	return record[:min(size, len(record))], true
}

func appendEntry(log *raft.Log, b []byte) []byte {
	b = wire.AppendUint(wire.AppendUint(wire.AppendUint(b, log.Index), log.Term), log.Type)
	b = wire.AppendUint(wire.AppendUint(b, uint64(log.AppendedAt.Unix())), uint64(log.AppendedAt.Nanosecond()))
	return wire.AppendBytes(wire.AppendBytes(b, log.Extensions), log.Data)
}

func readEntry(r *wire.Reader) *raft.Log {
	return &raft.Log{
		Index: wire.Uint[uint64](r), Term: wire.Uint[uint64](r), Type: wire.Uint[raft.LogType](r),
		AppendedAt: time.Unix(int64(wire.Uint[uint64](r)), int64(wire.Uint[uint64](r))).UTC(),
		Extensions: r.Bytes(), Data: r.Bytes(),
	}
}
