//go:build linux

// Command compare measures BraidMQ beside NATS, Mosquitto, FlashMQ and an earlier build of itself.
// clustertest/compare.sh builds and runs it, and docs/bench.md has the method. Start reading at run; a
// trial is one workload on one broker.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/internal/bench"
)

type options struct {
	rounds    int
	duration  time.Duration
	brokers   []brokerName
	workloads []bench.Workload
	// programs has each program's path from the flags. BraidMQ and NATS are built if theirs is empty.
	programs                      map[brokerName]*string
	source, data, json, svg, from string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	var r report
	if o.from != "" {
		err = load(o.from, &r)
	} else {
		r, err = compare(ctx, o, stderr)
	}
	if len(r.Trials) == 0 {
		return err
	}
	// What was measured before an interruption is still worth having.
	_, printErr := io.WriteString(stdout, r.markdown())
	text, encodeErr := json.MarshalIndent(r, "", "  ")
	return errors.Join(err, printErr, encodeErr, save(o.json, append(text, '\n')), save(o.svg, r.chart()), r.check())
}

func parse(args []string, stderr io.Writer) (options, error) {
	o := options{brokers: brokerNames(), workloads: workloads(), programs: map[brokerName]*string{}}
	flags := flag.NewFlagSet("compare.sh", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&o.rounds, "rounds", 3, "take the median of this `number` of rounds")
	flags.DurationVar(&o.duration, "duration", 1500*time.Millisecond, "how long each workload publishes or connects; latency takes twice as long")
	subsetFlag(flags, "brokers", &o.brokers)
	subsetFlag(flags, "workloads", &o.workloads)
	flags.StringVar(&o.json, "json", "", "write every round's results to this `file`")
	flags.StringVar(&o.svg, "svg", "", "write a bar chart to this `file`")
	flags.StringVar(&o.from, "from", "", "measure nothing, and take the results from this `file` of -json")
	flags.StringVar(&o.data, "data", os.TempDir(), "keep the brokers' data under this `directory`")
	flags.StringVar(&o.source, "source", ".", "build BraidMQ from this `directory`")
	o.programs[braidmq] = flags.String("braidmq", "", "use this `program`, and build none")
	o.programs[nats] = flags.String("nats", "", "use this `program`, and do not install "+natsModule)
	o.programs[mosquitto] = flags.String("mosquitto", "mosquitto", "use this `program`")
	o.programs[flashmq] = flags.String("flashmq", "", "use this `program` (default: flashmq, if that is installed)")
	o.programs[earlier] = flags.String("earlier", "", "also measure this `program`, an earlier build of BraidMQ")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q (see -help)", flags.Arg(0))
	case o.rounds < 1 || o.duration <= 0:
		return o, errors.New("-rounds and -duration must be above 0")
	}
	if *o.programs[flashmq] == "" {
		*o.programs[flashmq], _ = exec.LookPath("flashmq") // It stays empty if there is none.
	}
	isMissing := func(b brokerName) bool {
		return (b == flashmq || b.programName() == earlier) && *o.programs[b.programName()] == ""
	}
	if i := slices.IndexFunc(o.brokers, isMissing); i >= 0 && len(o.brokers) < len(brokerNames()) {
		return o, fmt.Errorf("%s needs a program: name it with -%s", o.brokers[i], o.brokers[i].programName())
	}
	o.brokers = slices.DeleteFunc(o.brokers, isMissing)
	for _, path := range []string{o.json, o.svg} { // fail now, and not after minutes of measuring
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return o, fmt.Errorf("cannot write %s: %w", path, err)
		}
	}
	return o, nil
}

// subsetFlag defines a flag that reduces list to the named items, and keeps their order.
func subsetFlag[T ~string](flags *flag.FlagSet, name string, list *[]T) {
	all := *list
	names := strings.ReplaceAll(strings.Trim(fmt.Sprint(all), "[]"), " ", ",")
	flags.Func(name, "only these `names`, of "+names, func(text string) error {
		chosen := strings.Split(text, ",")
		for _, word := range chosen {
			if !slices.Contains(all, T(word)) {
				return fmt.Errorf("%q is none of %s", word, names)
			}
		}
		*list = slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !slices.Contains(chosen, string(item)) })
		return nil
	})
}

// compare runs every trial. The brokers take turns at each workload, because a machine's speed drifts.
func compare(ctx context.Context, o options, stderr io.Writer) (report, error) {
	dir, err := os.MkdirTemp(o.data, "braidmq-compare-")
	if err != nil {
		return report{}, err
	}
	defer os.RemoveAll(dir)
	r := report{Rounds: o.rounds, Seconds: o.duration.Seconds()}
	for _, name := range o.brokers {
		path := o.programs[name.programName()]
		b, err := findOrBuild(ctx, name.programName(), *path, o.source, dir)
		if err != nil {
			return r, err
		}
		b.Name, *path = name, b.program // The next broker with this program need not build it again.
		r.Brokers = append(r.Brokers, b)
	}
	if r.Machine, err = describeMachine(dir); err != nil {
		return r, err
	}
	for round := 1; round <= o.rounds; round++ {
		for _, w := range o.workloads {
			for _, b := range r.Brokers {
				t, began := trial{Round: round, Broker: b.Name, Workload: w}, time.Now()
				if !t.isWanted() {
					continue
				}
				if err := t.run(ctx, b, dir, o.duration); ctx.Err() != nil {
					return r, errors.New("interrupted")
				} else if err != nil {
					t.Error = err.Error()
				}
				r.Trials = append(r.Trials, t)
				fmt.Fprintf(stderr, "round %d, %s, %s: %s (took %.1f s)\n", round, w, b.Name.title(), t.summary(), time.Since(began).Seconds())
			}
		}
	}
	return r, nil
}

func load(path string, r *report) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, r); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(r.Trials) == 0 {
		return fmt.Errorf("%s has no results", path)
	}
	return nil
}

func save(path string, content []byte) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, content, 0o644)
}
