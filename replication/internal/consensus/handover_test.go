package consensus

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
)

func TestFailedHandOversStopNoCommitThenOrInALaterTerm(t *testing.T) {
	for name, obstruct := range map[string]func(c *cluster, leader, successor *node){
		"the successor is cut off":         func(c *cluster, leader, successor *node) { c.cut(leader, successor) },
		"the successor's answers are lost": func(c *cluster, leader, successor *node) { c.network.set(leader.routeTo(successor), answersLost) },
		"the successor's disk is slow":     func(_ *cluster, _, successor *node) { successor.syncDelay.Store(int64(raftnet.IOTimeout / 2)) },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, "ABC", func(c *cluster, nodes []*node) {
				a, b := nodes[0], nodes[1]
				obstruct(c, a, b)
				for range 3 {
					must(c.t, a.commit())
					time.Sleep(electionTimeout / 2)
					if a.HandOver(c.t.Context(), b.is) == nil {
						c.t.Fatal("the hand-over did not fail")
					}
					synctest.Wait()
				}
				if err := a.commit(); err != nil {
					c.t.Errorf("a commit after the failed hand-overs: %v", err)
				}

				c.cut(a, nodes[1:]...)
				c.awaitLeader(nodes[1:]...)
				c.heal()
				must(c.t, c.converge().HandOver(c.t.Context(), a.is))
				if err := c.awaitLeader(a).commit(); err != nil {
					c.t.Errorf("a commit in the node's next term as leader: %v", err)
				}
			})
		})
	}
}

func TestHandOverPassesOverAVoterThatDoesNotAnswer(t *testing.T) {
	inCluster(t, "AbCD", func(c *cluster, nodes []*node) {
		a := nodes[0]
		c.network.set(a.routeTo(nodes[2]), answersLost)
		must(c.t, a.HandOver(c.t.Context(), func(member.ID) bool { return true }))
		if leader := c.awaitLeader(nodes...); leader != nodes[3] {
			c.t.Errorf("%s leads", leader.id)
		}
	})
}

// With two voters the successor needs the leader's vote, and so the leader's very last entry.
func TestHandOverUnderLoadTakesOneElection(t *testing.T) {
	inCluster(t, "AB", func(c *cluster, nodes []*node) {
		for round := range 6 {
			leader, successor := nodes[round%2], nodes[(round+1)%2]
			term := leader.Term()
			ctx, cancel := context.WithCancel(c.t.Context())
			var load sync.WaitGroup
			load.Go(func() {
				for ctx.Err() == nil {
					leader.syncDelay.Store(int64(10 * time.Millisecond)) // so that an entry is always being written
					if leader.commit() != nil {
						return
					}
				}
			})
			time.Sleep(15 * time.Millisecond)
			err := leader.HandOver(ctx, successor.is)
			cancel()
			load.Wait()
			must(c.t, err)
			if next := c.converge(); next != successor || next.Term() != term+1 {
				c.t.Fatalf("after a hand-over to %s in term %d, %s leads in term %d", successor.id, term, next.id, next.Term())
			}
		}
	})
}
