package consensus

import (
	"sync/atomic"
	"testing"
	"time"
)

func TestLeaderIsReplacedOnlyIfItsDiskHangs(t *testing.T) {
	for name, delay := range map[string]func(*node) *atomic.Int64{
		"the log":   func(n *node) *atomic.Int64 { return &n.syncDelay },
		"the store": func(n *node) *atomic.Int64 { return &n.applyDelay },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, "ABC", func(c *cluster, nodes []*node) {
				a := nodes[0]
				check := c.expectNoElection()
				delay(a).Store(int64(4 * time.Second))
				must(c.t, a.commit())
				check()

				const hang = 2 * time.Minute
				delay(a).Store(int64(hang))
				a.propose()
				successor := c.awaitLeader(nodes[1:]...)
				must(c.t, successor.commit())

				// The node whose disk hangs has a whole log and the first turn, and must not stand.
				c.cut(successor, nodes...)
				time.Sleep(10 * electionTimeout)
				if a.Term() > successor.Term() && a.Leads() {
					c.t.Error("the node was elected again while its disk hung")
				}
				c.heal()
				time.Sleep(hang)
				c.converge()
			})
		})
	}
}
