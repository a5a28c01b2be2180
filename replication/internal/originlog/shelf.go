package originlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/fsutil"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/wake"
)

const (
	// dirFormat is a log's place in the order of this node's logs, and its incarnation.
	dirFormat  = "%010d-%016x"
	removedExt = ".removed"
)

// Shelf is the directory of a node's logs on disk.
type Shelf struct {
	fs      vfs.FS
	dir     string
	ordinal uint64
}

// Leftover is the log of an origin that has ended.
type Leftover struct {
	Origin ident.Origin
	// Last is the seq of its last entry.
	Last ident.Seq

	files // zero if the log was in memory
	first ident.Seq
}

// OpenShelf checks the logs that earlier runs of the node left in dir, moves
// clock past them, and returns them, oldest first. A torn tail is cut, since
// nothing in it was acknowledged. Damage before the tail is an error.
func OpenShelf(fsys vfs.FS, dir, node string, clock *ident.Clock) (*Shelf, []*Leftover, error) {
	if err := fsutil.MkdirAll(fsys, dir); err != nil {
		return nil, nil, err
	}
	names, err := fsys.List(dir)
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(names)
	shelf := &Shelf{fs: fsys, dir: dir}
	var leftovers []*Leftover
	for _, name := range names {
		left := &Leftover{Origin: ident.Origin{Node: node}, files: files{fsys, fsys.PathJoin(dir, name)}}
		var ordinal uint64
		if strings.HasSuffix(name, removedExt) {
			err = fsys.RemoveAll(left.dir)
		} else if n, _ := fmt.Sscanf(name, dirFormat, &ordinal, (*uint64)(&left.Origin.Incarnation)); n == 2 {
			shelf.ordinal, leftovers = ordinal, append(leftovers, left)
			err = left.check(clock)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return shelf, leftovers, nil
}

// Create returns an empty log that is kept on disk. fail is called if a write
// fails, after which the log acknowledges nothing. The caller retires the log.
func (s *Shelf) Create(origin ident.Origin, clock *ident.Clock, fail func(error)) *Log {
	s.ordinal++
	place := files{s.fs, s.fs.PathJoin(s.dir, fmt.Sprintf(dirFormat, s.ordinal, uint64(origin.Incarnation)))}
	l := InMemory(origin, clock)
	l.disk = &disk{files: place, work: wake.NewSignal(), reader: &reader{files: place, origin: origin.Incarnation, next: 1}}
	l.disk.writing.Go(func() { l.write(fail) })
	return l
}

func (l *Leftover) check(clock *ident.Clock) error {
	names, err := l.fs.List(l.dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, segmentExt) })
	slices.Sort(names)
	for i, name := range names {
		path := l.fs.PathJoin(l.dir, name)
		first, err := strconv.ParseUint(strings.TrimSuffix(name, segmentExt), 10, 63)
		switch {
		case err != nil || first == 0:
			return fmt.Errorf("%s is not a segment of the origin log: move it away", path)
		case i == 0:
			l.first, l.Last = ident.Seq(first), ident.Seq(first)-1
		case ident.Seq(first) != l.Last+1:
			return fmt.Errorf("the origin log in %s has lost seq %d to %d", l.dir, l.Last+1, first-1)
		}
		if err := l.checkSegment(path, i == len(names)-1, clock); err != nil {
			return fmt.Errorf("the origin log is damaged at seq %d in %s: %w", l.Last+1, path, err)
		}
	}
	return nil
}

func (l *Leftover) checkSegment(path string, newest bool, clock *ident.Clock) error {
	rest, err := fsutil.ReadFile(l.fs, path)
	if err != nil {
		return err
	}
	for {
		body, err := readFrame(bytes.NewReader(rest), l.Origin.Incarnation, l.Last+1)
		if errors.Is(err, io.EOF) || err != nil && newest && !l.frameFollows(rest) {
			return nil
		} else if err != nil {
			return err
		}
		for seq, encoded := range (entry.Batch{First: l.Last + 1, Body: body}).Entries() {
			e, err := entry.Decode(encoded, l.Origin.Incarnation)
			if err != nil {
				return err
			}
			clock.Observe(e.Version)
			l.Last = seq
		}
		rest = rest[frameHeaderSize+len(body):]
	}
}

// frameFollows tells damage from a torn tail: a frame is begun only after the
// one before it is fsynced.
func (l *Leftover) frameFollows(bad []byte) bool {
	for i := 1; i < len(bad); i++ {
		if header, ok := decodeHeader(bad[i:], l.Origin.Incarnation); ok && header.first > l.Last+1 {
			return true
		}
	}
	return false
}

// Each visits the entries that are still on disk, in order, until visit fails.
func (l *Leftover) Each(visit func(seq ident.Seq, encoded []byte) error) error {
	r := &reader{files: l.files, origin: l.Origin.Incarnation, next: l.first}
	defer r.close()
	for seq := l.first; seq != 0 && seq <= l.Last; seq++ {
		encoded, err := r.read()
		if err == nil {
			err = visit(seq, encoded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the log, all or nothing.
func (l *Leftover) Remove() error {
	if l.fs == nil {
		return nil
	}
	if l.first != 0 {
		if err := fsutil.Rename(l.fs, l.dir, l.dir+removedExt); err != nil {
			return err
		}
	}
	return errors.Join(l.fs.RemoveAll(l.dir), l.fs.RemoveAll(l.dir+removedExt))
}
