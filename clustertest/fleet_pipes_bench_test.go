package clustertest_test

import (
	"context"
	"flag"
	"log/slog"
	"net"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/mqttbridge"
	"github.com/braidmq/braidmq/node"
	"github.com/braidmq/braidmq/replication"
	"github.com/braidmq/braidmq/store"
)

var pipedDevices = flag.Int("fleet.pipes", 250_000, "the devices of BenchmarkInProcessPipes")

// BenchmarkInProcessPipes runs the fleet workload on one node in this process, over pipes in place of sockets, so that
// no limit on open files applies. It shows whether the store, the sessions and the routing of messages keep up with so
// many devices. It does not show what a socket costs. A pipe makes no system call, and cannot be polled, so it holds a
// goroutine. The memory and the CPU time include the pipes and the generator, and the collector is Go's default.
func BenchmarkInProcessPipes(b *testing.B) {
	pipes := &pipeListener{waiting: make(chan net.Conn), closed: make(chan struct{})}
	serveInProcess(b, pipes)
	spec := bench.Fleet.Spec().WithClients(*pipedDevices)
	spec.Rate, spec.Duration, spec.Concurrency, spec.Cleanup = min(fleetRate, spec.Clients), *fleetDuration, 1000, 0

	var empty, idle runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&empty)
	began, connecting := time.Now(), time.Duration(0)
	result, err := bench.Run(b.Context(), bench.Target{Nodes: []string{"pipe"}, Dial: pipes.dial}, spec, bench.Observer{Began: func() {
		connecting = time.Since(began)
		runtime.GC()
		runtime.ReadMemStats(&idle)
	}})
	check(b, err)

	each := func(after, before uint64) float64 {
		return (float64(after) - float64(before)) / float64(spec.Clients) / limits.KiB
	}
	reportFleet(b, result)
	b.ReportMetric(float64(spec.Clients), "pipes")
	b.ReportMetric(connecting.Seconds(), "connect-s")
	b.ReportMetric(each(idle.HeapAlloc, empty.HeapAlloc), "heap-KiB/pipe")
	b.ReportMetric(each(idle.StackInuse, empty.StackInuse), "stack-KiB/pipe")
	b.ReportMetric(1e6*result.CPUSeconds/float64(result.Operations()), "cpu-µs/op")
}

// serveInProcess puts together the parts of a node that serve MQTT, since package node takes no listener.
func serveInProcess(b *testing.B, clients net.Listener) {
	dir, defaults, logger := b.TempDir(), node.Defaults(), slog.New(slog.DiscardHandler)
	peers, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	check(b, err)
	b.Cleanup(func() { _ = peers.Close() }) // The replicator may have closed it.
	st, err := store.Open(host.Real(), filepath.Join(dir, "store"), logger)
	check(b, err)
	b.Cleanup(func() { check(b, st.Close()) })
	replicator, err := replication.Open(replication.Config{
		Name: "n1", Dir: dir, Listener: peers, Advertise: peers.Addr().String(), EphemeralPort: true, Expect: 1,
		LogSize: defaults.OriginLogSize, Retention: state.Policy{Age: defaults.RetentionAge, Size: entry.Size(defaults.RetentionSize)},
		Store: st, Host: host.Real(), Logger: logger,
	})
	check(b, err)
	b.Cleanup(func() { check(b, replicator.Close()) })
	bridge, err := mqttbridge.Serve(mqttbridge.Config{Listener: clients, Log: replicator, Store: st, MaxPacketSize: defaults.MaxPacketSize, Logger: logger})
	check(b, err)

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- replicator.Run(ctx, bridge, bridge) }()
	b.Cleanup(func() {
		bridge.Close()
		stop()
		check(b, <-stopped)
	})
	eventually.Check(b, replicator.Ready)
}

// pipeListener accepts the far ends of the pipes that dial makes.
type pipeListener struct {
	waiting chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *pipeListener) dial(ctx context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.waiting <- far:
		return near, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case far := <-l.waiting:
		return far, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }
