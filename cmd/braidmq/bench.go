package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/bench"
)

type benchOptions struct {
	mqttFlags
	// given holds the flags' values, of which only those that were set override a workload's defaults.
	given bench.Spec
	quiet bool
}

func benchCommand() *cobra.Command {
	b := benchOptions{given: bench.Spec{Topic: bench.FanIn.Spec().Topic}}
	cmd := &cobra.Command{
		Use:   "bench [WORKLOAD...]",
		Short: "Measure any MQTT broker, and check what it delivers",
		Long: `Put load on any MQTT 3.1.1 broker, and count what it loses, repeats and reorders.

  fan-in      100 publishers with a window of 16, and one wildcard subscriber
  pairs       200 publishers with a window of 1, each with a subscriber on the next node
  fan-out     one publisher and 200 subscribers
  fan-out-0   the same at QoS 0
  backlog     100,000 messages for an offline session, drained on another node
  latency     1,000 messages a second from one node to the next
  connect     5,000 persistent clients connect and subscribe, 100 at a time
  pause       steady publishing for 20s that fails over, while you stop a node

With no workload it runs all but pause. Messages have 256 bytes and QoS 1, subscribers have
persistent sessions, and clients are spread over the addresses. A flag changes every workload
that is run. The exit status is 1 if a message of QoS 1 is lost, or a client cannot connect.`,
		Example: `  braidmq bench
  braidmq bench fan-in latency --mqtt 10.0.0.1:1883,10.0.0.2:1883,10.0.0.3:1883
  braidmq bench pairs --clients 1000 --rate 20000 --duration 1m --json`,
		ValidArgsFunction: completeWorkloads,
		RunE:              b.run,
	}
	flags, s := cmd.Flags(), &b.given
	flags.SortFlags = false
	flags.Var(positive(&s.Clients), "clients", "the `number` of publishers, pairs or subscribers, whichever the workload has many of")
	flags.Var(positive(&s.Window), "window", "the `number` of unacknowledged messages that a publisher may have")
	flags.Var(count(&s.Ahead), "ahead", "the `number` of messages that a publisher may be ahead of its slowest subscriber; 0 is any")
	flags.Var(byteSize(&s.Size), "size", "each payload's `size`, from 20 bytes")
	flags.Var(count(&s.QoS), "qos", "the QoS `level`, 0 or 1")
	flags.BoolVar(&s.Clean, "clean", false, "give the subscribers clean sessions")
	flags.Var(count(&s.Rate), "rate", "the `number` of messages a second, of all publishers together; 0 is as fast as they can")
	flags.Var(positive(&s.Count), "count", "publish this `number` of messages in all, however long it takes unless --duration is given")
	flags.Var(durationWithUnit(&s.Duration), "duration", "how long to publish or connect (default: 5s; backlog 30s, connect 10s, pause 20s)")
	flags.Var(positive(&s.Concurrency), "concurrency", "the `number` of clients that connect at a time (default: 16; connect 100)")
	flags.Var(durationWithUnit(&s.SilenceTimeout), "patience", "how long the broker may be silent before what it owes counts as lost (default 10s)")
	flags.Var(seconds(&s.Cleanup), "cleanup", "how long to spend on removing a workload's sessions; 0 leaves them (default 30s)")
	flags.StringVar(&s.Topic, "topic", s.Topic, "the `prefix` of every topic")
	flags.Bool(jsonFlag, false, "print a JSON object for each workload")
	flags.BoolVarP(&b.quiet, "quiet", "q", false, "print no progress")
	for _, name := range [...]string{"size", "duration", "patience"} {
		flags.Lookup(name).DefValue = ""
	}
	b.defineConnection(cmd) // bench has no --recovery-window, since it must report failures.
	return cmd
}

