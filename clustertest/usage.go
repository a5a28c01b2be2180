package clustertest

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// Memory is the resident size of the node's process, in bytes. It needs Linux.
func (n *Node) Memory() int64 {
	n.cluster.t.Helper()
	resident, _ := n.resident()
	return resident
}

// PrivateMemory is Memory without the pages of files, such as the program and raft.db,
// which the kernel can take back.
func (n *Node) PrivateMemory() int64 {
	n.cluster.t.Helper()
	resident, ofFiles := n.resident()
	return resident - ofFiles
}

func (n *Node) resident() (all, ofFiles int64) {
	n.cluster.t.Helper()
	var size int64
	_, err := fmt.Sscan(n.proc("statm"), &size, &all, &ofFiles)
	n.must(err)
	page := int64(os.Getpagesize())
	return all * page, ofFiles * page
}

// CPU is the time that the running nodes' processes have used together. It needs Linux.
func (c *Cluster) CPU() (used time.Duration) {
	c.t.Helper()
	for _, n := range c.Running() {
		stat := n.proc("stat")
		afterName := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		var user, system int64
		_, err := fmt.Sscan(afterName[11]+" "+afterName[12], &user, &system)
		n.must(err)
		used += time.Duration(user+system) * clockTick
	}
	return used
}

func (n *Node) proc(file string) string {
	n.cluster.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", n.process.cmd.Process.Pid, file))
	n.must(err)
	return string(text)
}
