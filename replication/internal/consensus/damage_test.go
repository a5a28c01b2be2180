package consensus

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
)

// corrupt zeroes every copy of text in the segments of a log, which must have no cache.
func corrupt(t *testing.T, l *raftlog.Log, text string) {
	paths, err := filepath.Glob(filepath.Join(l.Dir(), "*.seg"))
	must(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, err)
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		_, err = file.Write(bytes.ReplaceAll(content, []byte(text), make([]byte, len(text))))
		must(t, errors.Join(err, file.Close()))
	}
}

// Raft reads no-op entries from a log that has failed, and a follower would store them.
func TestLeaderSendsNothingInPlaceOfADamagedEntry(t *testing.T) {
	inClusterWithCache(t, 0, "ABC", func(c *cluster, nodes []*node) {
		a, behind := nodes[0], nodes[2]
		c.cut(behind, nodes...)
		must(c.t, a.commit())
		must(c.t, a.commit())
		last := a.raft.LastIndex()
		var damaged raft.Log
		must(c.t, a.log.GetLog(last, &damaged))
		corrupt(c.t, a.log, string(damaged.Data))
		c.heal()
		c.await("the leader's log fails", func() bool { return a.log.Err() != nil })
		time.Sleep(electionTimeout / 2)
		var got raft.Log
		if behind.log.GetLog(last, &got) == nil && got.Term != damaged.Term {
			c.t.Fatalf("the follower has stored %+v", got)
		}
		a.stop()
		c.await("the follower has the entry from another node", func() bool { return behind.hasApplied(last) })
	})
}

func TestRaftNeitherAppliesNorVotesNorPanicsAfterADamagedEntry(t *testing.T) {
	t.Parallel()
	p := newFollowerOn(t, openLogOn(t, vfs.Default, 0))
	p.send(1, entryID{}, 3, 2, raft.LogCommand)
	p.send(1, entryID{1, 3}, 4, 2, raft.LogConfiguration)
	p.send(1, entryID{1, 4}, 6, 2, raft.LogCommand)
	corrupt(t, p.log, string(members))
	p.offer(1, entryID{1, 6}, 6, 6, raft.LogCommand)
	if p.offer(1, entryID{1, 6}, 7, 7, raft.LogCommand) || p.votes(2, entryID{2, 9}) {
		t.Error("the node took an entry, or voted")
	}
	if err := <-p.failures; !errors.Is(err, damage.Err) {
		t.Errorf("the node failed with %v", err)
	}
	p.start() // Raft reads the entries once more
	if head := p.store.Head().Index; head != 2 {
		t.Errorf("the store is at commit %d, want 2", head)
	}
}

func TestLogThatEndsBeforeWhatWasAppliedIsRefused(t *testing.T) {
	t.Parallel()
	p := newFollower(t)
	check := func(what string, appliedFile *AppliedFile, damaged bool) {
		t.Helper()
		if err := CrossCheck(p.log, appliedFile, p.store); errors.Is(err, damage.Err) != damaged {
			t.Errorf("%s gave %v", what, err)
		}
	}
	must(t, p.installAhead(entryID{2, 10}, 12))
	check("a store that a snapshot brought past the log", p.fsm.config.AppliedFile, false)
	must(t, p.installAhead(entryID{2, 10}, 13))
	check("the same again", p.fsm.config.AppliedFile, false)
	p.send(2, entryID{2, 10}, 15, 15, raft.LogCommand)
	appliedFile := p.fsm.config.AppliedFile
	check("a sound log", appliedFile, false)
	must(t, p.log.DeleteRange(15, 15))
	p.start()
	check("a log behind the store", p.fsm.config.AppliedFile, true)

	f := newKilledNode(t)
	p.log, p.store = f.log, memoryStore(t)
	check("a log behind the appliedFile", appliedFile, true)
}
