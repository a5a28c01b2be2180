package segment

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Address is a record's place in a sector log. It counts sectors from the beginning of the log, across files.
type Address uint64

// FirstAddress is the address of the first record of a new log.
const FirstAddress Address = 1

// SectorConfig says where a sector log is and how large its files are.
type SectorConfig struct {
	FS  vfs.FS
	Dir string
	// FileBytes is a multiple of 4096, and never changes for one log.
	FileBytes int
	// SpareFiles is how many unused files Trim keeps for later appends. It deletes any more.
	SpareFiles int
}

// SectorLog is a log whose appends take one write and one sync. Its files have one size, and sector.go
// describes their contents. It is safe for concurrent use, and Read and Trim do not hold up Append.
//
// A file is written in full before it joins the log, and a trimmed file is renamed and used again.
// An append therefore only overwrites, and its sync has no metadata to wait for. The file after the
// one that is being written always exists, which is how the loss of the newest files is noticed.
// Any files after that one are spares.
//
// Writes bypass the kernel's cache where they can. A record is synced at once and seldom read, so a
// cached copy would only cost time and memory.
type SectorLog struct {
	config SectorConfig
	files  *Set[uint64]
	// firstChecked is the first file that OpenSectorLog read. Earlier ones may hold anything, and are never reused.
	firstChecked uint64

	// appending is held by the writer of files, and guards the three fields that follow it.
	appending sync.Mutex
	buffer    []byte
	// current is the file that was written last.
	current *Segment[uint64]
	// lastPage has the sectors that precede end in its page.
	lastPage []byte
	// renaming is held to add, rename or remove a file. It is taken after appending.
	renaming sync.Mutex

	mu sync.Mutex
	// start is the address of the first record, and end that of the next one to be appended.
	start, end Address
}

func (l *SectorLog) bounds() (start, end Address) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start, l.end
}

// End is the address that the next record gets.
func (l *SectorLog) End() Address {
	_, end := l.bounds()
	return end
}

// endFile is the number that the next new file gets.
func (l *SectorLog) endFile() uint64 {
	if files := l.files.List(); len(files) > 0 {
		return max(files.Last()+1, l.firstChecked)
	}
	return l.firstChecked
}

func (l *SectorLog) sectorsPerFile() Address     { return Address(l.config.FileBytes / sectorSize) }
func (l *SectorLog) fileOf(a Address) uint64     { return uint64(a / l.sectorsPerFile()) }
func (l *SectorLog) offsetOf(a Address) int      { return int(a%l.sectorsPerFile()) * sectorSize }
func (l *SectorLog) startOf(file uint64) Address { return Address(file) * l.sectorsPerFile() }

