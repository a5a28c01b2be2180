package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store"
)

func TestDiscardedStoreAnswersNothingUntilASnapshotIsInstalled(t *testing.T) {
	behind := fresh(t)
	behind.commit(workload()[0])
	f, _ := reference(t)
	head := f.Head()
	check(t, f.Discard())
	same(t, "bytes left", 0, f.DiskBytes())
	same(t, "head", head, f.Head())
	_, _, exporting := f.Export()
	_, forking := f.Fork("a", func() {})
	_, reading := f.Session("device")
	_, applying := f.Apply(head.Index+1, entry.Commit{})
	for _, err := range []error{exporting, forking, reading, applying} {
		if !errors.Is(err, store.ErrDiscarded) {
			t.Errorf("got %v, want %v", err, store.ErrDiscarded)
		}
	}
	check(t, errors.Join(f.Flush(), f.Trouble()))

	same(t, "replaced, even by an older state", true, f.install(behind.export()))
	f.commit(workload()[1])
	behind.commit(workload()[1])
	f.reopen()
	same(t, "digest", behind.digest(), f.digest())
}

func TestPowerLossDuringADiscardAndInstallLeavesTheOldStoreOrNoneOrTheNew(t *testing.T) {
	t.Parallel()
	leader, digests := reference(t)
	snapshot := leader.export()
	var (
		watching atomic.Bool
		crashes  []vfs.FS
	)
	disk := faultfs.New(func(d *faultfs.Frozen, op faultfs.Op) error {
		if watching.Load() && (op.Verb == faultfs.Rename || op.Verb == faultfs.Remove || faultfs.InSample(op.Number, 4)) {
			crashes = append(crashes, d.PowerLoss(faultfs.Gone, 0), d.PowerLoss(faultfs.Kept, 0))
		}
		return nil
	})
	f := open(t, disk)
	f.commit(workload()[0])
	f.flush()
	watching.Store(true)
	check(t, f.ReceiveAfter(bytes.NewReader(snapshot), func(int64) error { return f.Discard() }))
	_, err := f.Install()
	check(t, err)
	f.close()
	watching.Store(false)

	seen := map[int]bool{}
	for _, left := range crashes {
		after := open(t, left)
		index := int(after.Head().Index)
		if seen[index] = true; index > 0 {
			same(t, "digest", digests[index], after.digest())
		}
		after.install(snapshot)
		same(t, "digest after another try", leader.digest(), after.digest())
		after.close()
	}
	same(t, "commits that a crash has left", map[int]bool{0: true, 1: true, len(digests) - 1: true}, seen)
}

// withSegments has a store of several segments, on a disk that can be bounded.
func withSegments(t *testing.T) (*fixture, *faultfs.Bounded) {
	disk := faultfs.NewBounded()
	small, err := store.OpenSmall(disk, dir, quiet)
	check(t, err)
	f := &fixture{Store: small, t: t, fs: disk, dir: dir}
	t.Cleanup(f.close)
	for range 8 {
		f.ship(a1, publish("t", strings.Repeat("x", ruleset.CutPointBytes), f.Head().Version+1))
	}
	return f, disk
}

func (f *fixture) scratchBytes() int64 { return fsutil.TreeSize(f.fs, dir+"/scratch") }

func TestExportLetsGoOfEachFileThatItHasSent(t *testing.T) {
	f, _ := withSegments(t)
	stream, size, err := f.Export()
	check(t, err)
	_, err = io.CopyN(io.Discard, stream, size*3/4)
	check(t, err)
	if left := f.scratchBytes(); left > size/2 {
		t.Errorf("an export that has sent three quarters of %d bytes links to %d", size, left)
	}
	check(t, stream.Close())
}

func TestStalledExportGivesWayOnceItHoldsDroppedSegmentsOnAFullDisk(t *testing.T) {
	t.Parallel()
	f, disk := withSegments(t)
	stream, _, err := f.Export()
	check(t, err)
	f.sweepAll(store.SweepTerms{})
	check(t, f.Reclaim())
	disk.Size.Store(disk.Used() + limits.KiB)
	eventually.Check(t, func() error {
		if f.scratchBytes() > 0 {
			return errors.New("the export still has its links")
		}
		return nil
	})
	_, err = io.Copy(io.Discard, stream)
	failsWith(t, "the export", err, "read too slowly")
	check(t, stream.Close())
}

func TestFilesThatAForkSharesCountOnce(t *testing.T) {
	f := fresh(t)
	f.ship(a1, publish("t", strings.Repeat("x", 4*limits.MiB), 1))
	f.flush()
	alone := f.DiskBytes()
	f.fork("a")
	if forked := f.DiskBytes(); alone < 4*limits.MiB || forked > alone+limits.MiB {
		t.Errorf("the store counts %d bytes alone, and %d with a fork", alone, forked)
	}
}

func TestBacklogThatWasCarriedOverLeavesTheDiskOnceItIsReleased(t *testing.T) {
	t.Parallel()
	const messages, size = 96, 512 * limits.KiB
	f, dice := fresh(t), rand.NewChaCha8([32]byte{})
	f.offlineSession("sleeper", "t")
	for i := range ident.Version(messages) {
		payload := make([]byte, size) // random, since Pebble compresses
		_, _ = dice.Read(payload)
		f.ship(a1, publish("t", string(payload), 1000+i))
	}
	f.sweepAll(store.SweepTerms{Room: limits.GiB})
	f.reopen() // which writes the backlog to table files
	tableBytes := func() (bytes int64) {
		names, err := f.fs.List(tablesDir)
		check(t, err)
		for _, name := range names {
			if strings.HasSuffix(name, ".sst") {
				bytes += fsutil.TreeSize(f.fs, f.fs.PathJoin(tablesDir, name))
			}
		}
		return bytes
	}
	if carried := tableBytes(); carried < messages*size {
		t.Fatalf("the tables hold only %d bytes", carried)
	}
	f.commit(entry.Delete{Client: "sleeper", FirstEpoch: f.session("sleeper").FirstEpoch})
	eventually.Check(t, func() error {
		if f.FlushSoon(); tableBytes() > limits.MiB {
			return fmt.Errorf("the tables still hold %d bytes", tableBytes())
		}
		return nil
	})
}
