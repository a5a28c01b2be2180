package testcluster

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is the CPU time that a process has used so far, and the memory that it uses now.
type Usage struct {
	CPU time.Duration
	// Resident is in bytes. Private leaves out file-backed pages, such as the program's, which the kernel can reclaim.
	Resident, Private int64
}

// UsageOf measures a running process, on Linux only. It reads the process's CPU clock, because the ticks in /proc are
// too coarse for an idle broker.
func UsageOf(pid int) (Usage, error) {
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	var cpu unix.Timespec
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err = errors.Join(err, unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpu)); err != nil {
		return Usage{}, err
	}
	var size, resident, ofFiles int64
	if _, err := fmt.Sscan(string(statm), &size, &resident, &ofFiles); err != nil {
		return Usage{}, err
	}
	if resident == 0 {
		return Usage{}, errors.New("it has ended")
	}
	page := int64(os.Getpagesize())
	return Usage{time.Duration(cpu.Nano()), resident * page, (resident - ofFiles) * page}, nil
}

// Memory is the resident size of the node's process, in bytes. It needs Linux.
func (n *Node) Memory() int64 {
	n.t.Helper()
	return n.usage().Resident
}

// PrivateMemory is like Memory, but leaves out file-backed pages.
func (n *Node) PrivateMemory() int64 {
	n.t.Helper()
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

func (n *Node) usage() Usage {
	n.t.Helper()
	u, err := UsageOf(n.process.cmd.Process.Pid)
	n.must(err)
	return u
}
