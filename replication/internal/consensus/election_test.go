package consensus

import (
	"testing"
	"time"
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
