package replication

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const smallLog = 64 * limits.KiB

var kibibyte = strings.Repeat("x", limits.KiB)

// expectWholeAfterPowerLoss checks that the origin log has all that the store would lose.
func expectWholeAfterPowerLoss(t *testing.T, fsys *vfs.MemFS, origin ident.Incarnation, last ident.Seq) {
	t.Helper()
	b := openWithoutRaft(t, fsys.CrashClone(vfs.CrashCloneCfg{}), smallLog)
	earlier, _ := b.shipper.Backlog()
	have := b.config.Store.Origin(origin).AppliedThrough
	if unshipped := b.unshipped().Entries; unshipped != uint64(last-have) {
		t.Fatalf("the store has %d entries of %d, and %d are unshipped", have, last, unshipped)
	}
	b.must(earlier[0].Each(have, func(seq ident.Seq, encoded []byte) error {
		e, err := entry.Decode(encoded, origin)
		if _, missing := e.Op.(*entry.Missing); missing {
			return fmt.Errorf("seq %d was trimmed, and the store has only %d", seq, have)
		}
		return err
	}))
}

func TestSmallLogIsTrimmedOfWhatIsFlushedAndOnlyPushesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fsys, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 0))
		b := openWithoutRaft(t, fsys, smallLog)
		b.work(b.trimOriginLogs)
		for seq := ident.Seq(1); seq <= 400; seq++ {
			b.publish(kibibyte)
			b.commit(b.take())
			if seq <= 200 { // and then as fast as the log lets it
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
			}
			if seq%20 == 0 {
				synctest.Wait()
				expectWholeAfterPowerLoss(t, fsys, b.shipper.Log().Origin().Incarnation, seq)
			}
		}
	})
}

func TestNothingIsTrimmedDuringAnIslandAndAFullOneRecoversAtTheHeal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openWithoutRaft(t, vfs.NewMem(), smallLog)
		b.work(b.trimOriginLogs)
		for b.originDir.Used() < smallLog {
			b.publish(kibibyte)
		}
		backlog := b.take()
		b.becomeIsland()
		b.must(b.Ready())
		b.commit(backlog)
		time.Sleep(time.Minute)
		if err := b.Ready(); b.originDir.Used() < smallLog || err == nil || !strings.Contains(err.Error(), "--origin-log-size") {
			t.Fatalf("the island's log has %d bytes: %v", b.originDir.Used(), err)
		}
		if got := b.unshipped(); got.Entries != 1 || got.Age != time.Minute {
			t.Errorf("unshipped is %+v, want the island's no-op", got)
		}

		b.commit(b.take())
		time.Sleep(time.Second)
		if b.must(b.Ready()); b.Fork() != nil || b.originDir.Used() > smallLog/8 {
			t.Errorf("after the heal the log has %d bytes, and island is %t", b.originDir.Used(), b.Fork() != nil)
		}
	})
}
