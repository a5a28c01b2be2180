package clustertest_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/clustertest/internal/nemesis"
	"github.com/braidmq/braidmq/clustertest/internal/workload"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var (
	chaosFor  = flag.Duration("chaos.for", 0, "how long TestChaos goes on; it always does each kind of fault and load once")
	chaosSeed = flag.Uint64("chaos.seed", 0, "the seed of TestChaos; by default 1, or a random one with -chaos.for")
	chaosAck  = flag.String("chaos.ack", "quorum,local", "the acknowledgement modes that TestChaos runs side by side")
	chaosKeep = flag.Bool("chaos.keep", false, "keep the history and the logs of TestChaos even if it passes")
)

func TestChaos(t *testing.T) {
	t.Parallel()
	if deadline, ok := t.Deadline(); ok && *chaosFor > 0 && time.Until(deadline) < *chaosFor+2*time.Minute {
		t.Fatalf("-chaos.for %s needs time to check its history: add -timeout %s", *chaosFor, *chaosFor+10*time.Minute)
	}
	seed := cmp.Or(*chaosSeed, 1)
	if *chaosSeed == 0 && *chaosFor > 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("-chaos.seed %d", seed)
	modes := strings.Split(*chaosAck, ",")
	if slices.ContainsFunc(modes, func(ack string) bool { return ack != "quorum" && ack != "local" }) {
		t.Fatalf("-chaos.ack is %q: give quorum, local, or both with a comma", *chaosAck)
	}
	// Not t.Parallel, under which -parallel 1 would double the time.
	var runs sync.WaitGroup
	for _, ack := range modes {
		runs.Go(func() { t.Run(ack, func(t *testing.T) { chaos(t, ack, seed) }) })
	}
	runs.Wait()
}

func chaos(t *testing.T, ack string, seed uint64) {
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", ack}, Faults: true, QuietLogs: true})
	h, start := &history.History{Local: ack == "local"}, time.Now()
	for _, n := range c.Nodes {
		h.Nodes = append(h.Nodes, n.Name)
	}
	now := func() history.Time { return time.Since(start) }
	injector := nemesis.New(t, c, now, seed)
	// This runs after the clients have stopped, and also if the cluster never became whole again.
	t.Cleanup(func() {
		if h.Faults = injector.Faults; t.Failed() || *chaosKeep {
			keepHistoryAndLogs(t, c, h, start)
		}
	})
	clients := workload.Start(t, c.Nodes, h, now, seed)
	loads := clients.PrepareLoads()

	began := now()
	injector.Run(loads, *chaosFor)
	length := now() - began
	clients.Finish()
	h.Faults, h.Length = injector.Faults, length

	result := history.Check(h)
	t.Logf("--ack %s, seed %d, %s\n%s\n%s\n%s", ack, seed, length.Round(time.Second), injector.Summary(), strings.Join(result.Summary, "\n"), duplicatesSummary(t, c))
	for _, rule := range slices.Sorted(maps.Keys(result.Violations)) {
		violations := result.Violations[rule]
		t.Errorf("%d violations of %q:\n%s", violations.Count, rule, strings.Join(violations.Examples, "\n"))
	}
}

// duplicatesSummary says how often the run has called on the origin lookup.
func duplicatesSummary(t *testing.T, c *testcluster.Cluster) string {
	var duplicates uint64
	origins := get[api.Origins](t, c.Nodes[0], "/v1/origins").Origins
	for _, o := range origins {
		duplicates += o.Duplicates
	}
	return fmt.Sprintf("origins still listed: %d, with %d entries that arrived again and were skipped", len(origins), duplicates)
}

func keepHistoryAndLogs(t *testing.T, c *testcluster.Cluster, h *history.History, start time.Time) {
	var timeline strings.Builder
	for _, f := range h.Faults {
		fmt.Fprintln(&timeline, f)
	}
	t.Logf("the faults, in seconds from %s:\n%s", start.Format(time.StampMilli), &timeline)
	dir, err := os.MkdirTemp("", "braidmq-chaos-")
	check(t, err)
	for _, n := range c.Nodes {
		check(t, os.WriteFile(filepath.Join(dir, n.Name+".log"), []byte(n.Log()), 0o600))
	}
	file, err := os.Create(filepath.Join(dir, "history.txt"))
	check(t, err)
	check(t, cmp.Or(h.Print(file), file.Close()))
	t.Logf("the history and the nodes' logs are in %s", dir)
}
