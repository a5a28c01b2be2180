//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// These workloads measure memory, and package bench does not define them.
const (
	idle          bench.Workload = "idle"
	idleTLS       bench.Workload = "idle-tls"
	idleWebSocket bench.Workload = "idle-ws"
)

const (
	// A new broker is left alone for startSettleTime, and is then watched for idleFor. After the connects it is left
	// alone for settleTime.
	startSettleTime = time.Second
	idleFor         = 2 * time.Second
	settleTime      = 3 * time.Second
	// The idle connections number maxIdleConnections, or idlePercent of the limit on open files if that is less. A
	// node of BraidMQ keeps the rest of its files for other uses. Over TLS or WebSocket, half as many are enough.
	maxIdleConnections = 20_000
	idlePercent        = 70
	// backlogMessages is below the 65,535 that FlashMQ can keep for a session.
	backlogMessages = 60_000
	// killAfter is how long the pause workload runs before the leader is killed.
	killAfter = time.Second
	// failoverTimeout is longer than any of the brokers takes to replace its leader.
	failoverTimeout = 20 * time.Second
)

func workloads() []bench.Workload {
	return append(bench.ShortWorkloads(), bench.Pause, idle, idleTLS, idleWebSocket)
}

func isIdle(w bench.Workload) bool { return w == idle || w == idleTLS || w == idleWebSocket }

// isWanted reports whether the trial is run at all.
func (t trial) isWanted() bool {
	switch {
	case isIdle(t.Workload) && t.Round > 1: // Memory does not drift as speed does, and takes long to measure.
		return false
	case t.Workload == idleTLS || t.Workload == idleWebSocket:
		return t.Broker == braidmq1 || t.Broker == earlier1
	}
	return t.Workload != bench.Pause || t.Broker.nodes() > 1 // One node has no other to fail over to.
}

// trial is one workload on one broker, with processes and data of its own.
type trial struct {
	Round    int            `json:"round"`
	Broker   brokerName     `json:"broker"`
	Workload bench.Workload `json:"workload"`
	// If Error is set, the other results are not valid.
	Error  string       `json:"error,omitempty"`
	Result bench.Result `json:"result"`
	// BrokerCPUSeconds is the CPU time of all the broker's processes during the timed part.
	BrokerCPUSeconds float64     `json:"broker_cpu_seconds,omitempty"`
	Idle             idleFigures `json:"idle,omitzero"`
}

type idleFigures struct {
	NodeMiB       float64 `json:"node_mib"`
	CorePercent   float64 `json:"core_percent"`
	ConnectionKiB float64 `json:"connection_kib"`
}

func (t *trial) run(ctx context.Context, b broker, parent string, duration time.Duration) error {
	dir, err := os.MkdirTemp(parent, "trial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	syscall.Sync() // otherwise this broker's fsyncs would wait for the previous broker's dirty pages
	c := &cluster{broker: b}
	defer c.stop()
	if err := c.start(ctx, dir, t.Workload); err != nil {
		return err
	}
	switch t.Workload {
	case idle, idleTLS, idleWebSocket:
		return t.idle(ctx, c)
	case bench.Pause:
		return t.pause(ctx, c, duration)
	default:
		return t.load(ctx, c, duration)
	}
}

func (t *trial) load(ctx context.Context, c *cluster, duration time.Duration) (err error) {
	spec := t.Workload.Spec()
	spec.Cleanup = 0
	switch t.Workload {
	case bench.Backlog:
		spec.Count = backlogMessages
	case bench.Latency: // It has few messages, and its p99 needs enough of them.
		spec.Duration = 2 * duration
	default:
		spec.Duration = duration
	}
	var before, after testcluster.Usage
	var beforeErr, afterErr error
	t.Result, err = bench.Run(ctx, c.target(), spec, bench.Observer{
		Began: func() { before, beforeErr = c.usage() },
		Ended: func() { after, afterErr = c.usage() },
	})
	t.BrokerCPUSeconds = (after.CPU - before.CPU).Seconds()
	return cmp.Or(beforeErr, afterErr, err)
}

// pause kills the leader under load. It may outlast duration, since publishers wait for their last acknowledgements.
func (t *trial) pause(ctx context.Context, c *cluster, duration time.Duration) (err error) {
	spec := bench.Pause.Spec()
	spec.Cleanup, spec.Duration, spec.SilenceTimeout = 0, killAfter+duration, failoverTimeout
	var killer sync.WaitGroup
	var killErr error
	t.Result, err = bench.Run(ctx, c.target(), spec, bench.Observer{Began: func() {
		killer.Go(func() {
			if wake.Sleep(ctx, killAfter) {
				killErr = c.killLeader(ctx)
			}
		})
	}})
	killer.Wait()
	return cmp.Or(killErr, err)
}

// idle measures an idle broker, and then the memory that idle connections add. It uses clean sessions at QoS 0, because
// NATS takes minutes to create thousands of persistent ones.
func (t *trial) idle(ctx context.Context, c *cluster) (err error) {
	wake.Sleep(ctx, startSettleTime)
	began := time.Now()
	first, firstErr := c.usage()
	if t.Workload == idle {
		wake.Sleep(ctx, idleFor)
	}
	empty, emptyErr := c.usage()
	watched := time.Since(began)

	target, clients := c.target(), min(maxIdleConnections, fsutil.MaxOpenFiles()/100*idlePercent)
	switch t.Workload {
	case idleTLS:
		target, clients = bench.Target{Nodes: []string{c.nodes[0].extra}, TLS: c.clientTLS}, clients/2
	case idleWebSocket:
		target, clients = bench.Target{Nodes: []string{"ws://" + c.nodes[0].extra + "/mqtt"}}, clients/2
	default:
	}
	spec := bench.Connect.Spec().WithClients(clients)
	spec.Clean, spec.QoS, spec.Duration = true, 0, time.Minute
	var full testcluster.Usage
	var fullErr error
	t.Result, err = bench.Run(ctx, target, spec, bench.Observer{Ended: func() {
		wake.Sleep(ctx, settleTime)
		full, fullErr = c.usage()
		c.stop() // This saves the time that the broker would spend on the disconnects.
	}})
	if err = cmp.Or(firstErr, emptyErr, fullErr, err); err != nil {
		return err
	}
	if int(t.Result.Connected) < spec.Clients {
		return errors.New(cmp.Or(t.Result.Failure, "the clients took too long to connect"))
	}
	t.Idle = idleFigures{
		NodeMiB:       float64(empty.Resident) / float64(len(c.nodes)) / limits.MiB,
		ConnectionKiB: float64(full.Resident-empty.Resident) / float64(spec.Clients) / limits.KiB,
	}
	if t.Workload == idle {
		t.Idle.CorePercent = 100 * (empty.CPU - first.CPU).Seconds() / watched.Seconds()
	}
	return nil
}

func (t trial) summary() (text string) {
	if t.Error != "" {
		return "failed: " + t.Error
	}
	for _, f := range allFigures() {
		if f.workload == t.Workload {
			text += fmt.Sprintf("; %s %s", formatNumber(f.read(t)), f.unit)
		}
	}
	return text[len("; "):]
}
