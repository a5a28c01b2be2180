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
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// idle is the only workload that package bench does not define.
const idle bench.Workload = "idle"

const (
	// settleTime is how long a broker is left alone before it counts as idle. It is then measured for idleFor.
	settleTime = time.Second
	idleFor    = 2 * time.Second
	// killAfter is how long the pause workload runs before the leader is killed.
	killAfter = time.Second
	// failoverTimeout is longer than the 30 s after which NATS redelivers.
	failoverTimeout = 40 * time.Second
)

func workloads() []bench.Workload { return append(bench.ShortWorkloads(), bench.Pause, idle) }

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
	case idle:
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
	if t.Workload != bench.Backlog { // Backlog ends after a number of messages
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
// NATS takes minutes to create 5,000 persistent ones.
func (t *trial) idle(ctx context.Context, c *cluster) (err error) {
	wake.Sleep(ctx, settleTime)
	began := time.Now()
	first, firstErr := c.usage()
	wake.Sleep(ctx, idleFor)
	empty, emptyErr := c.usage()
	watched := time.Since(began)

	spec := bench.Connect.Spec()
	spec.Clean, spec.QoS, spec.Duration = true, 0, time.Minute
	var full testcluster.Usage
	var fullErr error
	t.Result, err = bench.Run(ctx, c.target(), spec, bench.Observer{Ended: func() {
		wake.Sleep(ctx, settleTime)
		full, fullErr = c.usage()
	}})
	if err = cmp.Or(firstErr, emptyErr, fullErr, err); err != nil {
		return err
	}
	if int(t.Result.Connected) < spec.Clients {
		return errors.New(cmp.Or(t.Result.Failure, "the clients took too long to connect"))
	}
	t.Idle = idleFigures{
		NodeMiB:       float64(empty.Resident) / float64(len(c.nodes)) / limits.MiB,
		CorePercent:   100 * (empty.CPU - first.CPU).Seconds() / watched.Seconds(),
		ConnectionKiB: float64(full.Resident-empty.Resident) / float64(spec.Clients) / limits.KiB,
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
