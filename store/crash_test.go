package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
)

// crash is the disk as a power loss at one moment would leave it.
type crash struct {
	when string
	disk vfs.FS
	// promised is how far the store had by then said that it was durable.
	promised ident.Index
}

// crasher notes a crash before every step that changes what is durable.
type crasher struct {
	disk *vfs.MemFS

	mu       sync.Mutex
	promised ident.Index
	crashes  []crash
}

func newCrasher() *crasher { return &crasher{disk: vfs.NewCrashableMem()} }

func (c *crasher) fs() vfs.FS {
	steps := []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData, errorfs.OpRename, errorfs.OpRemove, errorfs.OpRemoveAll}
	return errorfs.Wrap(c.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if slices.Contains(steps, op.Kind) {
			c.note("before a step on " + op.Path)
		}
		return nil
	}))
}

func (c *crasher) note(when string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Nothing between: the clone would keep a directory's new names out of order,
	// and Pebble counts on a new manifest reaching the disk before its marker.
	for _, percent := range []int{0, 100} {
		random := rand.New(rand.NewPCG(1, uint64(len(c.crashes))))
		disk := c.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: random})
		c.crashes = append(c.crashes, crash{fmt.Sprintf("%s, with %d%% of what was not synced", when, percent), disk, c.promised})
	}
}

func (c *crasher) promise(index ident.Index) {
	c.mu.Lock()
	c.promised = index
	c.mu.Unlock()
	c.note(fmt.Sprint("once durable at ", index))
}

// take returns the crashes since the last call.
func (c *crasher) take() []crash {
	c.mu.Lock()
	defer c.mu.Unlock()
	crashes := c.crashes
	c.crashes = nil
	return crashes
}

// recovers checks that a crash left the state after some commit, and that the
// rest of the workload leads on to the reference's.
func recovers(t *testing.T, c crash, log []*state.Message, digests []state.Digest) (from ident.Index) {
	defer func() {
		if t.Failed() {
			t.Log("the crash was", c.when)
		}
	}()
	f := open(t, c.disk)
	if from = f.Head().Index; from < c.promised {
		t.Fatalf("the store is back at %d but was durable at %d", from, c.promised)
	}
	same(t, "digest after the crash", digests[from], f.digest())
	for _, command := range workload()[from:] {
		f.commit(command)
	}
	same(t, "digest after applying again", digests[len(digests)-1], f.digest())
	f.hasLog(log)
	f.close()
	return from
}

func TestCrashGoesBackToAFlushAndApplyingAgainGivesTheSameState(t *testing.T) {
	want, digests := reference(t)
	c := newCrasher()
	f := open(t, c.fs())
	for i, command := range workload() {
		f.commit(command)
		if i%3 == 2 {
			f.flush()
			c.promise(f.Head().Index)
		} else {
			c.note(fmt.Sprint("after commit ", i+1))
		}
	}
	lostSome := false
	for _, crash := range c.take() {
		from := recovers(t, crash, want.log, digests)
		lostSome = lostSome || strings.HasPrefix(crash.when, "after commit") && from == crash.promised
	}
	if !lostSome {
		t.Error("no crash lost a commit, so nothing was applied again")
	}
}

func TestCrashDuringAnInstallLeavesTheOldStateOrTheNew(t *testing.T) {
	want, digests := reference(t)
	const behind, ahead = 2, 8
	leader, c := fresh(t), newCrasher()
	follower := open(t, c.fs())
	for i, command := range workload()[:ahead] {
		if leader.commit(command); i < behind {
			follower.commit(command)
		}
	}
	follower.flush()
	c.take()
	c.promise(behind)
	follower.install(leader.export())
	c.promise(ahead)

	outcomes := map[ident.Index]bool{}
	for _, crash := range c.take() {
		outcomes[recovers(t, crash, want.log, digests)] = true
	}
	same(t, "where crashes left the store", map[ident.Index]bool{behind: true, ahead: true}, outcomes)
}

// The simulated power loss undoes every removal that was not synced. This stops an
// install where a real one need not: with the old state gone and the new one not in place.
func TestOpenFinishesAnInstallThatWasCutShort(t *testing.T) {
	leader, _ := reference(t)
	disk := vfs.NewMem()
	f := open(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRename && op.Path == dir+"/next" {
			return errors.New("cut short")
		}
		return nil
	})))
	f.commit(workload()[0])
	check(t, f.Receive(bytes.NewReader(leader.export())))
	_, err := f.Install()
	failsWith(t, "Install", err, "cut short")
	f.fs = disk
	stopped(t, f, "cut short")
	same(t, "digest", leader.digest(), f.digest())
}

func TestCommitsAtOrBelowTheHeadAreSkipped(t *testing.T) {
	f, digests := reference(t)
	for i, command := range workload() {
		applied, err := f.Apply(ident.Index(i+1), entry.Commit{Time: 999, Commands: []entry.Command{command}})
		check(t, err)
		same(t, "outcome", state.Applied{Head: digests[len(digests)-1].Head}, applied)
	}
	f.commit(entry.Barrier{})
	want, _ := reference(t)
	want.commit(entry.Barrier{})
	same(t, "digest", want.digest(), f.digest())
}
