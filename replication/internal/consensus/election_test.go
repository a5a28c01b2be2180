package consensus

import (
	"sync"
	"syscall"
	"testing"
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

func TestCompactionAndCampaignKeepTheLongTimeoutOfAFullDisk(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		b := nodes[1]
		b.log.SetFull(syscall.ENOSPC)
		go b.AvoidLeadingWhileFull(c.t.Context(), func(member.ID) bool { return true })
		for name, change := range map[string]func(){
			"compaction": func() { must(c.t, b.compactor.dropFirstEntry(c.t.Context())) },
			"a campaign": b.campaign,
		} {
			c.await("the node has the long timeout", func() bool { return b.raft.ReloadableConfig().HeartbeatTimeout == fullTimeout })
			change()
			if timeout := b.raft.ReloadableConfig().HeartbeatTimeout; timeout != fullTimeout {
				c.t.Errorf("%s set the timeout to %v", name, timeout)
			}
		}
	})
}

func TestCampaignNeverUndoesAChangeOfTheTrailingLogs(t *testing.T) {
	inCluster(t, "Ab", func(c *cluster, nodes []*node) {
		b := nodes[1]
		var campaigns sync.WaitGroup
		defer campaigns.Wait()
		campaigns.Go(func() {
			for range 50_000 {
				b.campaign()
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
