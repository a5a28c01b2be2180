package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// cluster is the nodes' processes.
type cluster struct {
	command []string
	nodes   []*node
	story   *story
	// mu allows one action at a time, and guards the nodes' processes.
	mu     sync.Mutex
	closed bool
}

type node struct {
	NodeAddresses
	// path is its data directory and, with .log, its log.
	path         string
	running, cut atomic.Bool
	process      *os.Process
	orders       io.Writer
	exited       chan struct{}
}

func newCluster(command []string, addresses Addresses, s *story) *cluster {
	c := &cluster{command: command, story: s}
	for _, a := range addresses.Nodes {
		c.nodes = append(c.nodes, &node{NodeAddresses: a, path: filepath.Join(addresses.Data, a.Node)})
	}
	return c
}

// actions are what the dashboard can do to a node. Each does nothing if it is done already.
var actions = map[string]func(*cluster, *node) error{
	"kill": func(c *cluster, n *node) error {
		if n.running.Load() {
			n.kill()
			c.story.tellf("%s was killed, with no chance to say goodbye.", n.Node)
		}
		return nil
	},
	"start": func(c *cluster, n *node) error {
		if n.running.Load() {
			return nil
		}
		c.story.tellf("%s starts again, from its disk.", n.Node)
		return c.start(n)
	},
	"cut": func(c *cluster, n *node) error {
		if !n.cut.Swap(true) {
			c.story.tellf("%s is cut off from the other nodes. Its devices can still reach it.", n.Node)
			c.orderFaults()
		}
		return nil
	},
	"heal": func(c *cluster, n *node) error {
		if n.cut.Swap(false) {
			c.story.tellf("%s has its link back. What it took meanwhile now reaches the others, late.", n.Node)
			c.orderFaults()
		}
		return nil
	},
}

func (c *cluster) act(action func(*cluster, *node) error, n *node) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	return action(c, n)
}

func (c *cluster) start(n *node) error {
	var seeds []string
	for _, peer := range c.nodes {
		seeds = append(seeds, peer.Cluster)
	}
	cmd := exec.CommandContext(context.Background(), c.command[0], slices.Concat(c.command[1:], []string{
		"--node-id", n.Node, "--data", n.path, "--mqtt", n.MQTT, "--http", n.HTTP, "--cluster", n.Cluster,
		"--join", strings.Join(seeds, ","), "--expect", strconv.Itoa(len(seeds)), "--ack", "local", "--retention-size", "256MiB",
	})...)
	// The settings of the user's own node are not the demo's.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "BRAIDMQ_") })
	log, err := os.OpenFile(n.path+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	if n.orders, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("node %s cannot be started: %w", n.Node, err)
	}
	exited := make(chan struct{})
	n.process, n.exited = cmd.Process, exited
	n.running.Store(true)
	go func() {
		defer close(exited)
		if _ = cmd.Wait(); n.running.Swap(false) { // its log has the cause
			c.story.tellf("%s has ended by itself: %s", n.Node, n.lastWords())
		}
	}()
	c.orderFaults()
	return nil
}

// orderFaults cuts each link that has a cut-off node at either end.
func (c *cluster) orderFaults() {
	for _, n := range c.nodes {
		var f faults.Faults
		for _, peer := range c.nodes {
			if peer != n && (n.cut.Load() || peer.cut.Load()) {
				f.Unreachable = append(f.Unreachable, peer.Cluster)
			}
		}
		if n.running.Load() {
			_ = json.NewEncoder(n.orders).Encode(f) // fails only if it has just ended, which is told of
		}
	}
}

func (c *cluster) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, n := range c.nodes {
		n.kill()
	}
}

func (n *node) kill() {
	if n.running.Store(false); n.process != nil {
		_ = n.process.Kill() // fails only if it has ended
		<-n.exited
	}
}

func (n *node) lastWords() string {
	log, _ := os.ReadFile(n.path + ".log") // without one, there is nothing to say
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return lines[len(lines)-1]
}

// isServing reports whether a node is ready, and with its cluster.
func isServing(ctx context.Context, n NodeAddresses) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	status, err := api.Get[api.Status](ctx, "http://"+n.HTTP+"/v1/status")
	return err == nil && status.Ready && !status.Island
}
