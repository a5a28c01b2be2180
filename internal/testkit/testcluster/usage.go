package testcluster

import (
	"time"

	"github.com/braidmq/braidmq/internal/testkit/usage"
)

// Memory is the resident size of the node's process, in bytes. It needs Linux.
func (n *Node) Memory() int64 {
	n.cluster.t.Helper()
	return n.usage().Resident
}

// PrivateMemory is Memory without the pages of files.
func (n *Node) PrivateMemory() int64 {
	n.cluster.t.Helper()
	return n.usage().Private
}

// CPU is the time that the running nodes' processes have used together. It needs Linux.
func (c *Cluster) CPU() (used time.Duration) {
	c.t.Helper()
	for _, n := range c.Running() {
		used += n.usage().CPU
	}
	return used
}

func (n *Node) usage() usage.Usage {
	n.cluster.t.Helper()
	u, err := usage.Of(n.process.cmd.Process.Pid)
	n.must(err)
	return u
}
