package consensus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/wire"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// AppliedFile has the term and the index of the last commit that this node has applied, and a checksum. The store is
// flushed only now and then, so without it a node that crashes and starts with no leader would serve an older state
// than before. That is all that a lost file costs, so it is never fsynced.
type AppliedFile struct{ file vfs.File }

// OpenAppliedFile opens or creates the file at path.
func OpenAppliedFile(fsys vfs.FS, path string) (*AppliedFile, error) {
	file, err := fsys.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return &AppliedFile{file}, nil
}

// Close closes the file.
func (a *AppliedFile) Close() error { return a.file.Close() }

func (a *AppliedFile) set(term, index uint64) {
	record := wire.AppendWord(wire.AppendWord(make([]byte, 0, 20), term), index)
	_, _ = a.file.WriteAt(binary.BigEndian.AppendUint32(record, crc32.Checksum(record, wire.Castagnoli)), 0)
}

// get returns zeros if the file is empty or unreadable.
func (a *AppliedFile) get() (term, index uint64) {
	var record [20]byte
	_, err := a.file.ReadAt(record[:], 0)
	if err != nil && !errors.Is(err, io.EOF) || binary.BigEndian.Uint32(record[16:]) != crc32.Checksum(record[:16], wire.Castagnoli) {
		return 0, 0
	}
	return binary.BigEndian.Uint64(record[:]), binary.BigEndian.Uint64(record[8:])
}

// Reapply brings the store forward to the commit in the AppliedFile, from the Raft log. Call it before Start.
func Reapply(config Config) error {
	term, last := config.AppliedFile.get()
	if !config.Log.Has(term, last) { // The file is about another log, or the log has failed.
		return config.Log.Err()
	}
	f := fsm{config: config}
	for index := uint64(config.Store.Head().Index) + 1; index <= last; index++ {
		var log raft.Log
		if config.Log.GetLog(index, &log) != nil {
			return config.Log.Err() // This is nil if a snapshot has replaced the entry.
		}
		if log.Type != raft.LogCommand {
			continue
		}
		if err := f.apply(&log); err != nil {
			return err
		}
	}
	return nil
}

// CrossCheck fails if the log or the store is sound in itself, but older than the other shows it to have
// been. With such a log, a node could help to elect a leader that lacks acknowledged entries.
func CrossCheck(log *raftlog.Log, file *AppliedFile, st *store.Store) error {
	snapshots, err := openSnapshots(log, st)
	if err != nil {
		return err
	}
	if !log.Used() {
		file.set(0, 0) // It may be left from a log that was lost.
		return nil
	}
	_, applied := file.get()
	installed, _ := log.GetUint64(installKey)
	// A store that is past its snapshots can have got there only through the log.
	if head := uint64(st.Head().Index); head > max(uint64(snapshots.latest.Applied), installed) {
		applied = max(applied, head)
	}
	if end := max(log.Last(), snapshots.latest.Meta.Index); applied > end {
		return damage.In(log.Dir(), fmt.Errorf("it ends at entry %d, but this node has applied entry %d", end, applied))
	}
	return nil
}
