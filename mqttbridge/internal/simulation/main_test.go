package simulation

import (
	"bytes"
	"flag"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	usualSeeds = 2000
	shortSeeds = 5
	// shownFailures keeps a broken rule from filling the screen.
	shownFailures = 5
)

var (
	seeds  = flag.Uint64("sim.seeds", 0, "how many seeds to run (default 2000, or 5 with -short)")
	first  = flag.Uint64("sim.first", 1, "the seed to start from")
	rounds = flag.Int("sim.rounds", 28, "how long the faults last in each seed")
	only   = flag.Uint64("sim.seed", 0, "run just this seed, and print its trace")
)

// seed names one run.
type seed uint64

func seedCount() uint64 {
	switch {
	case *seeds != 0:
		return *seeds
	case testing.Short():
		return shortSeeds
	}
	return usualSeeds
}

func TestPromisesHoldUnderEverySeed(t *testing.T) {
	// Handing over between two cores, and collecting a small heap, would take most of the time.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(96 * limits.MiB))
	synctest.Test(t, func(t *testing.T) {
		met := tally{}
		if *only != 0 {
			if err := simulate(seed(*only), met, t.Output()); err != nil {
				t.Errorf("seed %d: %v", *only, err)
			}
			return
		}
		count, failed := seedCount(), 0
		for i := range count {
			s := seed(*first + i)
			if err := simulate(s, met, nil); err != nil {
				if failed++; failed <= shownFailures {
					t.Errorf("seed %d: %v\nfor its trace: go test ./mqttbridge/internal/simulation -sim.rounds=%d -sim.seed=%d", s, err, *rounds, s)
				}
			}
		}
		if failed > 0 {
			t.Fatalf("%d of %d seeds failed", failed, count)
		}
		for s, name := range situations {
			t.Logf("%8d  %s", met[situation(s)], name)
			if met[situation(s)] == 0 && count >= usualSeeds {
				t.Errorf("in %d seeds it never happened that %s", count, name)
			}
		}
	})
}

func TestASeedRepeatsExactly(t *testing.T) {
	if *only != 0 {
		t.Skip("one seed was asked for")
	}
	synctest.Test(t, func(t *testing.T) {
		trace := func(s seed) []string {
			var out bytes.Buffer
			_ = simulate(s, tally{}, &out) // a failure is in the trace, and must repeat too
			return strings.Split(out.String(), "\n")
		}
		var before []string
		for i := range max(seedCount()/50, 2) {
			s := seed(*first + i)
			once, again := trace(s), trace(s)
			for line := range min(len(once), len(again)) {
				if once[line] != again[line] {
					t.Fatalf("seed %d differs at line %d of its trace:\n%s\n%s", s, line+1, once[line], again[line])
				}
			}
			if strings.Join(once, "") == strings.Join(before, "") {
				t.Fatalf("seed %d has the trace of the seed before", s)
			}
			before = once
		}
	})
}
