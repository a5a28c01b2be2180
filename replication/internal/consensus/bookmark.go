package consensus

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// AppliedFile is the last commit that this node has applied. Raft tells a node what is
// committed only through a leader, and the store is flushed only now and then, so a node
// that starts cut off would otherwise have gone back in time. It is never fsynced: one that
// is old or unreadable costs only that.
type AppliedFile struct{ file vfs.File }

// OpenAppliedFile opens or creates the bookmark at path.
func OpenAppliedFile(fsys vfs.FS, path string) (*AppliedFile, error) {
	file, err := fsys.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	return &AppliedFile{file}, err
}

// Close closes the file.
func (b *AppliedFile) Close() error { return b.file.Close() }

// The term makes sure that the Raft log is still the one that was meant.
func (b *AppliedFile) set(term uint64, index ident.Index) {
	record := wire.AppendWord(wire.AppendWord(make([]byte, 0, 20), term), index)
	_, _ = b.file.WriteAt(binary.BigEndian.AppendUint32(record, crc32.Checksum(record, wire.Castagnoli)), 0)
}

func (b *AppliedFile) get() (point commitPoint) {
	var record [20]byte
	if _, err := b.file.ReadAt(record[:], 0); err != nil && !errors.Is(err, io.EOF) ||
		binary.BigEndian.Uint32(record[16:]) != crc32.Checksum(record[:16], wire.Castagnoli) {
		return point
	}
	return commitPoint{binary.BigEndian.Uint64(record[:]), binary.BigEndian.Uint64(record[8:])}
}

// CatchUp applies again what was applied before a crash. It comes before Start.
func CatchUp(config Config) error {
	var log raft.Log
	marked, f := config.AppliedFile.get(), fsm{config: config}
	if config.Log.GetLog(marked.index, &log) != nil || log.Term != marked.term {
		return config.Log.failure()
	}
	for index := uint64(config.Store.Head().Index) + 1; index <= marked.index; index++ {
		if log = (raft.Log{}); config.Log.GetLog(index, &log) != nil {
			return config.Log.failure() // if none, a snapshot may have taken its place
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
