package consensus

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
)

func TestFollowerVotesForANodeWhosePromotionItMissed(t *testing.T) {
	inCluster(t, "ABc", func(c *cluster, nodes []*node) {
		a, promoted := nodes[0], nodes[2]
		c.cut(nodes[1], a)
		must(c.t, a.Promote(c.t.Context(), promoted.id))
		a.stop()
		if leader := c.converge(); leader != promoted {
			c.t.Errorf("%s leads", leader.id)
		}
	})
}

func TestNodeThatMissedItsRemovalDisturbsNoElection(t *testing.T) {
	inCluster(t, "ABCD", func(c *cluster, nodes []*node) {
		a, removed := nodes[0], nodes[3]
		c.cut(removed, nodes...)
		must(c.t, a.Remove(c.t.Context(), removed.id))
		c.converge()
		term := a.Term()

		// The voters have no leader, and can reach only the removed node.
		c.heal()
		c.cut(a, nodes...)
		c.cut(nodes[1], nodes[2])
		time.Sleep(20 * electionTimeout)
		for _, n := range nodes {
			if n.Term() != term {
				c.t.Errorf("the term of %s went from %d to %d", n.id, term, n.Term())
			}
		}
	})
}

func TestCompactionKeepsTheLongTimeoutOfAFullDisk(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		b := nodes[1]
		b.log.SetFull(syscall.ENOSPC)
		go b.AvoidLeadingWhileFull(c.t.Context(), func(member.ID) bool { return true })
		c.await("the node has the long timeout", func() bool { return b.raft.ReloadableConfig().HeartbeatTimeout == fullTimeout })
		must(c.t, b.compactor.dropFirstEntry(c.t.Context()))
		if timeout := b.raft.ReloadableConfig().HeartbeatTimeout; timeout != fullTimeout {
			c.t.Errorf("the compaction set the timeout to %v", timeout)
		}
	})
}

func TestChangeOfTheTimeoutNeverUndoesOneOfTheTrailingLogs(t *testing.T) {
	inCluster(t, "Ab", func(c *cluster, nodes []*node) {
		b := nodes[1]
		var changes sync.WaitGroup
		defer changes.Wait()
		changes.Go(func() {
			for range 50_000 {
				_ = b.settings.change(func(config *raft.ReloadableConfig) { config.ElectionTimeout++ })
			}
		})
		for trailing := range uint64(50_000) {
			must(c.t, b.settings.change(func(config *raft.ReloadableConfig) { config.TrailingLogs = trailing }))
			if got := b.raft.ReloadableConfig().TrailingLogs; got != trailing {
				c.t.Fatalf("the trailing logs were set to %d, and are %d", trailing, got)
			}
		}
	})
}

// expectLeaderWithin waits on the bubble's clock, and expects one election since term.
func (c *cluster) expectLeaderWithin(limit time.Duration, term member.Term, among ...*node) {
	c.t.Helper()
	time.Sleep(limit)
	synctest.Wait()
	for _, n := range among {
		if !slices.ContainsFunc(among, func(other *node) bool { return other.is(n.Leader()) }) || n.Term() != term+1 {
			c.t.Fatalf("%v after term %d, %s follows %q in term %d", limit, term, n.id, n.Leader(), n.Term())
		}
	}
}

func TestLeaderThatIsGoneIsReplacedAtOnceInOneRound(t *testing.T) {
	// The followers that are named lack the last entry. Each learns of the death one gap after the one before.
	for _, test := range []struct {
		names, behind string
		gap           time.Duration
	}{
		{"ABC", "", 0}, {"ABC", "B", 0}, {"ABC", "C", 8 * time.Millisecond}, {"ABCd", "B", 8 * time.Millisecond},
		{"ABCDE", "", 0}, {"ABCDE", "BC", 0}, {"ABCDE", "BD", time.Millisecond}, {"ABCDE", "DE", 4 * time.Millisecond},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			inCluster(t, test.names, func(c *cluster, nodes []*node) {
				a, term := nodes[0], nodes[0].Term()
				for _, name := range test.behind {
					c.cut(a, nodes[name-'A'])
				}
				must(c.t, a.commit())
				a.stop()
				for _, n := range nodes[1:] {
					n.SetGone(a.id, true)
					time.Sleep(test.gap)
				}
				c.expectLeaderWithin(50*time.Millisecond, term, nodes[1:]...)
				c.converge()
			})
		})
	}
}

func TestElectionWaitsForTheLastEntriesOfALeaderThatIsGone(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, term := nodes[0], nodes[0].Term()
		c.cut(a, nodes[1])
		nodes[2].syncDelay.Store(int64(100 * time.Millisecond))
		a.propose()
		a.stop()
		nodes[1].SetGone(a.id, true)
		nodes[2].SetGone(a.id, true)
		c.expectLeaderWithin(150*time.Millisecond, term, nodes[1:]...)
	})
}

func TestLeaderThatRestartsUnnoticedIsElectedAgain(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, term := nodes[0], nodes[0].Term()
		a.stop()
		a.start(nil)
		c.expectLeaderWithin(200*time.Millisecond, term, nodes...)
	})
}

func TestLeaderThatSeemsGoneToAMinorityStays(t *testing.T) {
	for _, names := range []string{"ABC", "ABCDE"} {
		for _, bothWays := range []bool{false, true} {
			t.Run(fmt.Sprint(names, bothWays), func(t *testing.T) {
				inCluster(t, names, func(c *cluster, nodes []*node) {
					a, term := nodes[0], nodes[0].Term()
					minority := nodes[1 : 1+len(nodes)/2]
					for _, n := range minority {
						c.network.set(n.routeTo(a), refused)
						if bothWays {
							c.cut(n, a)
						}
						n.SetGone(a.id, true)
					}
					time.Sleep(2 * electionTimeout)
					check := c.expectNoElection() // A follower that still hears the leader has stopped dropping it.
					time.Sleep(10 * electionTimeout)
					check()
					c.heal()
					if leader := c.converge(); leader != a || a.Term() != term {
						c.t.Errorf("%s leads in term %d, after %d", leader.id, leader.Term(), term)
					}
				})
			})
		}
	}
}

func TestNodeWithTheBestLogAndAnEarlierTermIsElected(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, b, behind := nodes[0], nodes[1], nodes[2]
		c.cut(behind, a, b)
		must(c.t, a.commit())
		c.cut(a, b)
		c.await("the leader steps down", func() bool { return !a.Leads() })
		c.network.set(a.routeTo(behind), healthy)
		a.send(behind, raft.AppendEntriesRequest{Term: uint64(a.Term()) + 5})
		a.stop()
		c.heal()
		if leader := c.converge(); leader != b {
			c.t.Errorf("%s leads", leader.id)
		}
	})
}

func TestLateAnswerToAnOldPreVoteLeavesTheLeaderAlone(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		const delay = 4 * electionTimeout
		a, b, behind := nodes[0], nodes[1], nodes[2]
		c.cut(a, behind)
		must(c.t, a.commit())
		a.stop()
		c.heal()
		c.network.delays.Store(b.routeTo(a), delay)
		b.SetGone(a.id, true)
		behind.SetGone(a.id, true)

		// While its request to A is delayed, B comes to lead in a later term than it has asked for.
		c.awaitLeader(b)
		for _, successor := range []*node{behind, b} {
			must(c.t, c.converge().HandOver(c.t.Context(), successor.is))
		}
		a.start(nil)
		c.converge()
		check := c.expectNoElection()
		time.Sleep(delay)
		check()
	})
}
