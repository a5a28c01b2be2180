package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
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
		Long: `Put load on any MQTT broker, and count what it loses, repeats and reorders.

  fan-in      100 publishers with a window of 16, and one wildcard subscriber
  pairs       200 publishers with a window of 1, each with a subscriber on the next node
  fan-out     one publisher and 200 subscribers
  fan-out-0   the same at QoS 0
  backlog     100,000 messages for an offline session, drained on another node
  latency     1,000 messages a second from one node to the next
  connect     5,000 persistent clients connect and subscribe, 100 at a time
  pause       steady publishing for 20s that fails over, while you stop a node

These are for large fleets. Those named suite- follow EMQ's Open MQTT Benchmark Suite.

  fleet           10,000 devices each retain 64 bytes every 10s, and then all reconnect
  suite-pairs     50,000 pairs, each at one message a second
  suite-fan-out   5 publishers at 50 messages a second each, and 1,000 subscribers
  suite-group     50,000 publishers at one message a second, and a shared group of 500
  suite-connect   a million clients connect, 5,000 a second

With no workload it runs the first seven. Their messages have 256 bytes and QoS 1, and their
subscribers have persistent sessions. Clients are spread over the addresses, which may also be
ws:// or wss:// URLs. A flag changes every workload that is run. The exit status is 1 if the
broker loses a message of QoS 1 or 2, or repeats one of QoS 2, or if a client cannot connect.`,
		Example: `  braidmq bench
  braidmq bench fan-in latency --mqtt 10.0.0.1:1883,10.0.0.2:1883,10.0.0.3:1883
  braidmq bench pairs --clients 1000 --rate 20000 --duration 1m --json
  braidmq bench fan-in --retain --topics 1000000 --properties 4 --mqtt ws://127.0.0.1:8083/mqtt
  braidmq bench suite-pairs --clients 5000`,
		ValidArgsFunction: completeWorkloads,
		RunE:              b.run,
	}
	flags, s := cmd.Flags(), &b.given
	flags.SortFlags = false
	flags.Var(positive(&s.Clients), "clients", "the `number` of publishers, pairs or subscribers, whichever the workload has many of")
	flags.Var(positive(&s.Window), "window", "the `number` of unacknowledged messages that a publisher may have")
	flags.Var(count(&s.Ahead), "ahead", "the `number` of messages that a publisher may be ahead of its slowest subscriber; 0 is any")
	flags.Var(byteSize(&s.Size), "size", "each payload's `size`, from 16 bytes")
	flags.Var(count(&s.QoS), "qos", "the QoS `level`, 0, 1 or 2")
	flags.BoolVar(&s.MQTT5, "mqtt5", false, "speak MQTT 5 in place of 3.1.1")
	flags.Var(count(&s.Properties), "properties", "give each message this `number` of user properties; implies --mqtt5")
	flags.BoolVar(&s.Retain, "retain", false, "make each message its topic's retained value")
	flags.Var(positive(&s.Topics), "topics", "the `number` of topics that the publishers go through, all together (default: one each)")
	flags.Var(count(&s.Members), "members", "put a shared group with this `number` of members in the place of each subscriber")
	flags.BoolVar(&s.Clean, "clean", false, "give the subscribers clean sessions")
	flags.Var(count(&s.Rate), "rate", "the `number` of messages a second, of all publishers together; 0 is as fast as they can")
	flags.Var(positive(&s.Count), "count", "publish this `number` of messages in all, however long it takes unless --duration is given")
	flags.Var(durationWithUnit(&s.Duration), "duration", "how long to publish or connect (default: 5s; backlog 30s, connect 10s, pause 20s, large fleets 30s, suite-connect 5m)")
	flags.Var(positive(&s.Concurrency), "concurrency", "the `number` of clients that connect at a time (default: 16; connect and large fleets 100, suite-connect 1000)")
	flags.Var(count(&s.ConnectRate), "connect-rate", "the `number` of clients that start to connect each second; 0 is as fast as they can")
	flags.Var(durationWithUnit(&s.SilenceTimeout), "patience", "how long the broker may be silent before what it owes counts as lost (default 10s)")
	flags.Var(seconds(&s.Cleanup), "cleanup", "how long to spend on removing a workload's sessions and retained values; 0 leaves them (default 30s)")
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
	for _, spec := range specs {
		// A bare run gets as far as it can, since its user did not choose its size.
		if err := target.Check(spec); err != nil && len(args) > 0 {
			return fmt.Errorf("%s: %w", spec.Workload, err)
		}
	}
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
		if result.RetainedLeft > 0 && spec.Cleanup > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "braidmq: the broker may still hold %d of the retained values under %s/\n", result.RetainedLeft, spec.Topic)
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
		workloads = bench.ShortWorkloads()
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
	s.Topic, s.MQTT5 = g.Topic, s.MQTT5 || g.Properties > 0
	if given("clients") {
		s = s.WithClients(g.Clients)
	}
	if given("count") && w.Publishes() {
		s.Duration = 0
	}
	override(given, map[string][2]*int{
		"window": {&s.Window, &g.Window}, "ahead": {&s.Ahead, &g.Ahead}, "size": {&s.Size, &g.Size}, "qos": {&s.QoS, &g.QoS},
		"properties": {&s.Properties, &g.Properties}, "topics": {&s.Topics, &g.Topics}, "members": {&s.Members, &g.Members},
		"rate": {&s.Rate, &g.Rate}, "count": {&s.Count, &g.Count},
		"concurrency": {&s.Concurrency, &g.Concurrency}, "connect-rate": {&s.ConnectRate, &g.ConnectRate},
	})
	override(given, map[string][2]*bool{"clean": {&s.Clean, &g.Clean}, "mqtt5": {&s.MQTT5, &g.MQTT5}, "retain": {&s.Retain, &g.Retain}})
	override(given, map[string][2]*time.Duration{
		"duration": {&s.Duration, &g.Duration}, "patience": {&s.SilenceTimeout, &g.SilenceTimeout}, "cleanup": {&s.Cleanup, &g.Cleanup},
	})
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

