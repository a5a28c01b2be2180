package unmatched_test

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

const filter = "+/alarm"

func expectSkip(t *testing.T, c *unmatched.Cache, name, want string) {
	t.Helper()
	if got := c.Skip(filter, name); got != want {
		t.Errorf("from %q it skips to %q, want %q", name, got, want)
	}
}

func TestRangesThatTouchAreJoinedAndAMatchBetweenThemIsNot(t *testing.T) {
	var c unmatched.Cache
	c.Record(filter, unmatched.Range{After: "d", Through: "f"}, 0)
	c.Record(filter, unmatched.Range{After: "g/alarm", Through: "k"}, 0)
	c.Record(filter, unmatched.Range{After: "a", Through: "d"}, 0)
	c.Record(filter, unmatched.Range{After: "e", Through: "g"}, 0)
	expectSkip(t, &c, "a", "a")
	expectSkip(t, &c, "b", "g")
	expectSkip(t, &c, "g/alarm", "g/alarm")
	expectSkip(t, &c, "h", "k")
}

func TestNewMatchEndsOnlyItsOwnRange(t *testing.T) {
	var c unmatched.Cache
	c.Record(filter, unmatched.Range{After: "a", Through: "d"}, 0)
	c.Record(filter, unmatched.Range{After: "m", Through: "p"}, 0)
	c.Add("n/other", 1)
	c.Add("c/alarm", 2)
	expectSkip(t, &c, "b", "b")
	expectSkip(t, &c, "n", "p")
}

func TestRangeFromAnOlderViewIsIgnored(t *testing.T) {
	var c unmatched.Cache
	whole := unmatched.Range{After: "a", Through: "z"}
	c.Add("c/alarm", 5) // The filter is not known yet.
	c.Record(filter, whole, 4)
	expectSkip(t, &c, "b", "b")
	c.Add("d/alarm", 7)
	c.Record(filter, whole, 6)
	expectSkip(t, &c, "b", "b")
	c.Add("e/other", 9)
	c.Record(filter, unmatched.Range{After: "e", Through: "z"}, 7)
	expectSkip(t, &c, "f", "z")
}

func TestCacheStartsAgainAtItsLimit(t *testing.T) {
	var c unmatched.Cache
	c.Record(filter, unmatched.Range{After: "a", Through: "z"}, 0)
	c.Record("+/long", unmatched.Range{Through: strings.Repeat("x", limits.UnmatchedBytes)}, 0)
	c.Record(filter, unmatched.Range{After: "m", Through: "p"}, 0)
	expectSkip(t, &c, "b", "b")
	expectSkip(t, &c, "n", "p")
}
