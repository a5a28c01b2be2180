package messagelog_test

import (
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/store/internal/messagelog"
)

// Whatever has become of a segment's two files, a read gives what was written or an error.
func FuzzSegment(f *testing.F) {
	const records, offsets = dir + "/00000000000000000001.seg", dir + "/00000000000000000001.off"
	written := []string{"first", "", "third", "last"}
	sound := vfs.NewMem()
	write(f, open(f, sound, dir, 0), written...)
	contents := func(path string) []byte {
		b, err := fsutil.ReadFile(sound, path)
		check(f, err)
		return b
	}
	f.Add(contents(records), contents(offsets), uint8(0))
	f.Add(contents(records), slices.Concat([]byte{0xff}, contents(offsets)[1:]), uint8(255))

	f.Fuzz(func(t *testing.T, recordBytes, offsetBytes []byte, maxBytes uint8) {
		fs := vfs.NewMem()
		check(t, fsutil.MkdirAll(fs, dir))
		check(t, fsutil.WriteFile(fs, records, recordBytes))
		check(t, fsutil.WriteFile(fs, offsets, offsetBytes))
		log, err := messagelog.Open(fs, dir, 4, segmentBytes)
		if err != nil {
			return
		}
		defer log.Close()
		for from := 1; from <= len(written); from++ {
			if got, err := read(log, from, len(written), int(maxBytes)); !slices.Equal(got, written[from-1:][:len(got)]) {
				t.Errorf("from %d: read %q, error %v", from, got, err)
			}
		}
	})
}