// override copies the second value of each pair into the first, if the pair's flag was given.
func override[T any](given func(flag string) bool, pairs map[string][2]*T) {
	for flag, pair := range pairs {
		if given(flag) {
			*pair[0] = *pair[1]
		}
	}
}

// benchFailure allows repeats at QoS 1 and loss at QoS 0, as MQTT does.
func benchFailure(r bench.Result) error {
	switch {
	case r.Lost > 0 && r.QoS > 0:
		return fmt.Errorf("%s: the broker lost %s of the deliveries that it owed for acknowledged messages", r.Workload, withCommas(r.Lost))
	case r.Repeated > 0 && r.QoS == 2:
		return fmt.Errorf("%s: the broker repeated %s deliveries at QoS 2", r.Workload, withCommas(r.Repeated))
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
		case bench.Connecting, bench.Reconnecting:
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
	if !r.Workload.Publishes() {
		line("clients", "%s of %s connected in %.2f s, %d at a time; %s failed", withCommas(r.Connected), withCommas(uint64(r.Clients)), r.Seconds, r.Concurrency, withCommas(r.Failed))
	} else {
		line("load", "%s, window %d, %s at QoS %d%s", english.Plural(r.Clients, "client", ""), r.Window, humanize.IBytes(uint64(r.Size)), r.QoS, benchExtras(r.Spec))
		line("messages", "%s published, %s delivered in %.2f s", withCommas(r.Published), withCommas(r.Delivered), r.Seconds)
		line("faults", "%s lost, %s repeated, %s reordered", withCommas(r.Lost), withCommas(r.Repeated), withCommas(r.Reordered))
	}
	if r.Retries > 0 {
		line("busy", "%s connects were refused for now, and tried again", withCommas(r.Retries))
	}
	if r.ReconnectSeconds > 0 {
		line("reconnect", "all were back in %.2f s, %d at a time", r.ReconnectSeconds, r.Concurrency)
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

// benchExtras describes the parts of the load that most runs do not have.
func benchExtras(s bench.Spec) string {
	var text strings.Builder
	printIf(&text, s.MQTT5, ", MQTT 5")
	printIf(&text, s.Properties > 0, " with %s", english.Plural(s.Properties, "property", "properties"))
	printIf(&text, s.Retain, ", retained")
	printIf(&text, s.Topics > 0, ", on %s topics", withCommas(uint64(s.Topics)))
	printIf(&text, s.Members > 0, ", shared by %s", english.Plural(s.Members, "member", ""))
	return text.String()
}

func benchHeadline(r bench.Result) string {
	rate := withCommas(uint64(math.Round(r.PerSecond)))
	switch r.Workload {
	case bench.Connect, bench.SuiteConnect:
		return rate + " clients a second"
	case bench.FanOut, bench.FanOut0, bench.SuiteFanOut:
		return rate + " deliveries a second"
	case bench.Pause:
		return fmt.Sprintf("%.3f s at most between acknowledgements, with %s", r.PauseSeconds, english.Plural(int(r.Reconnects), "reconnect", ""))
	default:
		return rate + " messages a second"
	}
}

func withCommas(n uint64) string { return humanize.Comma(int64(n)) }
