package replication

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// corrupt flips a byte of text wherever a file at or below path holds it.
func (b *nodeWithoutRaft) corrupt(path, text string) {
	b.t.Helper()
	fsys := b.config.Host.FS
	info, err := fsys.Stat(path)
	b.must(err)
	if info.IsDir() {
		names, err := fsys.List(path)
		b.must(err)
		for _, name := range names {
			b.corrupt(fsys.PathJoin(path, name), text)
		}
		return
	}
	f, err := fsys.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	b.must(err)
	data, err := io.ReadAll(f)
	if at := bytes.Index(data, []byte(text)); err == nil && at >= 0 {
		_, err = f.WriteAt([]byte{^data[at]}, int64(at))
	}
	b.must(errors.Join(err, f.Close()))
}

// The lost entry may be a subscribe, and its connection would take the next one's answer for its own.
func TestConnectionsOfAnIslandHearNothingThatFollowsALostEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openWithoutRaft(t, vfs.NewMem(), limits.GiB)
		b.publish("in the gap")
		b.publish("after the gap")
		b.corrupt("origin", "in the gap")
		if err := b.serveAsIsland(t.Context(), &b.heard, wake.NewSignal()); !errors.Is(err, errDamaged) {
			t.Fatalf("the island ended with %v", err)
		}
		b.expectHeard("cut", "stranded")

		b.becomeIsland()
		b.expectHeard("cut", "after the gap")
	})
}
