package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// OpenSectorLog checks every file of a sector log, and calls visit for each record from start on.
// It leaves out a torn last record, and replaces a damaged spare. A directory without files is
// an empty log. It removes no file, so start need not be durable yet.
func OpenSectorLog(config SectorConfig, start Address, visit func(at Address, data []byte) error) (*SectorLog, error) {
	l := &SectorLog{config: config, files: NewSet[uint64](config.FS, config.Dir, Naming{Digits: 12, DataExt: ".seg"}), start: start, end: start}
	l.firstChecked = l.fileOf(start)
	if err := fsutil.MkdirAll(config.FS, config.Dir); err != nil {
		return nil, err
	}
	if _, err := l.files.Load(); err != nil {
		return nil, err
	}
	last, err := l.replay(visit)
	if err != nil {
		return nil, err
	}
	// The last run may have ended before it synced the last name or record, or because that sync
	// failed. The record is written again, since a second sync alone could succeed without the data.
	if last != nil {
		l.end -= sectorsFor(recordHeader + len(last))
	}
	if err = cmp.Or(l.files.Sync(), l.loadLastPage()); err == nil && last != nil {
		_, err = l.Append(last)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *SectorLog) loadLastPage() error {
	offset := l.offsetOf(l.end)
	l.lastPage = make([]byte, offset%pageSize)
	if l.fileOf(l.end) >= l.endFile() { // Append will make a blank file.
		fill(l.lastPage, offset-len(l.lastPage), 0, new(net.Buffers))
		return nil
	}
	return l.readAt(l.fileOf(l.end), l.lastPage, offset-len(l.lastPage))
}

// replay visits the records, moves l.end past them, and returns the last one.
func (l *SectorLog) replay(visit func(Address, []byte) error) (last []byte, _ error) {
	var (
		bodies []byte    // those of the record at l.end, as far as it has been read
		next   = l.start // the sector that would continue that record
		newest Address   // the last sector that was written since the log's start
	)
	readSector := func(a Address, sector []byte) error {
		owner := ownerOf(sector)
		if owner >= l.start {
			newest = a
		}
		switch {
		case owner > l.end: // A later record was begun, so the one at l.end had been whole.
			return l.lostRecord(next)
		case owner != l.end || a != next:
			return nil
		}
		bodies, next = append(bodies, sector[sectorHeader:]...), a+1
		data, whole := decodeRecord(bodies)
		if !whole {
			return nil
		}
		last, bodies, l.end = data, nil, next
		return visit(owner, data)
	}
	var damagedSpares []uint64
	for file := l.firstChecked; file < l.endFile(); file++ {
		err := l.scan(max(l.start, l.startOf(file)), l.startOf(file+1), readSector)
		if errors.Is(err, damage.Err) && l.isSpare(file, max(next, newest)) && !l.hasRecords(file) {
			damagedSpares = append(damagedSpares, file)
		} else if err != nil {
			return nil, err
		}
	}
	if newest != 0 && l.fileOf(newest)+1 == l.endFile() {
		return nil, l.damaged(l.endFile(), "it is missing")
	}
	for _, file := range damagedSpares {
		if err := l.writeBlankFile(file); err != nil {
			return nil, err
		}
	}
	return last, nil
}

// isSpare reports whether a whole unused file lies between a file and the last sector in use.
// Records are consecutive, so such a file holds none.
func (l *SectorLog) isSpare(file uint64, end Address) bool {
	return file > l.fileOf(end)+1 && slices.Contains(l.files.List(), file)
}

// hasRecords reports whether any sound sector of a damaged file belongs to a record. That happens in what
// looks like a spare if the disk has also dropped the writes to the files before it.
func (l *SectorLog) hasRecords(file uint64) (found bool) {
	for a := l.startOf(file); a < l.startOf(file+1) && !found; a++ {
		_ = l.scan(a, a+1, func(_ Address, sector []byte) error {
			found = ownerOf(sector) >= l.start
			return nil
		})
	}
	return found
}

// Read returns size bytes from an offset in the data of the record at an address.
// If the record is trimmed meanwhile, the error may claim damage.
func (l *SectorLog) Read(at Address, offset, size int) ([]byte, error) {
	offset += recordHeader
	from, to := at+Address(offset/sectorBody), at+sectorsFor(offset+size)
	bodies := make([]byte, 0, int(to-from)*sectorBody)
	err := l.scan(from, to, func(a Address, sector []byte) error {
		if ownerOf(sector) != at {
			return l.lostRecord(a)
		}
		bodies = append(bodies, sector[sectorHeader:]...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return bodies[offset%sectorBody:][:size], nil
}

// Verify checks every file while the log is in use, and replaces a damaged spare.
func (l *SectorLog) Verify(ctx context.Context) error {
	start, _ := l.bounds()
	for file, endFile := l.fileOf(start), l.endFile(); file < endFile; file++ {
		err := l.verifyFile(file)
		if err != nil { // The file may have been written or trimmed during that read.
			err = l.verifyExclusively(file)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (l *SectorLog) verifyExclusively(file uint64) error {
	l.appending.Lock()
	defer l.appending.Unlock()
	l.renaming.Lock()
	defer l.renaming.Unlock()
	err := l.verifyFile(file)
	if errors.Is(err, damage.Err) && l.isSpare(file, l.End()) {
		// After any error but a full disk the new file's name may not be durable, so the damage stands.
		if writeErr := l.writeBlankFile(file); writeErr == nil || fsutil.IsFull(writeErr) {
			return writeErr
		}
	}
	return err
}

func (l *SectorLog) verifyFile(file uint64) error {
	start, end := l.bounds()
	return l.scan(max(start, l.startOf(file)), l.startOf(file+1), func(a Address, sector []byte) error {
		if owner := ownerOf(sector); a < end && (owner < start || owner > a) {
			return l.lostRecord(a)
		}
		return nil
	})
}

// scan checks the sectors in a range, and calls visit for each.
func (l *SectorLog) scan(from, to Address, visit func(a Address, sector []byte) error) error {
	var buffer []byte
	for from < to {
		number, offset := l.fileOf(from), l.offsetOf(from)
		size := int(min(to, l.startOf(number+1))-from) * sectorSize
		if len(buffer) < size {
			buffer = make([]byte, size)
		}
		if err := l.readAt(number, buffer[:size], offset); err != nil {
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

func (l *SectorLog) readAt(number uint64, into []byte, offset int) error {
	file, err := l.files.Open(l.config.FS, number)
	if errors.Is(err, fs.ErrNotExist) {
		return l.damaged(number, "it is missing")
	} else if err != nil {
		return err
	}
	defer file.Close()
	n, err := file.Data.ReadAt(into, int64(offset))
	switch {
	case n == len(into):
		return nil
	case err == nil || fsutil.IsMissing(err):
		return l.cutShort(number)
	}
	return l.damaged(number, "it cannot be read (%s)", err.Error())
}

func (l *SectorLog) cutShort(file uint64) error {
	return l.damaged(file, "it was cut short, from %d bytes", l.config.FileBytes)
}

func (l *SectorLog) lostRecord(a Address) error {
	return l.damaged(l.fileOf(a), "it has lost the record at byte %d", l.offsetOf(a))
}

func (l *SectorLog) damaged(file uint64, format string, args ...any) error {
	return damage.In(l.files.Path(file), fmt.Errorf(format, args...))
}
