package originlog

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// entryOnDisk is an entry, and where its frame is.
type entryOnDisk struct {
	payload    string
	path       string
	start, end int64
	damaged    bool
}

// damagedLog is a log in real files, which can be cut short or removed while they are open.
type damagedLog struct {
	nodeRun
	log     *Log
	entries []*entryOnDisk
	// readers are cursors that stay open between steps.
	readers []*Cursor
}

// writeFrame bypasses Append, which would leave the frame's size to chance.
func (v *damagedLog) writeFrame(t *rapid.T) {
	l, first := v.log, len(v.entries)
	_, grown := l.Durable()
	paddings := rapid.SliceOfN(rapid.IntRange(0, 60), 1, 3).Draw(t, "paddings")
	l.mu.Lock()
	for _, padding := range paddings {
		payload := strconv.Itoa(int(l.last+1)) + strings.Repeat(" ", padding)
		l.enqueue(l.encode(publish(payload)))
		v.entries = append(v.entries, &entryOnDisk{payload: payload})
	}
	size := int64(frameHeaderSize + l.queueBytes)
	l.mu.Unlock()
	l.disk.work.Raise()
	<-grown

	l.mu.Lock()
	defer l.mu.Unlock()
	in := l.disk.current
	if in.bytes == 0 {
		in = l.disk.full[len(l.disk.full)-1]
	}
	for _, e := range v.entries[first:] {
		e.path, e.start, e.end = l.disk.segments.Path(in.first), in.bytes-size, in.bytes
		_, err := os.Stat(e.path)
		e.damaged = err != nil
	}
}

func (v *damagedLog) damage(t *rapid.T) {
	target := v.entries[rapid.IntRange(0, len(v.entries)-1).Draw(t, "entry")]
	from := rapid.Int64Range(target.start, target.end-1).Draw(t, "offset")
	to := int64(1 << 30)
	file, err := os.OpenFile(target.path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	must(t, err)
	defer file.Close()
	switch rapid.SampledFrom([]string{"flip", "flip", "truncate", "remove"}).Draw(t, "damage") {
	case "flip":
		var b [1]byte
		_, _ = file.ReadAt(b[:], from) // past the end, it is a zero
		b[0], to = b[0]^rapid.ByteMin(1).Draw(t, "bits"), from+1
		_, err = file.WriteAt(b[:], from)
	case "truncate":
		err = file.Truncate(from)
	case "remove":
		from, err = 0, os.Remove(target.path)
	}
	must(t, err)
	for _, e := range v.entries {
		e.damaged = e.damaged || e.path == target.path && e.start < to && from < e.end
	}
}

func (v *damagedLog) drawSeq(t *rapid.T) ident.Seq {
	return ident.Seq(rapid.IntRange(0, len(v.entries)).Draw(t, "applied"))
}

func (v *damagedLog) expect(t *rapid.T, logged *logRecorder, seq ident.Seq, got string) {
	switch want := v.entries[seq-1]; {
	case got != want.payload && (got != gap || !want.damaged):
		t.Fatalf("seq %d reads as %q, want %+v", seq, got, want)
	case got == gap && !logged.missing[seq]:
		t.Fatalf("seq %d is missing, and nobody was told", seq)
	}
}

func (v *damagedLog) read(t *rapid.T) {
	i := rapid.IntRange(0, len(v.readers)).Draw(t, "reader")
	if i == len(v.readers) {
		v.readers = append(v.readers, v.log.CursorAfter(v.drawSeq(t)))
		t.Cleanup(v.readers[i].Close)
	}
	first, last := v.readers[i].next, ident.Seq(len(v.entries))
	if rapid.Bool().Draw(t, "stop early") {
		last = max(v.drawSeq(t), first-1)
	}
	batch, err := v.readers[i].Batch(last)
	if err != nil || batch.First != first || batch.Last() != last {
		t.Fatalf("got seq %d to %d (%v), want %d to %d", batch.First, batch.Last(), err, first, last)
	}
	for seq, encoded := range batch.Entries() {
		v.expect(t, v.logged, seq, payloadOf(t, encoded))
	}
}

// unsynced spares a test on real files the wait for the disk.
type unsynced struct{ vfs.FS }

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error     { return nil }
func (unsyncedFile) SyncData() error { return nil }

func (u unsynced) OpenDir(name string) (vfs.File, error) {
	file, err := u.FS.OpenDir(name)
	return unsyncedFile{file}, err
}

func (u unsynced) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := u.FS.OpenReadWrite(name, category, options...)
	return unsyncedFile{file}, err
}

