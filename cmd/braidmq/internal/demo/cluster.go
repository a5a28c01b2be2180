package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

type node struct {
	NodeAddresses
	// path is the node's data directory. Its log file is path plus ".log".
	path         string
	running, cut atomic.Bool
	process      *os.Process
	stdin        io.Writer
	exited       chan struct{}
}

// startCluster starts the nodes and waits until they are all ready. It returns nil if ctx ends first.
func (d *demo) startCluster(ctx context.Context) error {
	for _, n := range d.nodes {
		if err := d.start(n); err != nil {
			return err
		}
	}
	startCtx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, n := range d.nodes {
		for !isServing(startCtx, n.NodeAddresses) {
			timedOut := !wake.Sleep(startCtx, 50*time.Millisecond)
			if ctx.Err() != nil {
				return nil
			}
			if timedOut || !n.running.Load() {
				return fmt.Errorf("node %s did not become ready, and last said: %s", n.Node, n.lastLogLine())
			}
		}
	}
	return nil
}

func (d *demo) start(n *node) error {
	var seeds []string
	for _, peer := range d.nodes {
		seeds = append(seeds, peer.Cluster)
	}
	cmd := exec.Command(d.command[0], slices.Concat(d.command[1:], []string{
		"--node-id", n.Node, "--data", n.path, "--mqtt", n.MQTT, "--http", n.HTTP, "--cluster", n.Cluster,
		"--join", strings.Join(seeds, ","), "--expect", strconv.Itoa(len(seeds)), "--ack", "local", "--retention-size", "256MiB",
	})...)
	// The user's BRAIDMQ_ variables are meant for their own node, not for these.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "BRAIDMQ_") })
	log, err := os.OpenFile(n.path+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	if n.stdin, err = cmd.StdinPipe(); err == nil {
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
		_ = cmd.Wait() // The node's log has the cause.
		if n.running.Swap(false) {
			d.events.addf("%s has ended by itself: %s", n.Node, n.lastLogLine())
		}
	}()
	d.sendFaults()
	return nil
}

func isServing(ctx context.Context, n NodeAddresses) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	status, err := api.Get[api.Status](ctx, "http://"+n.HTTP+"/v1/status")
	return err == nil && status.Ready && !status.Island
}

// actions are what the dashboard can do to a node. An action does nothing if the node is already in that state.
var actions = map[string]func(*demo, *node) error{
	"kill": func(d *demo, n *node) error {
		if n.running.Load() {
			n.kill()
			d.events.addf("%s was killed, with no chance to say goodbye.", n.Node)
		}
		return nil
	},
	"start": func(d *demo, n *node) error {
		if n.running.Load() {
			return nil
		}
		d.events.addf("%s starts again, from its disk.", n.Node)
		return d.start(n)
	},
	"cut": func(d *demo, n *node) error {
		if !n.cut.Swap(true) {
			d.events.addf("%s is cut off from the other nodes. Its devices can still reach it.", n.Node)
			d.sendFaults()
		}
		return nil
	},
	"heal": func(d *demo, n *node) error {
		if n.cut.Swap(false) {
			d.events.addf("%s has its link back. What it took meanwhile now reaches the others, late.", n.Node)
			d.sendFaults()
		}
		return nil
	},
}

func (d *demo) runAction(action func(*demo, *node) error, n *node) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	return action(d, n)
}

// sendFaults tells each running node which peers it cannot reach. A link is down if either end is cut off.
func (d *demo) sendFaults() {
	for _, n := range d.nodes {
		var f faults.Faults
		for _, peer := range d.nodes {
			if peer != n && (n.cut.Load() || peer.cut.Load()) {
				f.Unreachable = append(f.Unreachable, peer.Cluster)
			}
		}
		if n.running.Load() {
			_ = json.NewEncoder(n.stdin).Encode(f) // This fails only if the node has just exited, which is reported anyway.
		}
	}
}

func (d *demo) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, n := range d.nodes {
		n.kill()
	}
}

func (n *node) kill() {
	n.running.Store(false)
	if n.process != nil {
		_ = n.process.Kill() // This fails only if the process has already exited.
		<-n.exited
	}
}

func (n *node) lastLogLine() string {
	log, _ := os.ReadFile(n.path + ".log") // A missing log gives an empty line.
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return lines[len(lines)-1]
}
