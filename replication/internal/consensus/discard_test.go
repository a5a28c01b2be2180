package consensus

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store"
)

const storeBytes = limits.MiB

// followerOnSmallDisk is a follower whose disk has room for a store and a half. Its log ends at 12.
type followerOnSmallDisk struct {
	*follower
	disk          *faultfs.Bounded
	snapshotBytes int
}

func newFollowerOnSmallDisk(t *testing.T, quota bool) followerOnSmallDisk {
	c := followerOnSmallDisk{&follower{t: t, log: openTestLog(t)}, faultfs.NewBounded(), storeBytes}
	c.disk.Quota = quota
	c.restart()
	t.Cleanup(func() { c.must(errors.Join(c.raft.Shutdown().Error(), c.store.Close())) })
	c.must(c.receive(entryID{2, 10}, 1))
	c.send(2, entryID{2, 10}, 12, 11, raft.LogCommand)
	c.disk.Size.Store(storeBytes * 3 / 2)
	return c
}

func (c followerOnSmallDisk) restart() {
	c.t.Helper()
	if c.store != nil {
		c.must(errors.Join(c.raft.Shutdown().Error(), c.store.Close()))
	}
	c.log.SetAwaitsSnapshot(false) // as in a new process
	var err error
	c.store, err = store.Open(host.Host{FS: c.disk}, "store", quiet)
	c.must(err)
	c.start()
}

// receive sends the follower a part of a snapshot.
func (c followerOnSmallDisk) receive(at entryID, part float64) error {
	c.t.Helper()
	source := memoryStore(c.t)
	message := entry.Entry{Version: 1, Op: &entry.Publish{Topic: "t", Payload: make([]byte, c.snapshotBytes)}}
	batch := entry.Batch{Origin: ident.Origin{Node: "leader", Incarnation: 7}, First: 1}
	batch.Add(message.Append(nil))
	_, err := source.Apply(ident.Index(at.index), entry.Commit{Commands: []entry.Command{batch}})
	c.must(err)
	stream, size, err := source.Export()
	c.must(err)
	data, err := io.ReadAll(stream)
	c.must(errors.Join(err, stream.Close()))
	return c.leader.InstallSnapshot("follower", "follower", &raft.InstallSnapshotRequest{
		RPCHeader: header, SnapshotVersion: raft.SnapshotVersionMax, Term: at.term,
		LastLogIndex: at.index, LastLogTerm: at.term, Configuration: members, ConfigurationIndex: 1, Size: size,
	}, new(raft.InstallSnapshotResponse), bytes.NewReader(data[:int(part*float64(size))]))
}

func (c followerOnSmallDisk) expectStore(head ident.Index) {
	c.t.Helper()
	if digest, err := c.store.Digest(); err != nil || digest.Head.Index != head || c.log.AwaitsSnapshot() {
		c.t.Fatalf("the store is at commit %d (%v), want %d", digest.Head.Index, err, head)
	}
}

func TestSnapshotThatFitsOnlyWithoutTheStoreIsInstalled(t *testing.T) {
	t.Parallel()
	for _, quota := range []bool{false, true} {
		c, at := newFollowerOnSmallDisk(t, quota), entryID{2, 50}
		if quota { // only a write can find that out
			if err := c.receive(at, 1); !fsutil.IsFull(err) {
				t.Fatalf("the first try under a quota gave %v", err)
			}
			c.expectStore(11)
			c.log.SetFull(nil)
		}
		c.must(c.receive(at, 1))
		c.must(c.receive(at, 1)) // the leader never got the answer
		c.send(2, at, 52, 52, raft.LogCommand)
		c.restart()
		c.expectStore(52)
	}
}

func TestStoreIsKeptIfDeletingItIsNeedlessOrUseless(t *testing.T) {
	t.Parallel()
	c := newFollowerOnSmallDisk(t, false)
	survives := func(at entryID) {
		t.Helper()
		if c.receive(at, 0.1) == nil {
			t.Fatal("installed a part of a snapshot")
		}
		c.log.SetFull(nil)
		c.expectStore(11)
	}
	survives(entryID{2, 12}) // with that entry, the node might be the only one that can be elected
	c.disk.Size.Store(3 * storeBytes)
	survives(entryID{2, 50})
	c.disk.Size.Store(storeBytes * 3 / 2)
	c.snapshotBytes = 2 * storeBytes
	survives(entryID{2, 50})
}

func TestNodeWithoutItsStoreVotesByItsLogAndTakesOnlyASnapshot(t *testing.T) {
	t.Parallel()
	c, last := newFollowerOnSmallDisk(t, false), entryID{2, 12}
	if c.receive(entryID{2, 50}, 0.5) == nil {
		t.Fatal("installed half a snapshot")
	}
	for term := uint64(3); term < 7; term += 2 {
		if c.votes(term, entryID{2, 11}) || !c.votes(term+1, last) {
			t.Error("the node does not vote by the entries that it has acknowledged")
		}
		if c.offer(term+1, last, 13, 13, raft.LogCommand) {
			t.Error("the node has taken an entry that it cannot apply")
		}
		if err := Refound(c.log, c.store, "follower"); !errors.Is(err, store.ErrDiscarded) {
			t.Errorf("recovering from it gave %v", err)
		}
		c.restart()
	}
	at := entryID{6, 60}
	c.must(c.receive(at, 1))
	c.send(6, at, 61, 61, raft.LogCommand)
	c.expectStore(61)
}

func TestCrashOnEitherSideOfADiscardLeavesANodeWithItsStore(t *testing.T) {
	t.Parallel()
	c := newFollowerOnSmallDisk(t, false)
	c.must(c.log.SetUint64(discardedKey, 1))
	c.restart()
	c.expectStore(11)
	c.send(2, entryID{2, 12}, 13, 13, raft.LogCommand)
	if _, err := openSnapshots(c.log, memoryStore(t)); err == nil {
		t.Error("a store that is lost later is taken for one that was deleted")
	}
}

func TestNodeWithoutItsStoreElectsALeaderAndGetsASnapshotFromThat(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		old, successor, behind := nodes[0], nodes[1], nodes[2]
		for range 50 { // in a short log, Raft's own retries would get back to the snapshot
			must(c.t, old.commit())
		}
		behind.stop()
		c.converge()
		must(c.t, old.Add(c.t.Context(), "d~1"))
		c.converge()
		must(c.t, behind.log.SetUint64(discardedKey, 1))
		behind.store = memoryStore(c.t)
		old.stop()
		behind.start(nil)
		c.await("a snapshot is installed", func() bool { return !behind.log.AwaitsSnapshot() })
		if leader := c.converge(); leader != successor {
			c.t.Errorf("%s leads, want %s", leader.id, successor.id)
		}
	})
}

func TestNodeWithoutAStoreIsSentASnapshotNewerThanItsOwnLast(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		leader, storeless := nodes[0], nodes[2]
		commitSome := func() {
			for range 20 {
				must(c.t, leader.commit())
			}
			c.converge()
		}
		commitSome()
		must(c.t, leader.Add(c.t.Context(), "d~1")) // Every node now takes a snapshot.
		commitSome()
		must(c.t, storeless.raft.Snapshot().Error())
		storeless.stop()
		commitSome()
		must(c.t, storeless.log.SetUint64(discardedKey, 1))
		storeless.store = memoryStore(c.t)
		leader.stop()
		storeless.start(nil)
		c.await("a snapshot is installed", func() bool { return !storeless.log.AwaitsSnapshot() })
		c.converge()
	})
}
