package store_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
)

func TestSnapshotThatIsCutOrDamagedChangesNothing(t *testing.T) {
	leader, digests := reference(t)
	snapshot := leader.export()
	follower := fresh(t)
	follower.commit(workload()[0])

	refused := func(how string, at int, stream []byte) {
		t.Helper()
		if follower.Receive(bytes.NewReader(stream)) == nil {
			t.Fatalf("received a snapshot that is %s at byte %d: %q", how, at, stream[max(at-20, 0):min(at+20, len(stream))])
		}
		replaced, err := follower.Install()
		check(t, err)
		same(t, "replaced", false, replaced)
	}
	// Every byte of the list of files: under a changed name, a file is silently not found.
	listEnd := 4 + int(binary.BigEndian.Uint32(snapshot))
	for at := range snapshot {
		if at < listEnd+8 || at%211 == 0 || at >= len(snapshot)-8 {
			damaged := slices.Clone(snapshot)
			damaged[at] ^= 1
			refused("damaged", at, damaged)
			refused("cut", at, snapshot[:at])
		}
	}
	follower.reopen()
	same(t, "digest", digests[1], follower.digest())

	same(t, "replaced by a whole snapshot", true, follower.install(snapshot))
	same(t, "digest", leader.digest(), follower.digest())
}

func TestFailedReceiveDropsWhatWasStagedBefore(t *testing.T) {
	leader, _ := reference(t)
	snapshot, follower := leader.export(), fresh(t)
	check(t, follower.Receive(bytes.NewReader(snapshot)))
	same(t, "index before Install", 0, follower.Head().Index)
	if follower.Receive(bytes.NewReader(snapshot[:len(snapshot)/2])) == nil {
		t.Fatal("received half a snapshot")
	}
	replaced, err := follower.Install()
	check(t, err)
	same(t, "replaced", false, replaced)
}

func TestOlderSnapshotDoesNotTakeTheStoreBack(t *testing.T) {
	behind := fresh(t)
	behind.commit(workload()[0])
	f, digests := reference(t)
	same(t, "replaced", false, f.install(behind.export()))
	same(t, "digest", digests[len(digests)-1], f.digest())
}

// The stream reads hard links to files that the store goes on writing, and that
// an install then removes.
func TestExportOutlivesLaterCommitsAndAnInstall(t *testing.T) {
	want, digests := reference(t)
	leader := onDisk(t)
	for _, command := range workload()[:3] {
		leader.commit(command)
	}
	stream, _, err := leader.Export()
	check(t, err)
	leader.commit(workload()[3])
	leader.flush()
	leader.install(want.export())
	snapshot, err := io.ReadAll(stream)
	check(t, err)
	check(t, stream.Close())

	follower := fresh(t)
	follower.install(snapshot)
	same(t, "digest", digests[3], follower.digest())
	for _, command := range workload()[3:] {
		follower.commit(command)
	}
	follower.hasLog(want.log)
}

func TestSnapshotsLeaveNoFilesBehind(t *testing.T) {
	f, _ := reference(t)
	unread, _, err := f.Export()
	check(t, err)
	check(t, unread.Close())
	f.install(f.export())
	left, err := f.fs.List(dir + "/scratch")
	check(t, err)
	same(t, "scratch files", nil, left)
}