// Append makes one record of the parts, and returns its address once it is durable. That takes one
// write and one sync for each file that the record touches. If the error is fsutil.IsFull, the log
// can be used further. After any other error it must be closed.
func (l *SectorLog) Append(parts ...[]byte) (Address, error) {
	l.appending.Lock()
	defer l.appending.Unlock()
	record, size := encodeRecord(parts)
	at := l.End()
	end := at + sectorsFor(size)
	if err := l.extendTo(l.fileOf(end-1) + 1); err != nil {
		return 0, err
	}
	var lastPage []byte
	for from := at; from < end; {
		to := min(end, l.startOf(l.fileOf(from)+1))
		var err error
		if lastPage, err = l.write(from, to, at, &record); err != nil {
			return 0, err
		}
		from = to
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end, l.lastPage = end, append(l.lastPage[:0], lastPage...)
	return at, nil
}

// AddSpare makes a spare file if there is none, so that Append need not wait for one. It does not hold up an
// Append that has the files it needs. Errors are as for Append.
func (l *SectorLog) AddSpare() error { return l.extendTo(l.fileOf(l.End()) + 2) }

// extendTo adds blank files until there is one with this number.
func (l *SectorLog) extendTo(file uint64) (err error) {
	for err == nil && l.endFile() <= file {
		l.renaming.Lock()
		if next := l.endFile(); next <= file {
			err = l.writeBlankFile(next)
		}
		l.renaming.Unlock()
	}
	return err
}

// write fills a range of sectors in one file with the next bytes of the record that starts at owner, and syncs them.
// It writes whole pages, and returns the sectors that are in use in a last page that it has not filled.
func (l *SectorLog) write(from, to, owner Address, record *net.Buffers) (lastPage []byte, _ error) {
	file, err := l.files.Writable(l.fileOf(from))
	if err != nil {
		return nil, err
	}
	if file != l.current {
		l.current = file
		bypassCache(file.Data)
	}
	// A write to a file that has been cut short would succeed.
	if size, err := sizeOf(file.Data); err != nil {
		return nil, err
	} else if size < int64(l.config.FileBytes) {
		return nil, l.cutShort(file.Number)
	}
	offset := l.offsetOf(from)
	earlier := offset % pageSize // These bytes of earlier records are written again unchanged, so a torn write cannot harm them.
	used := earlier + int(to-from)*sectorSize
	size := (used + pageSize - 1) / pageSize * pageSize
	if len(l.buffer) < size {
		l.buffer = alignedBuffer(size)
	}
	pages := l.buffer[:size]
	copy(pages, l.lastPage[:earlier])
	fill(pages[earlier:used], offset, owner, record)
	fill(pages[used:], offset-earlier+used, 0, new(net.Buffers))
	if _, err := file.Data.WriteAt(pages, int64(offset-earlier)); err != nil {
		return nil, err
	}
	if err = l.files.Sync(); err == nil && l.offsetOf(to) == 0 {
		err = l.files.Close() // The file is full, and the next Sync need not include it.
	}
	return pages[used-used%pageSize : used], asFatal(err)
}

// alignedBuffer returns size bytes that start at a page of memory, as bypassCache needs.
func alignedBuffer(size int) []byte {
	b := make([]byte, size+pageSize)
	return b[pageSize-uintptr(unsafe.Pointer(&b[0]))%pageSize:][:size]
}

// sizeOf avoids Stat for a real file, because after one Linux journals the time of the next write.
func sizeOf(file vfs.File) (int64, error) {
	if seeker, ok := file.(io.Seeker); ok {
		return seeker.Seek(0, io.SeekEnd)
	}
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// asFatal hides the kind of a sync's error. A failed sync may have dropped data, so it must not
// pass for a full disk, after which the caller would go on.
func asFatal(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

// writeBlankFile writes a file of unused sectors, which gets its name only once it is whole.
// Its caller holds renaming, unless the log is still being opened.
func (l *SectorLog) writeBlankFile(number uint64) error {
	temporary := l.config.FS.PathJoin(l.config.Dir, "new.tmp")
	file, err := l.config.FS.Create(temporary, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	bypassCache(file)
	// Where the kernel does cache the file, larger writes would make it use large folios, which are slower to sync.
	buffer := alignedBuffer(min(64*pageSize, l.config.FileBytes))
	for offset := 0; offset < l.config.FileBytes && err == nil; offset += len(buffer) {
		sectors := buffer[:min(len(buffer), l.config.FileBytes-offset)]
		fill(sectors, offset, 0, new(net.Buffers))
		_, err = file.WriteAt(sectors, int64(offset))
	}
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = l.config.FS.Remove(temporary) // This only frees space, and the next attempt replaces the file.
		return err
	}
	return l.adopt(temporary, number)
}

// adopt renames a whole file into the log. Append sees the file only once its name is durable.
func (l *SectorLog) adopt(path string, number uint64) error {
	if err := l.config.FS.Rename(path, l.files.Path(number)); err != nil {
		return err
	}
	if err := fsutil.SyncDir(l.config.FS, l.config.Dir); err != nil {
		return asFatal(err)
	}
	l.files.setListed(number, true)
	return nil
}

// Trim gives up the records before the one at start, and frees the files that hold nothing else.
// The caller must first have stored start durably, to open the log with it. Errors are as for Append.
func (l *SectorLog) Trim(start Address) error {
	l.mu.Lock()
	l.start = max(l.start, start)
	l.mu.Unlock()
	for _, file := range l.files.List() {
		if file >= l.fileOf(start) {
			break
		}
		if err := l.free(file); err != nil {
			return err
		}
	}
	return nil
}

// free makes a spare of a trimmed file, or deletes it if there are enough spares.
func (l *SectorLog) free(file uint64) error {
	l.renaming.Lock()
	defer l.renaming.Unlock()
	isGone := !slices.Contains(l.files.List(), file) // Another Trim may have freed it.
	if isGone || file < l.firstChecked || l.endFile() > l.fileOf(l.End())+uint64(l.config.SpareFiles) {
		return l.files.Remove(file)
	}
	err := l.adopt(l.files.Path(file), l.endFile())
	if err == nil {
		l.files.setListed(file, false)
	}
	return err
}

// Close closes the log. All that was appended is durable already.
func (l *SectorLog) Close() error {
	l.appending.Lock()
	defer l.appending.Unlock()
	return l.files.Close()
}
