//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	startTimeout = 30 * time.Second
	probeEvery   = 20 * time.Millisecond
)

type node struct {
	name, dir string
	// extra is the address for TLS or WebSocket, or for the NATS protocol, without which NATS does not start.
	mqtt, http, cluster, extra string
	// process is nil unless the node is running.
	process *exec.Cmd
}

// cluster is one broker's processes. Once it is ready, the leader is last in nodes, so that no figure depends on which
// node won the election.
type cluster struct {
	broker
	nodes []*node
	// clientTLS is nil unless the workload uses TLS.
	clientTLS *tls.Config
}

// start starts the nodes, and waits until they pass messages. The caller must call stop even after an error.
func (c *cluster) start(ctx context.Context, dir string, w bench.Workload) error {
	err := c.allocatePorts(ctx, dir)
	if err == nil && w == idleTLS {
		c.clientTLS, err = writeCertificate(c.nodes[0].certificateFile())
	}
	if err != nil {
		return err
	}
	for _, n := range c.nodes {
		args, err := c.arguments(n, c.nodes, w)
		if err != nil {
			return err
		}
		if err := n.start(c.program, args); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := c.probe(ctx)
		if err == nil {
			return nil
		}
		if !wake.Sleep(ctx, probeEvery) {
			return fmt.Errorf("not ready within %s: %w; the log ends: %s", startTimeout, err, c.nodes[0].lastLogLine())
		}
	}
}

// allocatePorts creates the nodes with free ports. It holds each port until it has them all, so none is picked twice.
func (c *cluster) allocatePorts(ctx context.Context, dir string) error {
	for i := range c.Name.nodes() {
		n := &node{name: fmt.Sprint("n", i+1)}
		n.dir = filepath.Join(dir, n.name)
		for _, address := range []*string{&n.mqtt, &n.http, &n.cluster, &n.extra} {
			l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			defer l.Close()
			*address = l.Addr().String()
		}
		c.nodes = append(c.nodes, n)
	}
	return nil
}

// probe passes a message from each node to the next, and moves the leader to the end of nodes. The messages also make
// NATS create its streams, which it does only for its first client.
func (c *cluster) probe(ctx context.Context) error {
	for _, n := range c.nodes {
		if err := c.checkAcceptsClients(ctx, n); err != nil {
			return err
		}
	}
	spec := bench.Pairs.Spec()
	spec.Clients, spec.Count, spec.Concurrency, spec.Clean = len(c.nodes), len(c.nodes), 1, true
	spec.SilenceTimeout = time.Second
	result, err := bench.Run(ctx, c.target(), spec, bench.Observer{})
	if err != nil {
		return err
	}
	if result.Lost > 0 {
		return errNotFormed
	}
	leader, err := c.leaderIndex(ctx)
	if err != nil {
		return err
	}
	last := len(c.nodes) - 1
	c.nodes[leader], c.nodes[last] = c.nodes[last], c.nodes[leader]
	return nil
}

func (c *cluster) target() (t bench.Target) {
	for _, n := range c.nodes {
		t.Nodes = append(t.Nodes, n.mqtt)
	}
	return t
}

// killLeader looks the leader up again, in case there has been an election.
func (c *cluster) killLeader(ctx context.Context) error {
	leader, err := c.leaderIndex(ctx)
	if err == nil {
		c.nodes[leader].kill()
	}
	return err
}

func (c *cluster) leaderIndex(ctx context.Context) (int, error) {
	name, err := c.leader(ctx, c.nodes[0])
	i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })
	if err == nil && i < 0 {
		err = errNotFormed
	}
	return i, err
}

func (c *cluster) stop() {
	for _, n := range c.nodes {
		n.kill()
	}
}

// usage sums the CPU time and the resident memory of the nodes.
func (c *cluster) usage() (total testcluster.Usage, _ error) {
	for _, n := range c.nodes {
		u, err := testcluster.UsageOf(n.process.Process.Pid)
		if err != nil {
			return testcluster.Usage{}, fmt.Errorf("node %s: %w; its log ends: %s", n.name, err, n.lastLogLine())
		}
		total.CPU, total.Resident = total.CPU+u.CPU, total.Resident+u.Resident
	}
	return total, nil
}

func (n *node) certificateFile() string { return n.dir + ".pem" }

func (n *node) start(program string, args []string) error {
	log, err := os.Create(n.dir + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BRAIDMQ_") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // even if this process is killed
	if err := cmd.Start(); err != nil {
		return err
	}
	n.process = cmd
	return nil
}

func (n *node) kill() {
	if n.process != nil {
		_, _ = n.process.Process.Kill(), n.process.Wait() // it may have ended by itself
		n.process = nil
	}
}

func (n *node) lastLogLine() string {
	log, _ := os.ReadFile(n.dir + ".log") // the log only adds detail to another error
	text := strings.TrimSpace(string(log))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
