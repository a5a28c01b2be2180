package clustertest_test

import (
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var (
	fleetPerNode   = flag.Int("fleet.connections", 0, "the connections of each node in BenchmarkFleet; 0 is as many as a node allows")
	fleetDuration  = flag.Duration("fleet.duration", 10*time.Second, "how long the fleet benchmarks publish")
	fleetGenerator = flag.Bool("fleet.generator", false, "be a process that generates load; BenchmarkFleet sets this")
)

const (
	// fleetRate is the messages a second of a million devices that each report once a minute.
	fleetRate = 16_700
	// fleetSettleTime is how long the nodes are left alone before their memory counts as that of idle connections.
	fleetSettleTime = 3 * time.Second
	// fleetHeadroom is the share of a node's connections that stays free, for those that it has not yet seen close.
	fleetHeadroom = 0.005
)

// BenchmarkFleet fills three nodes with as many connections as they allow, which the limit on open files decides. It runs
// the fleet workload of braidmq bench at the message rate of a million devices, and then the shapes of the Open MQTT
// Benchmark Suite. One process cannot hold all the connections, so three share each load, with topics and groups of
// their own. Latencies are those of the worst of the three, and CPU time is that of all nodes together.
func BenchmarkFleet(b *testing.B) {
	if *fleetGenerator {
		generateLoad(b)
		return
	}
	for _, w := range []bench.Workload{bench.Fleet, bench.SuitePairs, bench.SuiteFanOut, bench.SuiteGroup, bench.SuiteConnect} {
		b.Run(string(w), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3, QuietLogs: true})
			spec, processes := fleetSpec(w, connectionsPerNode(b, c.Nodes[0]), len(c.Nodes))
			measureFleet(b, c, spec, processes)
		})
	}
}

var loggedConnectionLimit = regexp.MustCompile(`max-connections\W+(\d+)`)

func connectionsPerNode(b *testing.B, n *testcluster.Node) int {
	if *fleetPerNode > 0 {
		return *fleetPerNode
	}
	match := loggedConnectionLimit.FindStringSubmatch(n.Log())
	if match == nil {
		b.Fatalf("%s has not logged its limit on connections", n.Name)
	}
	limit, err := strconv.Atoi(match[1])
	check(b, err)
	return int(float64(limit) * (1 - fleetHeadroom))
}

// fleetSpec returns the load of each process, which holds at most as many connections as one node does.
func fleetSpec(w bench.Workload, connections, nodes int) (_ bench.Spec, processes int) {
	s, processes := w.Spec(), nodes
	switch w {
	case bench.Fleet:
		s = s.WithClients(connections - 1)
		s.Rate = min(fleetRate/processes, s.Clients)
	case bench.SuitePairs:
		s = s.WithClients(min(s.Clients/processes, connections/2))
	case bench.SuiteFanOut:
		s, processes = s.WithClients(min(s.Clients, connections)), 1
	case bench.SuiteGroup:
		s = s.WithClients(min(s.Clients/processes, connections*100/101))
	default:
		s = s.WithClients(min(s.Clients/processes, connections))
		s.ConnectRate /= processes
	}
	if w.Publishes() {
		s.Duration = *fleetDuration
	}
	s.Concurrency, s.Cleanup = 1000, 0
	return s, processes
}

func measureFleet(b *testing.B, c *testcluster.Cluster, spec bench.Spec, processes int) {
	settled := func() (bytes int64) {
		wake.Sleep(b.Context(), fleetSettleTime)
		for _, n := range c.Nodes {
			bytes += n.PrivateMemory()
		}
		return bytes
	}
	var empty, idle int64
	for _, n := range c.Nodes {
		empty += n.PrivateMemory()
	}
	term, load := status(b, c.Leader()).Term, startGenerators(b, c, spec, processes)
	connectPeak, _ := memoryPeaks(b, c, load.advance)
	if spec.Workload.Publishes() {
		idle = settled()
	}
	cpu := c.CPU()
	peak, _ := memoryPeaks(b, c, load.advance)
	cpu = c.CPU() - cpu
	if !spec.Workload.Publishes() {
		idle = settled()
	}
	connections := 0
	for _, n := range c.Nodes {
		connections += status(b, n).Connections
	}
	disk, log := diskUse(c.Nodes[0].DataDir()), diskUse(logDir(c.Nodes[0]))
	reconnectPeak, _ := memoryPeaks(b, c, load.advance)

	total := load.total()
	reportFleet(b, total)
	b.ReportMetric(float64(connections), "connections")
	if spec.Workload != bench.SuiteFanOut { // It has too few connections to stand out from a node's fixed costs.
		b.ReportMetric(float64(idle-empty)/float64(connections)/limits.KiB, "idle-KiB/conn")
	}
	b.ReportMetric(float64(max(connectPeak, peak, reconnectPeak))/limits.MiB, "max-resident-MiB")
	b.ReportMetric(cpu.Seconds()/total.Seconds, "cores")
	b.ReportMetric(total.CPUSeconds/total.Seconds, "generator-cores")
	b.ReportMetric(inMicros(cpu)/float64(total.Operations()), "cpu-µs/op")
	b.ReportMetric(float64(disk)/limits.MiB, "node-disk-MiB")
	if total.Published > 0 {
		b.ReportMetric(float64(log)/float64(total.Published), "log-B/msg")
	}
	if now := status(b, c.Leader()).Term; now != term {
		b.Errorf("the load caused an election: the term went from %d to %d", term, now)
	}
}

