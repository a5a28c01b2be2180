package raftlog

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// Writes to the first find no space. Writes to the second succeed, and cannot be synced.
const fullDisk, failingSync = "/dev/full", "/dev/null"

// divert makes all of the log's writes behave as on a device, until restore. Reads still work.
func divert(t *testing.T, l *Log, device string) (restore func()) {
	t.Helper()
	disk := l.files.FS.(*hookedFS)
	fault := map[string]*atomic.Bool{fullDisk: &disk.full, failingSync: &disk.syncFails}[device]
	restoreBolt := divertBolt(t, l, device)
	fault.Store(true)
	return func() {
		restoreBolt()
		fault.Store(false)
	}
}

func divertBolt(t *testing.T, l *Log, device string) (restore func()) {
	t.Helper()
	// A device cannot grow, so the file gets free pages first.
	must(t, errors.Join(l.Set([]byte("filler"), make([]byte, 16*os.Getpagesize())), l.Set([]byte("filler"), []byte{0})))
	return divertFile(t, int(l.bolt.file.Fd()), device)
}

func divertFile(t *testing.T, fd int, device string) (restore func()) {
	t.Helper()
	saved, err := unix.Dup(fd)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(saved) })
	file, err := os.OpenFile(device, os.O_WRONLY, 0)
	must(t, err)
	must(t, errors.Join(unix.Dup3(int(file.Fd()), fd, unix.O_CLOEXEC), file.Close()))
	return func() { must(t, unix.Dup3(saved, fd, unix.O_CLOEXEC)) }
}

func TestEntriesOutliveATrimThatCannotWriteTheStableStore(t *testing.T) {
	t.Parallel()
	for _, device := range []string{fullDisk, failingSync} {
		s := newUsedLog(t)
		l := openTestLog(t, s.path)
		restore := divertBolt(t, l, device)
		s.entries = s.entries[len(s.entries)-1:]
		err := l.DeleteRange(0, s.entries[0].Index-1)
		if full, failed := l.Full() != nil, l.Err() != nil; full != (device == fullDisk) || failed == full || failed != (err != nil) {
			t.Errorf("%s: the trim gave %v; the log is full: %v, and has failed: %v", device, err, full, failed)
		}
		restore()
		must(t, l.Close())
		if s.reads(device, openTestLog(t, s.path)) {
			t.Errorf("%s left damage", device)
		}
	}
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	t.Parallel()
	p := newFollower(t)
	p.send(1, entryID{}, 2, 2)
	restore := divert(t, p.log, failingSync)
	if p.offer(1, entryID{1, 2}, 3, 2) {
		t.Error("an entry that was not synced was confirmed")
	}
	restore()
	if p.offer(2, entryID{1, 2}, 3, 2) || p.votes(3, entryID{2, 9}) {
		t.Error("the node went on after a failed sync")
	}
	if err := p.log.Err(); err == nil || !strings.Contains(err.Error(), p.log.path) || !strings.Contains(err.Error(), unix.EINVAL.Error()) {
		t.Errorf("the log failed with %v, want its path and the cause", err)
	}
}

func TestFullDiskRefusesEntriesAndVotesUntilThereIsSpace(t *testing.T) {
	t.Parallel()
	p := newFollower(t)
	p.send(1, entryID{}, 4, 2)
	restore := divert(t, p.log, fullDisk)
	if p.offer(1, entryID{1, 4}, 5, 2) || p.votes(2, entryID{2, 9}) || p.offer(3, entryID{1, 2}, 3, 2) {
		t.Error("the node took an entry, or voted")
	}
	if !fsutil.IsFull(p.log.Full()) || p.log.Err() != nil {
		t.Errorf("the log is full of %v, and failed with %v", p.log.Full(), p.log.Err())
	}
	restore()
	p.log.SetFull(nil)
	p.send(3, entryID{1, 2}, 5, 5)

	must(t, errors.Join(p.raft.Shutdown().Error(), p.log.Close()))
	p.log = openTestLog(t, p.log.path)
	if p.start(); p.raft.CurrentTerm() != 3 || p.log.entryRange() != (span{1, 5}) || !p.votes(4, entryID{3, 5}) {
		t.Errorf("after a restart the node does not vote, or has term %d and the entries %v", p.raft.CurrentTerm(), p.log.entryRange())
	}
}

// Otherwise a deposed leader could replace, after a restart, an entry that this node has confirmed.
func TestTermThatMetAFullDiskIsStoredWithTheNextEntry(t *testing.T) {
	t.Parallel()
	p := newFollower(t)
	p.send(1, entryID{}, 4, 2)
	restore := divert(t, p.log, fullDisk)
	p.offer(2, entryID{1, 4}, 4, 2)
	restore()
	p.log.SetFull(nil)
	p.send(2, entryID{1, 4}, 5, 2)

	must(t, errors.Join(p.raft.Shutdown().Error(), p.log.Close()))
	p.log = openTestLog(t, p.log.path)
	if p.start(); p.raft.CurrentTerm() != 2 || p.offer(1, entryID{1, 4}, 5, 2) {
		t.Errorf("after a restart the node has term %d, or follows the deposed leader", p.raft.CurrentTerm())
	}
}

func TestLogFilesArePrivate(t *testing.T) {
	t.Parallel()
	l := openTestLog(t, filepath.Join(t.TempDir(), "raft.db"))
	for path, want := range map[string]os.FileMode{l.path: 0o600, l.files.Dir: 0o700} {
		info, err := os.Stat(path)
		if must(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestEntriesThatReplaceATailWaitForSpace(t *testing.T) {
	t.Parallel()
	for _, stops := range []bool{false, true} {
		l := openTestLog(t, filepath.Join(t.TempDir(), "raft.db"))
		must(t, errors.Join(l.StoreLogs([]*raft.Log{{Index: 1}, {Index: 2}}), l.DeleteRange(2, 2)))
		restore, stored := divert(t, l, fullDisk), make(chan error)
		go func() { stored <- l.StoreLog(&raft.Log{Index: 2, Term: 2}) }()
		eventually.Check(t, func() error {
			if l.Full() == nil {
				return errors.New("the log is not full")
			}
			return nil
		})
		if restore(); stops {
			l.StopWaiting()
		} else {
			l.SetFull(nil)
		}
		if err := <-stored; (err != nil) != stops {
			t.Errorf("stopping: %v; the write gave %v", stops, err)
		}
	}
}

// Raft would go on with members that are in no log.
func TestLeaderThatCannotLogAChangeOfMembersFails(t *testing.T) {
	t.Parallel()
	l := openTestLog(t, filepath.Join(t.TempDir(), "raft.db"))
	const timeout = 100 * time.Millisecond
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = "a", hclog.NewNullLogger()
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = timeout, timeout, timeout
	_, transport := raft.NewInmemTransport("a")
	snapshots := raft.NewDiscardSnapshotStore()
	must(t, raft.BootstrapCluster(c, l, l, snapshots, transport, raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}}}))
	r, err := raft.NewRaft(c, new(raft.MockFSM), l, l, snapshots, transport)
	must(t, err)
	l.SetRaft(r)
	defer func() { must(t, r.Shutdown().Error()) }()
	eventually.Check(t, func() error { return r.Barrier(0).Error() })
	divert(t, l, fullDisk)
	if r.AddNonvoter("b", "b", 0, 0).Error() == nil || l.Err() == nil {
		t.Error("the log can still be used")
	}
}