func completeWorkloads(_ *cobra.Command, given []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	for _, w := range bench.Workloads() {
		if !slices.Contains(given, string(w)) {
			names = append(names, string(w))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (b *benchOptions) run(cmd *cobra.Command, args []string) error {
	cluster, err := b.cluster(cmd)
	specs, specsErr := b.specs(cmd.Flags().Changed, args)
	if err = cmp.Or(err, specsErr); err != nil {
		return err
	}
	target := bench.Target{Nodes: cluster.Nodes, TLS: cluster.TLS, Username: cluster.Username, Password: cluster.Password}
	var failure error
	for i, spec := range specs {
		var observer bench.Observer
		if !b.quiet {
			observer.Progress = benchProgress(cmd.ErrOrStderr(), spec.Workload)
		}
		result, err := bench.Run(cmd.Context(), target, spec, observer)
		if result.SessionsLeft > 0 && spec.Cleanup > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "braidmq: the broker may still hold %d of the sessions whose client ids start with %s\n", result.SessionsLeft, result.ClientPrefix)
		}
		if cmd.Context().Err() != nil {
			return errInterrupted
		} else if err != nil {
			return fmt.Errorf("%s: %w", spec.Workload, err)
		}
		printIf(cmd.OutOrStdout(), i > 0 && !wantsJSON(cmd), "\n")
		if err := report(cmd, result, printBench); err != nil {
			return fmt.Errorf("print: %w", err)
		}
		failure = cmp.Or(failure, benchFailure(result))
	}
	return failure
}

// specs checks all the workloads, so that a mistake in the last is reported before the first runs.
func (b *benchOptions) specs(given func(flag string) bool, names []string) ([]bench.Spec, error) {
	var workloads []bench.Workload
	for _, name := range names {
		w, err := bench.ParseWorkload(name)
		if err != nil {
			return nil, err
		}
		workloads = append(workloads, w)
	}
	if len(names) == 0 {
		workloads = slices.DeleteFunc(bench.Workloads(), func(w bench.Workload) bool { return w == bench.Pause })
	}
	specs := make([]bench.Spec, len(workloads))
	for i, w := range workloads {
		specs[i] = b.spec(given, w)
		if err := specs[i].Check(); err != nil {
			return nil, fmt.Errorf("%s: %w", w, err)
		}
	}
	return specs, nil
}

func (b *benchOptions) spec(given func(flag string) bool, w bench.Workload) bench.Spec {
	s, g := w.Spec(), b.given
	s.Clean, s.Topic = g.Clean, g.Topic
	if given("count") && w != bench.Connect {
		s.Duration = 0
	}
	for flag, field := range map[string]struct{ to, from *int }{
		"clients": {&s.Clients, &g.Clients}, "window": {&s.Window, &g.Window}, "ahead": {&s.Ahead, &g.Ahead},
		"size": {&s.Size, &g.Size}, "qos": {&s.QoS, &g.QoS}, "rate": {&s.Rate, &g.Rate},
		"count": {&s.Count, &g.Count}, "concurrency": {&s.Concurrency, &g.Concurrency},
	} {
		if given(flag) {
			*field.to = *field.from
		}
	}
	for flag, field := range map[string]struct{ to, from *time.Duration }{
		"duration": {&s.Duration, &g.Duration}, "patience": {&s.SilenceTimeout, &g.SilenceTimeout}, "cleanup": {&s.Cleanup, &g.Cleanup},
	} {
		if given(flag) {
			*field.to = *field.from
		}
	}
	switch {
	case w == bench.Backlog: // The subscriber is offline, so publishers cannot wait for it.
		s.Ahead = 0
	case given("ahead"):
	case s.Rate > 0: // At a set rate, publishers wait for no subscriber.
		s.Ahead = 0
	case s.Ahead == 0 && s.QoS == 0: // QoS 0 has no window, so only Ahead holds the publishers back.
		s.Ahead = bench.FanOut0.Spec().Ahead
	case s.Ahead > 0: // A small Ahead would keep a wide window from ever filling.
		s.Ahead = max(s.Ahead, 4*s.Window)
	}
	return s
}

// benchFailure allows repeats at QoS 1 and loss at QoS 0, as MQTT does.
func benchFailure(r bench.Result) error {
	switch {
	case r.Lost > 0 && r.QoS > 0:
		return fmt.Errorf("%s: the broker lost %s of the deliveries that it owed for acknowledged messages", r.Workload, withCommas(r.Lost))
	case r.Failed > 0:
		return fmt.Errorf("%s: %s of the clients failed; the first: %s", r.Workload, withCommas(r.Failed), r.Failure)
	}
	return nil
}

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