func TestDamageCostsOnlyItsFramesAndIsNeverQuiet(t *testing.T) {
	newDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		config := Config{FS: unsynced{vfs.Default}, Dir: newDir(), Limit: 8 * rapid.Int64Range(1, 800).Draw(t, "segment")}
		v := &damagedLog{nodeRun: start(t, config)}
		v.log = v.create(t)
		v.writeFrame(t)
		steps := map[string]func(*rapid.T){"write": v.writeFrame, "write more": v.writeFrame, "read": v.read, "read more": v.read}
		if rapid.Bool().Draw(t, "damage while running") {
			steps["damage"] = v.damage
		}
		t.Repeat(steps)

		ended, stopped := v.log.EndShipping(), rapid.Bool().Draw(t, "orderly stop")
		if !stopped {
			must(t, errors.Join(os.Remove(ended.segments.Path(ended.Last+1)), os.Remove(ended.durablePath())))
		}
		for range rapid.IntRange(0, 3).Draw(t, "damages") {
			v.damage(t)
		}

		applied := v.drawSeq(t)
		config.Applied = func(ident.Incarnation) ident.Seq { return applied }
		next := start(t, config)
		for i, got := range next.found(t, applied) {
			v.expect(t, next.logged, applied+ident.Seq(i)+1, got)
		}
		for seq := range next.logged.missing {
			if !v.entries[seq-1].damaged {
				t.Fatalf("seq %d is sound, and was reported", seq)
			}
		}
		for _, e := range v.entries[next.ended[0].Last:] {
			if stopped || !e.damaged {
				t.Fatalf("%+v was taken for a torn tail", e)
			}
		}
	})
}

func TestOnlyTheLastFrameAfterAPowerLossPassesForATornTail(t *testing.T) {
	written := []string{"one", "two", "six"}
	// The second limit makes the last frame fill its segment.
	for _, limit := range []int64{8000, 8 * 140} {
		for _, crashed := range []bool{true, false} {
			r := start(t, Config{Limit: limit})
			l := r.create(t)
			write(t, l, written...)
			ended := l.EndShipping()
			if crashed {
				must(t, errors.Join(r.fs.Remove(ended.segments.Path(4)), r.fs.Remove(ended.durablePath())))
			}
			sound, err := fsutil.ReadFile(r.fs, ended.segments.Path(1))
			if must(t, err); len(sound) < 140 || len(sound)/3*2 >= 140 {
				t.Fatalf("the frames take %d bytes, which does not suit the limits here", len(sound))
			}
			expect := func(damage string, at int, content []byte, want []string, torn bool) {
				must(t, fsutil.WriteFile(r.fs, ended.segments.Path(1), content))
				next := start(t, Config{FS: r.fs})
				if got := next.found(t, 0); !slices.Equal(got, want) || torn != (next.logged.warnings > 0) {
					t.Fatalf("limit %d, crashed %t, %s at %d: got %q and %d warnings, want %q", limit, crashed, damage, at, got, next.logged.warnings, want)
				}
			}
			for i, frameSize := 0, len(sound)/3; i < len(sound); i++ {
				frame, flipped, want := i/frameSize, slices.Clone(sound), slices.Clone(written)
				flipped[i], want[frame] = flipped[i]^0x10, gap
				torn := crashed && frame == 2
				if torn {
					want = want[:2]
				}
				expect("flipped", i, flipped, want, torn)
				if want = slices.Clone(written[:frame]); !crashed {
					want = append(want, gap, gap, gap)[:3]
				}
				expect("cut", i, sound[:i], want, crashed && i%frameSize > 0)
			}
		}
	}
}

func TestSegmentThatIsGoneDoesNotStopTrimming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{Limit: 8000})
		l, filler := r.create(t), strings.Repeat("x", 1000)
		write(t, l, filler, filler, filler)
		must(t, r.fs.Remove(l.disk.segments.Path(2)))
		if got := ship(t, l); !slices.Equal(got, []string{filler, gap, filler}) {
			t.Errorf("shipped %.9q", got)
		}
		l.Trim(3)
		if synctest.Wait(); r.Used() != 0 {
			t.Errorf("%d bytes are left", r.Used())
		}
	})
}

// A payload may well be a frame of another log, or of this one's previous run.
func TestFrameInAPayloadIsNotTakenForOneOfTheLog(t *testing.T) {
	foreign := batchOf(2, "foreign")
	foreign.Origin.Incarnation++
	r := start(t, Config{})
	l := r.create(t)
	write(t, l, string(encodeFrame([]entry.Batch{foreign})), "two")
	path := l.EndShipping().segments.Path(1)
	content, err := fsutil.ReadFile(r.fs, path)
	content[0]++
	must(t, errors.Join(err, fsutil.WriteFile(r.fs, path, content)))
	if got := start(t, Config{FS: r.fs}).found(t, 0); !slices.Equal(got, []string{gap, "two"}) {
		t.Errorf("found %q", got)
	}
}
