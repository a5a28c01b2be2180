package clustertest_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func seedsOf(nodes ...*testcluster.Node) string {
	var seeds []string
	for _, n := range nodes {
		seeds = append(seeds, n.Cluster)
	}
	return strings.Join(seeds, ",")
}

func startWithSeeds(n *testcluster.Node, seeds string) {
	n.StartAlone("--join", seeds, "--expect", "3")
}

func killAndMove(nodes ...*testcluster.Node) {
	for _, n := range nodes {
		n.Kill()
		n.Move()
	}
}

// startOtherCluster starts an unrelated cluster of one node at addr, under the same cluster key.
func startOtherCluster(t *testing.T, addr string) *testcluster.Cluster {
	t.Helper()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	n := c.Nodes[0]
	n.Stop()
	n.Cluster = addr
	n.Start()
	return c
}

func TestClusterReformsOnNewAddresses(t *testing.T) {
	t.Parallel()
	// old is the --join that named the nodes before.
	for name, move := range map[string]func(t *testing.T, c *testcluster.Cluster, old string){
		"only one has seeds that answer": func(_ *testing.T, c *testcluster.Cluster, old string) {
			killAndMove(c.Nodes...)
			startWithSeeds(c.Nodes[0], seedsOf(c.Nodes...))
			startWithSeeds(c.Nodes[1], old)
			c.Leader() // and the third is still sought, with no election to prompt it
			c.Nodes[2].StartAlone()
		},
		"two know only of the third": func(_ *testing.T, c *testcluster.Cluster, old string) {
			killAndMove(c.Nodes...)
			startWithSeeds(c.Nodes[0], seedsOf(c.Nodes[2]))
			startWithSeeds(c.Nodes[1], seedsOf(c.Nodes[2]))
			startWithSeeds(c.Nodes[2], old)
		},
		"they swap addresses and have no seeds": func(_ *testing.T, c *testcluster.Cluster, old string) {
			addrs := strings.Split(old, ",")
			for i, n := range c.Nodes {
				n.Kill()
				n.Cluster = addrs[(i+1)%len(addrs)]
			}
			for _, n := range c.Nodes {
				n.StartAlone()
			}
		},
		"another cluster has an old address, which a seed still names": func(t *testing.T, c *testcluster.Cluster, _ string) {
			taken := c.Nodes[0].Cluster
			killAndMove(c.Nodes...)
			theirs := startOtherCluster(t, taken)
			for _, n := range c.Nodes { // the first finds only the other cluster
				startWithSeeds(n, taken+","+seedsOf(c.Nodes[1:]...))
			}
			c.AwaitSettled()
			theirs.AwaitSettled()
			expectDelivery(t, theirs)
		},
		"one at a time, with the old seeds": func(_ *testing.T, c *testcluster.Cluster, old string) {
			for _, n := range c.Nodes {
				n.Stop()
				n.Move()
				startWithSeeds(n, old)
				c.Leader()
			}
			for _, n := range c.Nodes { // now no seed answers, and they have only what they remember
				n.Kill()
			}
			for _, n := range c.Nodes {
				startWithSeeds(n, old)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3})
			generation, asleep := status(t, c.Nodes[0]).Generation, offlineSession(t, c.Nodes[0], "asleep", "owed")
			for _, n := range c.Nodes {
				mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "early"}).Publish(mqtttest.Message("owed", n.Name))
			}

			move(t, c, seedsOf(c.Nodes...))
			c.AwaitSettled()
			expectDelivery(t, c)
			resume(t, c.Nodes[2], asleep).ExpectPayloads("n1", "n2", "n3")
			for _, observer := range c.Nodes {
				awaitStatus(t, observer, "the same cluster at the new addresses", func(s api.Status) bool {
					return s.Generation == generation &&
						slices.EqualFunc(s.Members, c.Nodes, func(m api.Member, n *testcluster.Node) bool { return m.Address == n.Cluster })
				})
			}
			c.AwaitEqualDigests()
		})
	}
}
