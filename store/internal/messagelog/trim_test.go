package messagelog_test

import (
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
)

func hasSegments(t *testing.T, fs vfs.FS, in string, firsts ...int) {
	t.Helper()
	var want []string
	for _, first := range firsts {
		want = append(want, fs.PathBase(path(first, "off")), fs.PathBase(path(first, "seg")))
	}
	got, err := fs.List(in)
	if slices.Sort(got); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s has %q, error %v, want %q", in, got, err, want)
	}
}

// The segment that holds through stays even if that is its last record, which Open may need.
func TestTrimAndLinkLeaveOutTheSegmentsBelowAPosition(t *testing.T) {
	for through, left := range map[int][]int{0: {1, 5, 9}, 4: {1, 5, 9}, 5: {5, 9}, 8: {5, 9}, 9: {9}, 10: {9}} {
		fs, log, bodies := filled(t)
		check(t, log.Sync())
		if spent := log.CanTrim(ident.Position(through)); spent != (len(left) < 3) {
			t.Errorf("through %d: spent is %t", through, spent)
		}
		check(t, log.Link("/copy", ident.Position(through)))
		check(t, log.Trim(ident.Position(through)))
		if log.CanTrim(ident.Position(through)) {
			t.Errorf("through %d: a trim left more to do", through)
		}
		for _, in := range []string{dir, "/copy"} {
			hasSegments(t, fs, in, left...)
			got, err := read(open(t, fs, in, len(bodies)), left[0], len(bodies), 1000)
			if err != nil || !slices.Equal(got, bodies[left[0]-1:]) {
				t.Errorf("through %d: %s has %q, error %v", through, in, got, err)
			}
		}
	}
}

// Removals are not synced, so a power loss can undo any of them.
func TestSegmentThatIsHalfRemovedGoesAtTheNextTrim(t *testing.T) {
	for _, ext := range []string{"seg", "off"} {
		fs, _, bodies := filled(t)
		check(t, fs.Remove(path(1, ext)))
		log := open(t, fs, dir, len(bodies))
		check(t, log.Link("/copy", 5))
		check(t, log.Trim(5))
		hasSegments(t, fs, dir, 5, 9)
	}
}

func TestReadOneSeesWhatIsOnlyAppended(t *testing.T) {
	_, log, bodies := filled(t)
	_, err := log.Append([]byte("buf"), []byte("fered"))
	check(t, err)
	for i, want := range append(bodies, "buffered") {
		if got, err := log.ReadOne(ident.Position(i + 1)); err != nil || string(got) != want {
			t.Errorf("position %d is %q, error %v, want %q", i+1, got, err, want)
		}
	}
	for _, p := range []ident.Position{0, 12} {
		if got, err := log.ReadOne(p); err == nil {
			t.Errorf("position %d is %q", p, got)
		}
	}
}
