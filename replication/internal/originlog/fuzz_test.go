package originlog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

func batchOf(first ident.Seq, payloads ...string) entry.Batch {
	b := entry.Batch{Origin: origin, First: first}
	for _, payload := range payloads {
		b.Add(publish(payload).Append(nil))
	}
	return b
}

// recoverSegment returns what a restart would ship from a log of this one segment.
// A log that opens must be readable to its end, and pass the leader's check.
func recoverSegment(t *testing.T, segment []byte) (shipped entry.Batch, opened bool) {
	fsys := vfs.NewMem()
	dir := fsys.PathJoin("origin", fmt.Sprintf(dirFormat, 1, uint64(origin.Incarnation)))
	must(t, errors.Join(fsutil.MkdirAll(fsys, dir), fsutil.WriteFile(fsys, fsys.PathJoin(dir, "00000000000000000001.log"), segment)))
	r, err := tryStart(Config{FS: fsys})
	if err != nil {
		return entry.Batch{}, false
	}
	shipped, ended := batchOf(1), r.ended
	err = ended[0].Each(0, func(_ ident.Seq, encoded []byte) error {
		shipped.Add(encoded)
		return nil
	})
	if err := errors.Join(err, shipped.Check()); err != nil || shipped.Last() != ended[0].Last {
		t.Fatalf("read %d of %d entries, error %v", shipped.Count, ended[0].Last, err)
	}
	return shipped, true
}

// Damage may cost a log entries, but never changes one or its seq.
func FuzzSegment(f *testing.F) {
	first, second := encodeFrame([]entry.Batch{batchOf(1, "a", "b")}), encodeFrame([]entry.Batch{batchOf(3, "c")})
	f.Add(slices.Concat(first, second))
	f.Add(slices.Concat(first, second[:frameHeaderSize+1]))
	f.Add(slices.Concat(first, first, second))
	f.Add(second)
	f.Fuzz(func(t *testing.T, segment []byte) {
		shipped, _ := recoverSegment(t, segment)
		for seq, encoded := range shipped.Entries() {
			if got := payloadOf(t, encoded); got != gap && got != string(rune('a'+seq-1)) {
				t.Errorf("recovered %q as seq %d", got, seq)
			}
		}
		if bytes.Equal(segment, slices.Concat(first, second)) && shipped.Count != 3 {
			t.Errorf("recovered %d entries of a sound log", shipped.Count)
		}
	})
}

// A frame with sound checksums is no torn tail: it is shipped whole, or the log is refused.
func FuzzFrameBody(f *testing.F) {
	f.Add(batchOf(1, "a", "b").Body)
	f.Add([]byte{1, 99})
	f.Add([]byte{0x80})
	f.Fuzz(func(t *testing.T, body []byte) {
		written := entry.Batch{Origin: origin, First: 1, Body: body}
		shipped, opened := recoverSegment(t, encodeFrame([]entry.Batch{written}))
		want := batchOf(1)
		for _, encoded := range written.Entries() {
			want.Add(encoded)
		}
		if sound := want.Check() == nil; opened != sound || opened && !bytes.Equal(shipped.Body, want.Body) {
			t.Errorf("sound is %t and opened is %t, with %x", sound, opened, shipped.Body)
		}
	})
}
