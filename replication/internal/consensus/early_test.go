package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
)

func TestFollowersWriteBesideTheLeaderAndApplyOnlyAfterIt(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		const syncTime = electionTimeout / 2
		a := nodes[0]
		for range 2 {
			index, synced := a.raft.LastIndex()+1, time.Now().Add(syncTime)
			a.syncDelay.Store(int64(syncTime))
			a.propose()
			time.Sleep(time.Until(synced) - time.Millisecond)
			for _, n := range nodes {
				if stored := n.log.Last() == index; stored == (n == a) || n.raft.CommitIndex() >= index {
					c.t.Errorf("while the leader syncs entry %d, %s has stored up to %d and committed up to %d", index, n.id, n.log.Last(), n.raft.CommitIndex())
				}
			}
			time.Sleep(time.Millisecond)
			synctest.Wait()
			for _, n := range nodes {
				if !n.hasApplied(index) {
					c.t.Errorf("once the leader has synced entry %d, %s has not applied it", index, n.id)
				}
			}
		}
	})
}

// The leader crashes before its own write, so one follower alone has the entry.
func TestEntryThatWasOnlySentEarlyIsKeptByAllOrByNone(t *testing.T) {
	for name, isKept := range map[string]bool{"that follower leads next": true, "the others go on without it": false} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, "ABC", func(c *cluster, nodes []*node) {
				a, b := nodes[0], nodes[1]
				c.cut(a, nodes[2])
				early := &raft.Log{Index: a.raft.LastIndex() + 1, Term: a.raft.CurrentTerm(), Data: entry.Barrier{}.Append(entry.BeginCommit(nil, a.ClusterTime()))}
				a.transport.SendEarly(early)
				if time.Sleep(10 * electionTimeout); !b.log.Has(early.Term, early.Index) || b.raft.CommitIndex() >= early.Index || a.raft.CommitIndex() >= early.Index {
					c.t.Fatalf("of entry %d: the follower has stored up to %d and committed up to %d", early.Index, b.log.Last(), b.raft.CommitIndex())
				}
				a.stop()
				c.heal()
				if isKept {
					must(c.t, c.awaitLeader(b).commit())
					a.start(nil)
				} else {
					b.stop()
					a.start(nil)
					must(c.t, c.awaitLeader(a, nodes[2]).commit())
					b.start(nil)
				}
				c.converge()
				for _, n := range nodes {
					if n.log.Has(early.Term, early.Index) != isKept {
						c.t.Errorf("%s has the entry: %v", n.id, !isKept)
					}
				}
			})
		})
	}
}

func TestEntryThatAFullLeaderSentEarlyIsNeverCommittedInItsTerm(t *testing.T) {
	for _, names := range []string{"Ab", "AB", "ABC", "ABCd", "ABCDE"} {
		t.Run(names, func(t *testing.T) {
			inCluster(t, names, func(c *cluster, nodes []*node) {
				a := nodes[0]
				term, index := a.raft.CurrentTerm(), a.raft.LastIndex()+1
				a.fillsUp.Store(true)
				if a.commit() == nil {
					c.t.Fatal("a leader with a full disk has committed")
				}
				time.Sleep(electionTimeout / 2)
				for _, n := range nodes {
					if n.log.Has(term, index) == (n == a) || n.raft.CommitIndex() >= index {
						c.t.Errorf("of entry %d: %s has stored up to %d and committed up to %d", index, n.id, n.log.Last(), n.raft.CommitIndex())
					}
				}
				a.log.SetFull(nil)
				c.converge()
			})
		})
	}
}
