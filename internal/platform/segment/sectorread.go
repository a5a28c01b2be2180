package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Open checks every file of a log, and shows visit each record from start on.
// A torn last record is left out. A directory without files is an empty log.
// Open removes no file, so start need not be durable yet.
func Open(config Config, start Address, visit func(at Address, data []byte) error) (*Log, error) {
	l := &Log{config: config}
	l.extent = extent{start: start, end: start, firstFile: l.fileOf(start), endFile: l.fileOf(start)}
	if err := fsutil.MkdirAll(config.FS, config.Dir); err != nil {
		return nil, err
	}
	names, err := config.FS.List(config.Dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		var file uint64
		if _, err := fmt.Sscanf(name, nameFormat, &file); err != nil || name != fmt.Sprintf(nameFormat, file) {
			continue
		}
		if l.endFile = max(l.endFile, file+1); file < l.firstFile {
			l.leftovers = append(l.leftovers, file)
		}
	}
	last, err := l.replay(visit)
	if err != nil {
		return nil, err
	}
	// The last run may have ended before it synced the last name or record, or because that sync
	// failed. The record is written again, since a second sync alone could succeed without the data.
	if err = fsutil.SyncDir(config.FS, config.Dir); err == nil && last != nil {
		l.end -= sectorsFor(recordHeader + len(last))
		_, err = l.Append(last)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// replay finds the log's end, and returns the last record.
func (l *Log) replay(visit func(Address, []byte) error) (last []byte, _ error) {
	var bodies []byte
	next, newest := l.start, Address(0) // next is the first sector that has not continued a record
	err := l.scan(l.start, l.startOf(l.endFile), func(a Address, sector []byte) error {
		owner := ownerOf(sector)
		if owner >= l.start {
			newest = a
		}
		switch {
		case owner > l.end:
			return l.damaged(l.fileOf(next), "it has lost the record at byte %d", l.offsetOf(next))
		case owner != l.end || a != next:
			return nil
		}
		bodies, next = append(bodies, sector[sectorHeader:]...), a+1
		data, whole := unframe(bodies)
		if !whole {
			return nil
		}
		last, bodies, l.end = data, nil, next
		return visit(owner, data)
	})
	if err == nil && newest != 0 && l.fileOf(newest)+1 == l.endFile {
		err = l.damaged(l.endFile, "it is missing")
	}
	return last, err
}

// Read returns size bytes from an offset in the data of the record at an address.
// If the record is trimmed meanwhile, the error may be a DamageError.
func (l *Log) Read(at Address, offset, size int) ([]byte, error) {
	offset += recordHeader
	from, to := at+Address(offset/sectorBody), at+sectorsFor(offset+size)
	bodies := make([]byte, 0, int(to-from)*sectorBody)
	err := l.scan(from, to, func(a Address, sector []byte) error {
		if ownerOf(sector) != at {
			return l.damaged(l.fileOf(a), "it has lost the record at byte %d", l.offsetOf(a))
		}
		bodies = append(bodies, sector[sectorHeader:]...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return bodies[offset%sectorBody:][:size], nil
}

// Verify checks every file while the log is in use.
func (l *Log) Verify(ctx context.Context) error {
	e := l.current()
	for file := e.firstFile; file < e.endFile; file++ {
		err := l.verifyFile(file)
		if err != nil { // The file may have been written or trimmed during that read.
			l.appending.Lock()
			l.naming.Lock()
			err = l.verifyFile(file)
			l.naming.Unlock()
			l.appending.Unlock()
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) verifyFile(file uint64) error {
	e := l.current()
	return l.scan(max(e.start, l.startOf(file)), l.startOf(file+1), func(a Address, sector []byte) error {
		if owner := ownerOf(sector); a < e.end && (owner < e.start || owner > a) {
			return l.damaged(file, "it has lost the record at byte %d", l.offsetOf(a))
		}
		return nil
	})
}

// scan checks the sectors in a range, and shows them to visit.
func (l *Log) scan(from, to Address, visit func(a Address, sector []byte) error) error {
	var buffer []byte
	for from < to {
		number, offset := l.fileOf(from), l.offsetOf(from)
		size := int(min(to, l.startOf(number+1))-from) * sectorSize
		if len(buffer) < size {
			buffer = make([]byte, size)
		}
		file, err := l.config.FS.Open(l.path(number))
		if errors.Is(err, fs.ErrNotExist) {
			return l.damaged(number, "it is missing")
		} else if err != nil {
			return err
		}
		if err := errors.Join(l.readAt(file, number, buffer[:size], offset), file.Close()); err != nil {
			return err
		}
		for i := 0; i < size; i, from = i+sectorSize, from+1 {
			sector := buffer[i:][:sectorSize]
			if !isSound(sector, offset+i) {
				return l.damaged(number, "the sector at byte %d fails its checksum", offset+i)
			}
			if err := visit(from, sector); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Log) readAt(file vfs.File, number uint64, into []byte, offset int) error {
	n, err := file.ReadAt(into, int64(offset))
	switch {
	case n == len(into):
		return nil
	case err == nil || fsutil.IsMissing(err):
		return l.damaged(number, "it was cut short, from %d bytes", l.config.FileBytes)
	}
	return l.damaged(number, "it cannot be read (%s)", err.Error())
}
