package main

import (
	"fmt"
	"io"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/braidmq/braidmq/internal/bench"
)

// benchProgress writes whole lines, as progress does.
func benchProgress(to io.Writer, w bench.Workload) func(bench.Progress) {
	var before bench.Progress
	return func(p bench.Progress) {
		var text string
		switch p.Phase {
		case bench.Connecting:
			text = withCommas(p.Connected) + " connected"
		case bench.Cleaning:
			text = withCommas(p.Removed) + " removed"
		case bench.Publishing, bench.Draining:
			text = fmt.Sprintf("%s published (+%s), %s delivered (+%s)",
				withCommas(p.Published), withCommas(p.Published-before.Published), withCommas(p.Delivered), withCommas(p.Delivered-before.Delivered))
		}
		before = p
		fmt.Fprintf(to, "%s: %s: %s\n", w, p.Phase, text)
	}
}

func printBench(w io.Writer, r bench.Result) {
	fmt.Fprintf(w, "%s: %s\n", r.Workload, benchHeadline(r))
	line := func(label, format string, args ...any) {
		fmt.Fprintf(w, "  %-10s %s\n", label, fmt.Sprintf(format, args...))
	}
	if r.Workload == bench.Connect {
		line("clients", "%s of %s connected in %.2f s, %d at a time; %s failed", withCommas(r.Connected), withCommas(uint64(r.Clients)), r.Seconds, r.Concurrency, withCommas(r.Failed))
	} else {
		line("load", "%s, window %d, %s at QoS %d", english.Plural(r.Clients, "client", ""), r.Window, humanize.IBytes(uint64(r.Size)), r.QoS)
		line("messages", "%s published, %s delivered in %.2f s", withCommas(r.Published), withCommas(r.Delivered), r.Seconds)
		line("faults", "%s lost, %s repeated, %s reordered", withCommas(r.Lost), withCommas(r.Repeated), withCommas(r.Reordered))
	}
	if r.Undrained > 0 {
		line("undrained", "%s were still owed when time ran out, so loss is not known", withCommas(r.Undrained))
	}
	if l := r.Latency; l != nil {
		line("latency", "p50 %.2f, p90 %.2f, p99 %.2f, p99.9 %.2f, max %.2f ms", l.P50, l.P90, l.P99, l.P999, l.Max)
	}
	if r.Seconds > 0 {
		line("generator", "%.0f%% of a core, %.2f µs each", 100*r.CPUSeconds/r.Seconds, 1e6*r.CPUSeconds/float64(r.Operations()))
	}
}

func benchHeadline(r bench.Result) string {
	rate := withCommas(uint64(math.Round(r.PerSecond)))
	switch r.Workload {
	case bench.Connect:
		return rate + " clients a second"
	case bench.FanOut, bench.FanOut0:
		return rate + " deliveries a second"
	case bench.Pause:
		return fmt.Sprintf("%.3f s at most between acknowledgements, with %s", r.PauseSeconds, english.Plural(int(r.Reconnects), "reconnect", ""))
	default:
		return rate + " messages a second"
	}
}

func withCommas(n uint64) string { return humanize.Comma(int64(n)) }