// reportFleet reports what the clients saw. An op is a delivery, or else a connect. The rate of ops falls short of that
// which was asked for if the machine cannot keep up.
func reportFleet(b *testing.B, r bench.Result) {
	if r.Lost+r.Undrained+r.Failed > 0 || r.Latency == nil {
		b.Fatalf("messages were lost or late, or clients failed: %+v", r)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(r.Rate+r.ConnectRate), "asked/s")
	b.ReportMetric(r.PerSecond, "op/s")
	b.ReportMetric(r.Latency.P50, "p50-ms")
	b.ReportMetric(r.Latency.P99, "p99-ms")
	b.ReportMetric(r.Latency.Max, "max-ms")
	b.ReportMetric(float64(r.Lost), "lost")
	b.ReportMetric(float64(r.Repeated), "repeated")
	b.ReportMetric(float64(r.Retries), "told-busy")
	if r.ReconnectSeconds > 0 {
		b.ReportMetric(r.ReconnectSeconds, "reconnect-s")
	}
}

// generatorJob tells a generator to run up to its next stop. It stops before and after the timed part, and at its end.
type generatorJob struct {
	Nodes []string
	Spec  bench.Spec
}

// generatorReport says that a generator has stopped. Only the last has a result.
type generatorReport struct {
	Result bench.Result
	Error  string
}

// generateLoad is a generator's process. It reads jobs from the standard input, and reports on the standard error.
func generateLoad(b *testing.B) {
	jobs, reports := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stderr)
	var job generatorJob
	check(b, jobs.Decode(&job))
	stop := func() { check(b, errors.Join(reports.Encode(generatorReport{}), jobs.Decode(new(generatorJob)))) }
	result, err := bench.Run(b.Context(), bench.Target{Nodes: job.Nodes}, job.Spec, bench.Observer{Began: stop, Ended: stop})
	last := generatorReport{Result: result}
	if err != nil {
		last.Error = err.Error()
	}
	check(b, reports.Encode(last))
}

// generators are processes that run one load in step.
type generators struct {
	job       generatorJob
	processes []*generator
}

type generator struct {
	jobs    *gob.Encoder
	reports *gob.Decoder
	// received has all of the standard error, which shows the cause if the process crashes.
	received strings.Builder
	last     generatorReport
}

func startGenerators(b *testing.B, c *testcluster.Cluster, spec bench.Spec, count int) *generators {
	all := &generators{job: generatorJob{Spec: spec}}
	for _, n := range c.Nodes {
		all.job.Nodes = append(all.job.Nodes, n.MQTT)
	}
	for range count {
		process := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkFleet$", "-test.benchtime=1x", "-fleet.generator")
		input, inputErr := process.StdinPipe()
		output, outputErr := process.StderrPipe()
		check(b, errors.Join(inputErr, outputErr))
		check(b, process.Start())
		b.Cleanup(func() { _ = process.Wait() }) // Its reports have said whether it failed.
		g := &generator{jobs: gob.NewEncoder(input)}
		g.reports = gob.NewDecoder(io.TeeReader(output, &g.received))
		all.processes = append(all.processes, g)
	}
	return all
}

// advance lets every generator go on, and waits until each has stopped again.
func (all *generators) advance() error {
	for _, g := range all.processes {
		if err := g.jobs.Encode(all.job); err != nil {
			return err
		}
	}
	for _, g := range all.processes {
		if err := g.reports.Decode(&g.last); err != nil {
			return fmt.Errorf("a generator failed: %w; it wrote %q", err, g.received.String())
		} else if g.last.Error != "" {
			return errors.New(g.last.Error)
		}
	}
	return nil
}

// total adds up the generators' counts and rates, and takes the worst of their times.
func (all *generators) total() (t bench.Result) {
	t.Latency = new(bench.Percentiles)
	for _, g := range all.processes {
		r := g.last.Result
		t.Rate, t.ConnectRate, t.PerSecond, t.CPUSeconds = t.Rate+r.Rate, t.ConnectRate+r.ConnectRate, t.PerSecond+r.PerSecond, t.CPUSeconds+r.CPUSeconds
		t.Published, t.Delivered, t.Connected = t.Published+r.Published, t.Delivered+r.Delivered, t.Connected+r.Connected
		t.Lost, t.Undrained, t.Repeated = t.Lost+r.Lost, t.Undrained+r.Undrained, t.Repeated+r.Repeated
		t.Failed, t.Failure, t.Retries = t.Failed+r.Failed, t.Failure+r.Failure, t.Retries+r.Retries
		t.Seconds, t.ReconnectSeconds = max(t.Seconds, r.Seconds), max(t.ReconnectSeconds, r.ReconnectSeconds)
		if l := r.Latency; l != nil {
			t.Latency = &bench.Percentiles{P50: max(t.Latency.P50, l.P50), P99: max(t.Latency.P99, l.P99), Max: max(t.Latency.Max, l.Max)}
		}
	}
	return t
}
