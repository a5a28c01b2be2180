// Package demo runs three nodes and some sample devices on loopback, behind a dashboard
// from which a node can be killed or cut off. The nodes are real processes with real disks.
package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	nodeCount = 3
	// Ports is how many a demo takes: the dashboard's, and three for each node.
	Ports = 1 + 3*nodeCount
	// startTimeout is for a machine that is busy with much else.
	startTimeout = time.Minute
)

// Config sets up a demo.
type Config struct {
	// NodeCommand starts a node that takes its faults from standard input.
	NodeCommand []string
	// Port is the first of Ports.
	Port uint16
	// Started is called once the cluster is ready.
	Started func(Addresses) error
}

// Addresses are where a demo can be reached.
type Addresses struct {
	Dashboard string          `json:"dashboard"`
	Data      string          `json:"data"`
	Nodes     []NodeAddresses `json:"nodes"`
}

// NodeAddresses are where one node can be reached.
type NodeAddresses struct {
	Node    string `json:"node"`
	MQTT    string `json:"mqtt"`
	HTTP    string `json:"http"`
	Cluster string `json:"cluster"`
}

// Run returns when ctx ends, and leaves no process or file behind.
func Run(ctx context.Context, config Config) (err error) {
	addr := func(offset int) string { return fmt.Sprint("127.0.0.1:", int(config.Port)+offset) }
	// All are tried first, so that nothing is ever sent to a port that another program has.
	for offset := range Ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr(offset))
		if err != nil {
			return fmt.Errorf("%w: the demo takes %d ports in a row, so choose another first one with --port", err, Ports)
		}
		_ = listener.Close() // nothing was written
	}
	dir, err := os.MkdirTemp("", "braidmq-demo-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a directory that can be written", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	d := &demo{command: config.NodeCommand, devices: fleet()}
	addresses := Addresses{Dashboard: "http://" + addr(0) + "/", Data: dir}
	for i := 1; i <= nodeCount; i++ {
		a := NodeAddresses{"n" + strconv.Itoa(i), addr(i), addr(nodeCount + i), addr(2*nodeCount + i)}
		addresses.Nodes = append(addresses.Nodes, a)
		d.nodes = append(d.nodes, &node{NodeAddresses: a, path: filepath.Join(dir, a.Node)})
	}
	defer d.close()
	if err := d.startCluster(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr(0))
	if err != nil {
		return err
	}
	defer listener.Close()

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for _, device := range d.devices {
		running.Go(func() { device.run(ctx, addresses.Nodes, &d.events) })
	}
	server := &http.Server{Handler: d.handler(), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports what matters
	if err := config.Started(addresses); err != nil {
		return err
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// demo is the state of a running demo.
type demo struct {
	command []string
	nodes   []*node
	devices []*device
	events  eventLog
	// mu allows one action at a time, and guards closed and the nodes' processes.
	mu     sync.Mutex
	closed bool
}

// maxEvents is about what fits beside the nodes.
const maxEvents = 40

// eventLog is the last things that happened, newest first.
type eventLog struct {
	mu     sync.Mutex
	events []event
}

type event struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

func (l *eventLog) addf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = slices.Insert(l.events[:min(len(l.events), maxEvents-1)], 0, event{time.Now(), fmt.Sprintf(format, args...)})
}

func (l *eventLog) list() []event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]event{}, l.events...)
}
