package messagelog_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/messagelog"
)

// countingFS counts the files that were opened for reading, and those of them that are still open.
type countingFS struct {
	vfs.FS
	opened, open atomic.Int64
}

func (c *countingFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := c.FS.Open(name, options...)
	if err != nil {
		return nil, err
	}
	c.opened.Add(1)
	c.open.Add(1)
	return countedFile{f, c}, nil
}

type countedFile struct {
	vfs.File
	fs *countingFS
}

func (f countedFile) Close() error {
	f.fs.open.Add(-1)
	return f.File.Close()
}

func (c *countingFS) expectOpen(t *testing.T, when string, segments int64) {
	t.Helper()
	if open := c.open.Load(); open != 2*segments {
		t.Errorf("%s: %d files are open, want those of %d segments", when, open, segments)
	}
}

// segmented returns a log that has one record in each segment.
func segmented(t *testing.T, segments int) (*countingFS, *messagelog.Log, []string) {
	fs := &countingFS{FS: vfs.NewMem()}
	log := open(t, fs, dir, 0)
	bodies := make([]string, segments)
	for i := range bodies {
		bodies[i] = strings.Repeat("x", segmentBytes+i)
	}
	write(t, log, bodies...)
	check(t, log.Sync())
	return fs, log, bodies
}

func TestReadersShareOpenSegmentsUntilTheyAreTrimmed(t *testing.T) {
	fs, log, bodies := segmented(t, 20)
	log.KeepOpen(20)
	for range 3 {
		_, err := read(log, 1, len(bodies), 0)
		check(t, err)
	}
	if opened := fs.opened.Load(); opened != 2*20 {
		t.Errorf("%d files were opened for 20 segments", opened)
	}
	check(t, log.Trim(16))
	fs.expectOpen(t, "after the trim", 5)
	check(t, log.Close())
	fs.expectOpen(t, "after the close", 0)
}

func TestOpenSegmentsAreBoundedAndNoneIsClosedUnderItsReader(t *testing.T) {
	const kept = 8
	fs, log, bodies := segmented(t, 8*kept)
	log.KeepOpen(kept)
	var readers sync.WaitGroup
	slow := log.Reader()
	for range 4 {
		readers.Go(func() {
			if got, err := read(log, 1, len(bodies), 0); err != nil || !slices.Equal(got, bodies) {
				t.Errorf("read %d of %d records, error %v", len(got), len(bodies), err)
			}
		})
	}
	readers.Wait()
	fs.expectOpen(t, "after the reads", kept)

	last := ident.Position(len(bodies))
	_, err := slow.Read(last, last, 0)
	check(t, err)
	check(t, log.Close())
	fs.expectOpen(t, "beside a reader", 1)
	slow.Close()
	fs.expectOpen(t, "after the reader", 0)
}
