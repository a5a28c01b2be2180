package messagelog_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
	"github.com/braidmq/braidmq/store/internal/messagelog"
)

func TestMain(m *testing.M) { proptest.Main(m) }

const (
	dir          = "/log"
	segmentBytes = 64
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t rapid.TB, fs vfs.FS, dir string, last int) *messagelog.Log {
	t.Helper()
	log, err := messagelog.Open(fs, dir, ident.Position(last), segmentBytes)
	check(t, err)
	return log
}

func write(t rapid.TB, log *messagelog.Log, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		_, err := log.Append([]byte(body[:len(body)/2]), []byte(body[len(body)/2:]))
		check(t, err)
	}
	check(t, log.Write())
}

// read returns what it could read of from to through.
func read(log *messagelog.Log, from, through, maxBytes int) (bodies []string, err error) {
	reader := log.Reader()
	defer reader.Close()
	for from+len(bodies) <= through {
		run, err := reader.Read(ident.Position(from+len(bodies)), ident.Position(through), maxBytes)
		if err != nil {
			return bodies, err
		}
		for _, body := range run {
			bodies = append(bodies, string(body))
		}
	}
	return bodies, nil
}

// The bodies differ after a crash, so that what the crash left cannot pass for them.
func TestLogIsAListAcrossSegmentsAndCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			fs      = vfs.NewCrashableMem()
			log     = open(t, fs, dir, 0)
			model   []string
			durable int
			gone    int
		)
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				bodies := rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune("abc")), 0, 2*segmentBytes, -1), 1, 6).Draw(t, "bodies")
				write(t, log, bodies...)
				model = append(model, bodies...)
			},
			"sync": func(t *rapid.T) {
				check(t, log.Sync())
				durable = len(model)
			},
			"trim": func(t *rapid.T) {
				gone = rapid.IntRange(gone, durable).Draw(t, "gone")
				check(t, log.Trim(ident.Position(gone)))
			},
			"crash": func(t *rapid.T) {
				check(t, log.Close())
				if rapid.Bool().Draw(t, "power loss") {
					fs = fs.CrashClone(vfs.CrashCloneCfg{})
				}
				log, model = open(t, fs, dir, durable), model[:durable]
			},
			"": func(t *rapid.T) {
				through := len(model) - rapid.IntRange(0, len(model)-gone).Draw(t, "left out")
				from := rapid.IntRange(gone+1, through+1).Draw(t, "from")
				got, err := read(log, from, through, rapid.IntRange(0, 200).Draw(t, "bytes"))
				check(t, err)
				if want := model[from-1 : through]; !slices.Equal(got, want) {
					t.Fatalf("positions %d to %d are %q, want %q", from, through, got, want)
				}
			},
		})
	})
}

// filled returns ten records of 16 bytes on disk, and so four to a segment.
func filled(t *testing.T) (vfs.FS, *messagelog.Log, []string) {
	fs := vfs.NewMem()
	log := open(t, fs, dir, 0)
	var bodies []string
	for i := range 10 {
		bodies = append(bodies, fmt.Sprintf("record%02d", i+1))
	}
	write(t, log, bodies...)
	return fs, log, bodies
}

func path(first int, ext string) string { return fmt.Sprintf("%s/%020d.%s", dir, first, ext) }

func TestReadStopsAtItsBoundsButReturnsAtLeastOne(t *testing.T) {
	_, log, _ := filled(t)
	reader := log.Reader()
	defer reader.Close()
	for _, c := range []struct {
		stop           string
		from, through  ident.Position
		maxBytes, want int
	}{
		{"through", 1, 2, 1000, 2},
		{"the end of the segment", 6, 10, 1000, 3},
		{"maxBytes", 1, 10, 47, 2},
		{"a record over maxBytes", 1, 10, 0, 1},
	} {
		if run, err := reader.Read(c.from, c.through, c.maxBytes); err != nil || len(run) != c.want {
			t.Errorf("stopping at %s: %d records and error %v, want %d", c.stop, len(run), err, c.want)
		}
	}
}

func TestEveryFlippedBitIsAnErrorAndNeverAWrongRecord(t *testing.T) {
	fs, log, bodies := filled(t)
	for _, name := range []string{path(5, "seg"), path(5, "off")} {
		sound, err := fsutil.ReadFile(fs, name)
		check(t, err)
		for bit := range 8 * len(sound) {
			damaged := slices.Clone(sound)
			damaged[bit/8] ^= 1 << (bit % 8)
			overwrite(t, fs, name, damaged)
			for _, maxBytes := range []int{0, 1 << 40} {
				got, err := read(log, 1, len(bodies), maxBytes)
				if err == nil || !slices.Equal(got, bodies[:len(got)]) {
					t.Fatalf("bit %d of %s: read %q, error %v", bit, name, got, err)
				}
			}
		}
		overwrite(t, fs, name, sound)
	}
}

// overwrite changes a file in place, where a log that has it open sees the change.
func overwrite(t *testing.T, fs vfs.FS, name string, content []byte) {
	t.Helper()
	f, err := fs.OpenReadWrite(name, vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = f.WriteAt(content, 0)
	check(t, errors.Join(err, f.Close()))
}

func TestSoundSegmentInTheWrongPlaceIsAnError(t *testing.T) {
	fs, log, _ := filled(t)
	check(t, fs.Rename(path(1, "seg"), path(5, "seg")))
	if got, err := read(log, 5, 5, 0); err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("read %q, error %v", got, err)
	}
}

func TestMissingSegmentIsAnError(t *testing.T) {
	for _, first := range []int{1, 5, 9} {
		fs, _, bodies := filled(t)
		check(t, fs.Remove(path(first, "seg")))
		log, err := messagelog.Open(fs, dir, 10, segmentBytes)
		if err == nil {
			_, err = read(log, 1, len(bodies), 1000)
		}
		if err == nil {
			t.Errorf("read the whole log without segment %d", first)
		}
	}
}

func TestLinkedCopyHasEverySegment(t *testing.T) {
	fs, log, bodies := filled(t)
	check(t, log.Link("/copy", 0))
	check(t, fs.RemoveAll(dir))
	got, err := read(open(t, fs, "/copy", len(bodies)), 1, len(bodies), 1000)
	if err != nil || !slices.Equal(got, bodies) {
		t.Errorf("the copy has %q, error %v", got, err)
	}
}
