package replication

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

func (b *nodeWithoutRaft) expectHeard(want ...string) {
	b.t.Helper()
	time.Sleep(time.Second)
	if synctest.Wait(); !slices.Equal(b.heard, want) {
		b.t.Fatalf("the clients heard %q, want %q", b.heard, want)
	}
	b.heard = nil
}

// The link is up just long enough for the node to learn of the seal.
func TestIslandThatIsSealedEndsAndTheNextOneHasItsPublishes(t *testing.T) {
	for _, last := range []ident.Seq{0, 2} { // the second seal moves AppliedThrough as a heal would
		synctest.Test(t, func(t *testing.T) {
			b := openWithoutRaft(t, vfs.NewMem(), limits.GiB)
			b.becomeIsland()
			b.publish("one")
			b.commit(entry.Seal{Origin: b.shipper.Log().Origin(), Last: last})
			b.expectHeard("cut", "one", "stranded")
			if b.Ready() == nil || b.Fork() != nil {
				t.Fatal("the island has outlived its origin")
			}

			b.publish("two")
			b.becomeIsland()
			b.expectHeard("cut", "one", "two")
			b.must(b.Ready())
		})
	}
}

func TestIslandThatIsStoppedLeavesItsLogAndNoFork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys := vfs.NewCrashableMem()
		b := openWithoutRaft(t, fsys, limits.GiB)
		stop := b.becomeIsland()
		b.publish("one")
		b.shipper.Close()
		stop()
		b.expectHeard("cut", "one", "stranded")
		if names, err := fsys.List("store/scratch"); err != nil || len(names) > 0 {
			t.Errorf("the fork has left %v (%v)", names, err)
		}

		b = openWithoutRaft(t, fsys.CrashClone(vfs.CrashCloneCfg{}), limits.GiB)
		b.becomeIsland()
		b.expectHeard("cut", "one")
	})
}

func TestASlowLinkCountsAsStalledOnlyUnderLocalAcknowledgement(t *testing.T) {
	for local, want := range map[bool]bool{true: true, false: false} {
		synctest.Test(t, func(t *testing.T) {
			b := openWithoutRaft(t, vfs.NewMem(), limits.GiB)
			b.config.LocalAck = local
			var batches []entry.Batch
			for range 2 * islandStalled / healthEvery {
				b.publish("x")
				batches = append(batches, b.take())
			}
			watch, longest := linkWatch{Replicator: b.Replicator}, time.Duration(0)
			for _, batch := range batches {
				b.commit(batch)
				_, stalled := watch.check()
				longest = max(longest, stalled)
			}
			if _, atEnd := watch.check(); longest >= islandStalled != want || atEnd != 0 {
				t.Errorf("local is %t: stalled for %s at most, and %s once all is shipped", local, longest, atEnd)
			}
		})
	}
}
