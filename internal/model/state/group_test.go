package state_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
)

var byPosition, byTopic = state.Routing{}, state.Routing{Ordered: true}

func laneOf(r state.Routing, topic string, p ident.Position) ident.Lane {
	return r.Lane(&state.Message{Publish: entry.Publish{Topic: topic}, Position: p})
}

// Stored cursors, and the members on other nodes, count on these very lanes.
func TestLanesAreThoseOfFormat1(t *testing.T) {
	switched := state.Routing{Ordered: true, After: 2}
	for _, c := range []struct {
		routing  state.Routing
		topic    string
		position ident.Position
		want     ident.Lane
	}{
		{byPosition, "t", 1, 158},
		{byPosition, "u", 2, 60},
		{byPosition, "t", 1 << 40, 74},
		{byTopic, "t", 1, 53},
		{byTopic, "t", 1 << 40, 53},
		{byTopic, "123456789", 1, 240},
		{switched, "t", 2, 60},
		{switched, "t", 3, 53},
	} {
		if got := laneOf(c.routing, c.topic, c.position); got != c.want {
			t.Errorf("%+v puts %q at %d in lane %d, want %d", c.routing, c.topic, c.position, got, c.want)
		}
	}
}

// checkSpread wants each of so many runs of lanes, as they are assigned to members, to
// get between half and twice its share of the messages.
func checkSpread(t *testing.T, what string, runs, messages int, lane func(i int) ident.Lane) {
	t.Helper()
	counts := make([]int, runs)
	for i := range messages {
		counts[int(lane(i))*runs/ruleset.Lanes]++
	}
	if least, most, share := slices.Min(counts), slices.Max(counts), messages/runs; least < share/2 || most > share*2 {
		t.Errorf("%s: %d members get from %d to %d of %d messages", what, runs, least, most, messages)
	}
}

// A group that matches one of n topics, which are published to in turn, sees every nth position.
func TestPositionsSpreadAtEveryStride(t *testing.T) {
	for stride := 1; stride <= 1024; stride++ {
		lane := func(i int) ident.Lane { return laneOf(byPosition, "t", ident.Position(1+i*stride)) }
		what := fmt.Sprint("stride ", stride)
		checkSpread(t, what, 8, 4096, lane)
		if stride <= 16 || stride&(stride-1) == 0 {
			checkSpread(t, what, 4, 64, lane)
			checkSpread(t, what, ruleset.Lanes, 4096, lane)
		}
	}
}

func TestTopicsSpread(t *testing.T) {
	for _, format := range []string{"%d", "devices/%d/state", "site/a/sensor-%06x"} {
		lane := func(i int) ident.Lane { return laneOf(byTopic, fmt.Sprintf(format, i), 1) }
		checkSpread(t, format, 4, 100, lane)
		checkSpread(t, format, ruleset.Lanes, 20_000, lane)
	}
}
