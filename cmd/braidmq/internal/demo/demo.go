// Package demo runs three nodes and some sample devices on loopback, with a dashboard from which a node can be killed
// or cut off. The nodes are real processes with real disks.
//
// Start at Run. cluster.go controls the nodes' processes, device.go and fleet.go are the devices, and web.go serves the dashboard.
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
	// Ports is how many consecutive ports a demo uses: one for the dashboard, and three for each node.
	Ports = 1 + 3*nodeCount
	// startTimeout is generous, to allow for a busy machine.
	startTimeout = time.Minute
)

// Config sets up a demo.
type Config struct {
	// NodeCommand is the command line of a node that reads the faults to inject from its standard input.
	NodeCommand []string
	// Port is the first of the demo's ports.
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

// Run runs the demo until ctx ends. It leaves no process or file behind.
func Run(ctx context.Context, config Config) (err error) {
	addr := func(offset int) string { return fmt.Sprint("127.0.0.1:", int(config.Port)+offset) }
	// Check that all the ports are free, so that the demo never sends anything to another program.
	for offset := range Ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr(offset))
		if err != nil {
			return fmt.Errorf("%w: the demo takes %d ports in a row, so choose another first one with --port", err, Ports)
		}
		_ = listener.Close()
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
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve returns any error that matters.
	if err := config.Started(addresses); err != nil {
		return err
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type demo struct {
	command []string
	nodes   []*node
	devices []*device
	events  eventLog
	// mu allows one action at a time, and guards closed and the nodes' processes.
	mu     sync.Mutex
	closed bool
}

// maxEvents is about as many as fit in the panel.
const maxEvents = 40

// eventLog holds the latest events for the panel, newest first.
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
