//go:build linux

package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/bench"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func example() report {
	r := report{Brokers: []broker{{Name: braidmq}, {Name: earlier}, {Name: nats}}, Rounds: 3}
	add := func(b brokerName, w bench.Workload, result bench.Result) {
		result.QoS, result.Delivered, result.CPUSeconds = 1, 1e6, 2
		r.Trials = append(r.Trials, trial{Round: 1, Broker: b, Workload: w, Result: result, BrokerCPUSeconds: 30})
	}
	for _, rate := range []float64{900_000, 80_000, 1} {
		add(braidmq, bench.FanIn, bench.Result{PerSecond: rate})
	}
	add(earlier, bench.FanIn, bench.Result{PerSecond: 50_000})
	add(nats, bench.FanIn, bench.Result{PerSecond: 15_000, Lost: 1, Repeated: 2})
	add(nats, bench.FanIn, bench.Result{PerSecond: 25_000, Lost: 4, Reordered: 3})
	add(braidmq, bench.Latency, bench.Result{Latency: &bench.Percentiles{P50: 0.6, P99: 9}})
	add(nats, bench.Latency, bench.Result{Latency: &bench.Percentiles{P50: 1, P99: 6}})
	r.Trials = append(r.Trials, trial{Round: 1, Broker: braidmq, Workload: idle, Idle: idleFigures{NodeMiB: 30, ConnectionKiB: 25}})
	return r
}

func expectLines(t *testing.T, text string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(strings.Split(text, "\n"), line) {
			t.Errorf("no line %q in\n%s", line, text)
		}
	}
}

func TestSavedResultsGiveTheTableAndTheChart(t *testing.T) {
	saved, chart := filepath.Join(t.TempDir(), "results.json"), filepath.Join(t.TempDir(), "chart.svg")
	text, err := json.Marshal(example())
	must(t, err)
	must(t, save(saved, text))
	var table strings.Builder
	must(t, run(t.Context(), []string{"-from", saved, "-svg", chart}, &table, io.Discard))
	expectLines(t, table.String(),
		"| fan-in, messages/s | 80,000 | 50,000 | 20,000 |",
		"| idle, MiB a node | 30.0 (≤ 64) |  |  |",
		"| idle, KiB a connection | **25.0** (≤ 4) |  |  |",
		"| BraidMQ's ratio | 3 nodes to earlier | 3 nodes to NATS |",
		"| fan-in, messages/s | **1.60×** (≥ 2) | 4.00× (≥ 4) |",
		"| latency, ms at p50 |  | 0.60× (≤ 0.67) |",
		"| latency, ms at p99 |  | **1.50×** (≤ 0.67) |",
		"| fan-in | 30.0 + 2.00 | 30.0 + 2.00 | 30.0 + 2.00 |",
		"- fan-in on NATS, in all rounds: 5 lost, 2 repeated, 3 reordered.",
	)

	var svg struct {
		Bars []struct {
			Width int `xml:"width,attr"`
		} `xml:"rect"`
	}
	text, err = os.ReadFile(chart)
	must(t, err)
	must(t, xml.Unmarshal(text, &svg))
	if len(svg.Bars) != 8 || svg.Bars[0].Width != barWidth || svg.Bars[2].Width != barWidth/4 {
		t.Errorf("the bars are %v", svg.Bars)
	}
}

func TestFailuresAndOwnLossesAreNotPassedOver(t *testing.T) {
	r := example()
	r.Trials = append(r.Trials, trial{Round: 2, Broker: nats, Workload: bench.Pairs, Error: "it broke"})
	expectLines(t, r.markdown(), "| pairs, messages/s |  |  | failed |", "- pairs on NATS, round 2: left out, since it failed: it broke.")
	if r.check() == nil {
		t.Error("a failed trial passes")
	}
	r = example()
	if r.Trials[0].Result.Lost = 1; r.check() == nil {
		t.Error("a lost message passes")
	}
}

func TestFlagsNarrowTheLists(t *testing.T) {
	o, err := parse([]string{"-workloads", "idle,pairs"}, io.Discard)
	if err != nil || !slices.Equal(o.workloads, []bench.Workload{bench.Pairs, idle}) {
		t.Errorf("got %v, %v", o.workloads, err)
	}
	for _, line := range []string{"-brokers other", "-brokers earlier-1", "-rounds 0", "fan-in", "-json missing/results.json"} {
		if _, err := parse(strings.Fields(line), io.Discard); err == nil {
			t.Errorf("%q is taken", line)
		}
	}
}

func TestOptionalBrokersAreMeasuredOnlyWithAProgram(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for line, want := range map[string][]brokerName{
		"":                      {braidmq, braidmq1, nats, mosquitto},
		"-earlier a -flashmq b": brokerNames(),
	} {
		if o, err := parse(strings.Fields(line), io.Discard); err != nil || !slices.Equal(o.brokers, want) {
			t.Errorf("%q: got %v, %v", line, o.brokers, err)
		}
	}
}

func TestUsageIsThatOfTheProcessWhileItLives(t *testing.T) {
	n := &node{dir: filepath.Join(t.TempDir(), "n")}
	must(t, n.start("tail", []string{"-f", os.DevNull}))
	defer n.kill()
	pid := n.process.Process.Pid
	own, err := testcluster.UsageOf(os.Getpid())
	must(t, err)
	if own.CPU <= 0 || own.Resident < 1<<20 {
		t.Errorf("this process has used %+v", own)
	}
	n.kill()
	if u, err := testcluster.UsageOf(pid); err == nil {
		t.Errorf("one that has ended has used %+v", u)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
