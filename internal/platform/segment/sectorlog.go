// Package segment is an append-only log of records, kept in numbered files of one size.
//
// A file is written in full before it joins the log, and a trimmed file is renamed and used again.
// An append therefore only overwrites, and its sync has no metadata to wait for. The file after the
// one that is being written always exists, which is how the loss of the newest files is noticed.
// sector.go describes the contents of a file.
package segment

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Address is a record's place. It counts sectors from the beginning of the log, across files.
type Address uint64

// First is the address of the first record of a new log.
const First Address = 1

// Config says where a log is and how large its files are.
type Config struct {
	FS  vfs.FS
	Dir string
	// FileBytes is a multiple of 4096, and never changes for one log.
	FileBytes int
	// SpareFiles is how many unused files Trim keeps for later appends. It deletes any more.
	SpareFiles int
}

// DamageError says that a file is missing, or does not hold what was written to it.
type DamageError struct {
	Path  string
	Cause error
}

func (e *DamageError) Error() string { return e.Path + ": " + e.Cause.Error() }

// Log is safe for concurrent use. Read and Trim do not hold up Append.
type Log struct {
	config Config

	// appending guards the file that is open for writing, and the buffer.
	appending  sync.Mutex
	file       vfs.File
	fileNumber uint64
	buffer     []byte
	// naming is held to add, rename or remove a file. It is taken after appending.
	naming sync.Mutex
	// leftovers are the files that Open found before the log's start. Trim removes them, under naming.
	leftovers []uint64

	mu sync.Mutex
	extent
}

// extent says which records and which files a log has. Both ranges exclude their end.
type extent struct {
	start, end         Address
	firstFile, endFile uint64
}

func (l *Log) current() extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.extent
}

func (l *Log) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// End is the address that the next record gets.
func (l *Log) End() Address { return l.current().end }

const nameFormat = "%012d.seg"

func (l *Log) path(file uint64) string {
	return l.config.FS.PathJoin(l.config.Dir, fmt.Sprintf(nameFormat, file))
}

func (l *Log) fileOf(a Address) uint64 { return uint64(a) / uint64(l.config.FileBytes/sectorSize) }
func (l *Log) startOf(file uint64) Address {
	return Address(file) * Address(l.config.FileBytes/sectorSize)
}
func (l *Log) offsetOf(a Address) int { return int(a-l.startOf(l.fileOf(a))) * sectorSize }

func (l *Log) damaged(file uint64, format string, args ...any) error {
	return &DamageError{l.path(file), fmt.Errorf(format, args...)}
}

// Append makes one record of the parts, and returns its address once it is durable. That takes one
// write and one sync for each file that the record touches. If the error is fsutil.IsFull, the log
// can be used further. After any other error it must be closed.
func (l *Log) Append(parts ...[]byte) (Address, error) {
	l.appending.Lock()
	defer l.appending.Unlock()
	record, size := frame(parts)
	at := l.End()
	end := at + sectorsFor(size)
	for l.current().endFile <= l.fileOf(end-1)+1 {
		if err := l.addFile(); err != nil {
			return 0, err
		}
	}
	for from := at; from < end; from = l.startOf(l.fileOf(from) + 1) {
		sectors := min(end, l.startOf(l.fileOf(from)+1)) - from
		if err := l.write(at, from, int(sectors), &record); err != nil {
			return 0, err
		}
	}
	l.update(func() { l.end = end })
	return at, nil
}

// write fills sectors of one file, starting at from, with the next bytes of the record at an address.
// It writes whole pages, so that the kernel never has to fetch the rest of one from the disk.
func (l *Log) write(at, from Address, sectors int, record *frameReader) (err error) {
	number, offset := l.fileOf(from), l.offsetOf(from)
	if l.file == nil || l.fileNumber != number {
		if err := l.closeFile(); err != nil {
			return err
		}
		file, err := l.config.FS.OpenReadWrite(l.path(number), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		l.file, l.fileNumber = file, number
	}
	earlier := offset % pageSize
	used := earlier + sectors*sectorSize
	size := (used + pageSize - 1) / pageSize * pageSize
	if len(l.buffer) < size {
		l.buffer = make([]byte, size)
	}
	pages := l.buffer[:size]
	// A write to a file that has been cut short would succeed, so its last byte is read first.
	if err := l.readAt(l.file, number, pages[:1], l.config.FileBytes-1); err != nil {
		return err
	}
	if err := l.readAt(l.file, number, pages[:earlier], offset-earlier); err != nil {
		return err
	}
	fill(pages[earlier:used], offset, at, record)
	fill(pages[used:], offset-earlier+used, 0, new(frameReader))
	if _, err := l.file.WriteAt(pages, int64(offset-earlier)); err != nil {
		return err
	}
	return notFull(l.file.SyncData())
}

// notFull hides the kind of a sync's error. A failed sync may have dropped data, so it must not pass for a full disk.
func notFull(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

// addFile adds a file of unused sectors. The file gets its name only once it is whole.
func (l *Log) addFile() error {
	l.naming.Lock()
	defer l.naming.Unlock()
	temporary := l.config.FS.PathJoin(l.config.Dir, "new.tmp")
	file, err := l.config.FS.Create(temporary, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// After larger writes the kernel would cache the file in large pieces, which are slower to sync.
	buffer := make([]byte, 32*pageSize)
	for offset := 0; offset < l.config.FileBytes && err == nil; offset += len(buffer) {
		sectors := buffer[:min(len(buffer), l.config.FileBytes-offset)]
		fill(sectors, offset, 0, new(frameReader))
		_, err = file.WriteAt(sectors, int64(offset))
	}
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = l.config.FS.Remove(temporary) // This only frees space, and the next attempt replaces the file.
		return err
	}
	return l.adopt(temporary)
}

// adopt makes a whole file the log's last. Its caller holds naming.
func (l *Log) adopt(path string) error {
	if err := l.config.FS.Rename(path, l.path(l.current().endFile)); err != nil {
		return err
	}
	if err := fsutil.SyncDir(l.config.FS, l.config.Dir); err != nil {
		return notFull(err)
	}
	l.update(func() { l.endFile++ })
	return nil
}

// Trim gives up the records before the one at start, and frees the files that hold nothing else.
// The caller must first have stored start durably, to give it to Open. Errors are as for Append.
func (l *Log) Trim(start Address) error {
	l.update(func() { l.start = max(l.start, start) })
	for {
		if freed, err := l.freeFile(); !freed || err != nil {
			return err
		}
	}
}

func (l *Log) freeFile() (freed bool, err error) {
	l.naming.Lock()
	defer l.naming.Unlock()
	e := l.current()
	switch {
	case len(l.leftovers) > 0:
		if err = l.config.FS.Remove(l.path(l.leftovers[0])); err == nil {
			l.leftovers = l.leftovers[1:]
		}
		return err == nil, err
	case e.firstFile >= l.fileOf(e.start):
		return false, nil
	case e.endFile <= l.fileOf(e.end)+uint64(l.config.SpareFiles):
		err = l.adopt(l.path(e.firstFile))
	default:
		err = l.config.FS.Remove(l.path(e.firstFile))
	}
	if err == nil {
		l.update(func() { l.firstFile++ })
	}
	return err == nil, err
}

// Close closes the log. All that was appended is durable already.
func (l *Log) Close() error {
	l.appending.Lock()
	defer l.appending.Unlock()
	return l.closeFile()
}

func (l *Log) closeFile() (err error) {
	if l.file != nil {
		err, l.file = l.file.Close(), nil
	}
	return err
}
