package membership

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

func openIn(t *testing.T, dir string, options StartOptions) *NodeFile {
	t.Helper()
	log, err := raftlog.Open(filepath.Join(dir, "raft.db"), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	d, err := OpenNodeFile(vfs.Default, filepath.Join(dir, "node.json"), log, options)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestFounderThatRestartsBeforeItsFirstVoteKeepsItsID(t *testing.T) {
	dir, options := t.TempDir(), StartOptions{Name: "a", Addr: "a:1", Joining: true}
	before := openIn(t, dir, options)
	members := []member.Membership{{ID: before.Self().ID, Voter: true}}
	if err := before.setGeneration(7, members); err != nil {
		t.Fatal(err)
	}
	after := openIn(t, dir, options)
	if after.Self().ID != before.Self().ID || after.Self().Boot != 2 || after.Generation() != 7 || !slices.Equal(after.info.Founders, members) {
		t.Errorf("after a restart: %+v", after.info)
	}
}

func TestLostRaftLogMeansANewID(t *testing.T) {
	dir, options := t.TempDir(), StartOptions{Name: "a", Addr: "a:1", Joining: true}
	before := openIn(t, dir, options).Self().ID
	if err := errors.Join(os.Remove(filepath.Join(dir, "raft.db")), os.RemoveAll(filepath.Join(dir, "raft"))); err != nil {
		t.Fatal(err)
	}
	if after := openIn(t, dir, options).Self().ID; after == before || after.Name() != "a" {
		t.Errorf("ID %s became %s", before, after)
	}
}

func TestOlderRunOfAPeerDoesNotTakeBackItsAddress(t *testing.T) {
	d := openIn(t, t.TempDir(), StartOptions{Name: "a", Addr: "a:1"})
	d.Learn(member.Peer{ID: "b", Addr: "new:1", Boot: 2})
	d.Learn(member.Peer{ID: "b", Addr: "old:1", Boot: 1})
	if got := d.Addr("b"); got != "new:1" {
		t.Errorf("b is at %s", got)
	}
}

func TestEveryFlippedBitAndTruncationOfTheIdentityIsFound(t *testing.T) {
	d := openIn(t, t.TempDir(), StartOptions{Name: "a", Addr: "a:1"})
	d.Learn(member.Peer{ID: "b", Addr: "b:1", Boot: 2})
	sound, err := d.info.encode()
	if err := errors.Join(err, new(nodeInfo).decode(sound)); err != nil {
		t.Fatal(err)
	}
	for bit := range 8 * len(sound) {
		flipped := slices.Clone(sound)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, content := range [][]byte{flipped, sound[:bit/8]} {
			if err := new(nodeInfo).decode(content); !errors.Is(err, errChecksum) {
				t.Fatalf("%q gave %v", content, err)
			}
		}
	}
}
