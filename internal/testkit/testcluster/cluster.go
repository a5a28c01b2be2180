// Package testcluster runs real BraidMQ clusters for tests. Each node is a braidmq process on loopback, which a test
// can kill, freeze, restart, wipe, move, cut off and give a wrong clock. The nodes share a cluster key, as nodes on
// several machines must. The package needs the Go toolchain and no privileges. Call Main from TestMain, and then Start.
//
// Every wait is for a condition, and fails the test after a timeout. When a test fails, its nodes' logs are printed.
package testcluster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// Key is the cluster key that every node starts with.
const Key = "the key of every test cluster"

// Options configures a cluster.
type Options struct {
	// Nodes is the number of nodes that found the cluster. They are named n1, n2…
	Nodes int
	// Binary is the program that nodes start with. It defaults to a build of this source tree.
	Binary string
	// Flags are given to every node.
	Flags []string
	// Faults enables Partition, Skew and Delay. The nodes then run "braidmq demo node" in place of serve.
	Faults bool
	// Delay is how long bytes take from one node to another. It needs Faults.
	Delay time.Duration
	// QuietLogs keeps a failed test from printing the nodes' logs.
	QuietLogs bool
}

// Cluster is the nodes of one test. Use it on the test's goroutine.
type Cluster struct {
	Nodes []*Node

	t       testing.TB
	options Options
}

// Start returns a cluster whose nodes are all ready.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t, options)
	for _, n := range c.Nodes {
		n.Start()
	}
	c.AwaitSettled()
	return c
}

// New returns a cluster whose nodes have not been started.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.Delay != 0 && !options.Faults {
		t.Fatal("Options.Delay needs Options.Faults")
	}
	if options.Binary == "" {
		options.Binary = Binary(t)
	}
	c := &Cluster{t: t, options: options}
	for i := range options.Nodes {
		c.Add("n" + strconv.Itoa(i+1))
	}
	return c
}

// Add makes a node that joins the cluster once it is started.
func (c *Cluster) Add(name string) *Node {
	c.t.Helper()
	n := &Node{Name: name, Binary: c.options.Binary, t: c.t, cluster: c, dir: c.t.TempDir(), faults: faults.Faults{Delay: c.options.Delay}}
	n.Move()
	n.SetKeys(Key)
	c.t.Cleanup(n.cleanUp)
	c.Nodes = append(c.Nodes, n)
	return n
}

func (c *Cluster) flags() []string {
	var seeds []string
	for _, n := range c.Nodes[:c.options.Nodes] {
		seeds = append(seeds, n.Cluster)
	}
	return append([]string{"--join", strings.Join(seeds, ","), "--expect", strconv.Itoa(c.options.Nodes)}, c.options.Flags...)
}

// Running returns the nodes whose process is running, except those given.
func (c *Cluster) Running(except ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.running() || slices.Contains(except, n) })
}

// Leader waits until the running nodes, except those given, are ready and agree on one of them as the leader.
func (c *Cluster) Leader(except ...*Node) *Node {
	c.t.Helper()
	var leader *Node
	eventually.Check(c.t, func() error {
		nodes := c.Running(except...)
		var names []string
		for _, n := range nodes {
			status, err := n.status()
			if err != nil || !status.Ready || status.Island {
				return fmt.Errorf("%s is not ready: %s (%w)", n.Name, status.Problem, err)
			}
			names = append(names, status.Leader)
		}
		i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == names[0] })
		if i < 0 || len(slices.Compact(slices.Clone(names))) > 1 {
			return fmt.Errorf("the nodes name these leaders: %q", names)
		}
		leader = nodes[i]
		return nil
	})
	return leader
}

// Crash kills every node, and then starts them all and waits until they have settled.
func (c *Cluster) Crash() {
	c.t.Helper()
	for _, n := range c.Running() {
		n.Kill()
	}
	for _, n := range c.Nodes {
		n.Start()
	}
	c.AwaitSettled()
}

// AwaitSettled waits until every running node is ready and reports the same membership: exactly the running nodes, all
// alive, with the right number of voters.
func (c *Cluster) AwaitSettled() {
	c.t.Helper()
	eventually.Check(c.t, func() error {
		nodes := c.Running()
		voters := min(len(nodes), limits.Voters)
		voters -= 1 - voters%2
		for _, n := range nodes {
			status, err := n.status()
			if err != nil {
				return err
			}
			voting := slices.DeleteFunc(slices.Clone(status.Members), func(m api.Member) bool { return !m.Voter })
			dead := slices.ContainsFunc(status.Members, func(m api.Member) bool { return !m.Alive })
			if !status.Ready || status.Island || dead || len(status.Members) != len(nodes) || len(voting) != voters {
				return fmt.Errorf("%s has not settled: %+v", n.Name, status)
			}
		}
		return nil
	})
}

// AwaitEqualDigests waits until the running nodes are at the same commit, and fails at once if they differ there.
func (c *Cluster) AwaitEqualDigests() {
	c.t.Helper()
	eventually.Check(c.t, func() (behind error) {
		var first api.Digest
		for i, n := range c.Running() {
			digest, err := api.Get[api.Digest](c.t.Context(), n.URL("/v1/digest"))
			switch {
			case err != nil:
				return err
			case i == 0:
				first = digest
			case digest.Index != first.Index:
				behind = fmt.Errorf("%s is at %+v and the first node at %+v", n.Name, digest, first)
			case digest != first:
				c.t.Fatalf("replicas differ: %s has %+v and the first node %+v", n.Name, digest, first)
			}
		}
		return behind
	})
}

// Partition cuts the given nodes off from all others, and replaces any earlier partition. Peer traffic is held back
// silently, as on a dead link; clients are not affected. The partition lasts across restarts.
func (c *Cluster) Partition(side ...*Node) {
	c.t.Helper()
	c.Cut(func(from, to *Node) bool { return slices.Contains(side, from) != slices.Contains(side, to) })
}

// Cut is like Partition, for any set of directions. It holds back the bytes from one node to another if held returns
// true, whichever of the two made the connection.
func (c *Cluster) Cut(held func(from, to *Node) bool) {
	c.t.Helper()
	for _, n := range c.Nodes {
		n.faults.HeldTo, n.faults.HeldFrom = nil, nil
		for _, peer := range c.Nodes {
			if peer != n && held(n, peer) {
				n.faults.HeldTo = append(n.faults.HeldTo, peer.Cluster)
			}
			if peer != n && held(peer, n) {
				n.faults.HeldFrom = append(n.faults.HeldFrom, peer.Cluster)
			}
		}
		n.injectFaults()
	}
}

// Heal ends the partition.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.Partition()
}
