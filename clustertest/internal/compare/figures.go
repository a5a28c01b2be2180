//go:build linux

package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/braidmq/braidmq/internal/bench"
)

// figure is one number that a workload gives for each broker.
type figure struct {
	workload      bench.Workload
	unit          string
	read          func(trial) float64
	lowerIsBetter bool
	// limit, unless it is zero, is the target for the figure itself, on any number of BraidMQ's nodes.
	limit float64
	// targets are for the ratios. If it is nil, no ratios are printed, and the figure is left out of the chart.
	targets targets
}

// ratio is a figure of BraidMQ divided by that of another broker in the same run.
type ratio struct{ ours, theirs brokerName }

type targets map[ratio]float64

var (
	threeToEarlier   = ratio{braidmq, earlier}
	threeToNATS      = ratio{braidmq, nats}
	threeToMosquitto = ratio{braidmq, mosquitto}
	oneToEarlier     = ratio{braidmq1, earlier1}
	oneToMosquitto   = ratio{braidmq1, mosquitto}
	oneToFlashMQ     = ratio{braidmq1, flashmq}
)

func allRatios() []ratio {
	return []ratio{threeToEarlier, threeToNATS, threeToMosquitto, oneToEarlier, oneToMosquitto, oneToFlashMQ}
}

func allFigures() []figure {
	rate := func(t trial) float64 { return t.Result.PerSecond }
	latency := func(t trial) bench.Percentiles {
		if t.Result.Latency == nil { // nothing was delivered
			return bench.Percentiles{P50: math.Inf(1), P99: math.Inf(1)}
		}
		return *t.Result.Latency
	}
	connection := func(t trial) float64 { return t.Idle.ConnectionKiB }
	// The targets against the earlier build are meant for the first release.
	return []figure{
		{bench.FanIn, "messages/s", rate, false, 0, targets{threeToEarlier: 2, threeToNATS: 4, oneToEarlier: 2, oneToMosquitto: 1}},
		{bench.Pairs, "messages/s", rate, false, 0, targets{threeToEarlier: 1.5, threeToMosquitto: 0.5, oneToMosquitto: 1}},
		{bench.FanOut, "deliveries/s", rate, false, 0, targets{threeToEarlier: 1, threeToNATS: 15, oneToEarlier: 1, oneToMosquitto: 1}},
		{bench.FanOut0, "deliveries/s", rate, false, 0, targets{threeToEarlier: 1, threeToNATS: 1, oneToEarlier: 1, oneToMosquitto: 1}},
		{bench.Backlog, "messages/s", rate, false, 0, targets{threeToEarlier: 1, threeToNATS: 4, oneToEarlier: 1, oneToMosquitto: 1}},
		{bench.Connect, "clients/s", rate, false, 0, targets{threeToEarlier: 2, threeToMosquitto: 0.5, oneToMosquitto: 1}},
		{bench.Latency, "ms at p50", func(t trial) float64 { return latency(t).P50 }, true, 0, targets{threeToNATS: 1 / 1.5}},
		{bench.Latency, "ms at p99", func(t trial) float64 { return latency(t).P99 }, true, 0, targets{threeToNATS: 1 / 1.5}},
		{bench.Pause, "s after the leader's SIGKILL", func(t trial) float64 { return t.Result.PauseSeconds }, true, 0.3, targets{}},
		{idle, "KiB a connection", connection, true, 4, targets{}},
		{idleTLS, "KiB a connection", connection, true, 0, targets{oneToEarlier: 0.5}},
		{idleWebSocket, "KiB a connection", connection, true, 0, targets{oneToEarlier: 0.5}},
		{idle, "MiB a node", func(t trial) float64 { return t.Idle.NodeMiB }, true, 64, nil},
		{idle, "% of a core, all nodes", func(t trial) float64 { return t.Idle.CorePercent }, true, 5, nil},
	}
}

type report struct {
	Machine machine  `json:"machine"`
	Brokers []broker `json:"brokers"`
	Rounds  int      `json:"rounds"`
	Seconds float64  `json:"seconds"`
	Trials  []trial  `json:"trials"`
}

// trials returns the successful trials of one workload on one broker.
func (r report) trials(b brokerName, w bench.Workload) []trial {
	return slices.DeleteFunc(slices.Clone(r.Trials), func(t trial) bool { return t.Broker != b || t.Workload != w || t.Error != "" })
}

func (r report) has(w bench.Workload) bool {
	return slices.ContainsFunc(r.Trials, func(t trial) bool { return t.Workload == w })
}

// value returns a figure's median over the rounds. ok is false if no round succeeded.
func (r report) value(b brokerName, f figure) (_ float64, ok bool) {
	var values []float64
	for _, t := range r.trials(b, f.workload) {
		values = append(values, f.read(t))
	}
	if len(values) == 0 {
		return 0, false
	}
	return median(values), true
}

// check fails if a trial failed or BraidMQ lost a message. A missed target or another broker's loss is only printed.
func (r report) check() error {
	for _, t := range r.Trials {
		switch {
		case t.Error != "":
			return fmt.Errorf("%s failed on %s in round %d", t.Workload, t.Broker.title(), t.Round)
		case t.Broker.programName() == braidmq && t.Result.QoS > 0 && t.Result.Lost > 0:
			return fmt.Errorf("BraidMQ lost messages in round %d of %s", t.Round, t.Workload)
		}
	}
	return nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// formatNumber keeps three significant digits, which is already more than two runs agree on.
func formatNumber(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64) // what FormatFloat writes always parses
	switch size := math.Abs(rounded); {
	case math.IsInf(v, 0) || math.IsNaN(v):
		return "none"
	case size >= 100:
		return humanize.Comma(int64(rounded))
	case size >= 10:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}
