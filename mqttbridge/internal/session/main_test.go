package session_test

import (
	"errors"
	"flag"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

// TestMain sets defaults, which the command line overrides.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.checks", "100"), flag.Set("rapid.steps", "100")); err != nil {
		panic(err)
	}
	proptest.Main(m)
}

// Two large payloads fill an inbox, and one fills a page.
var large = make([]byte, limits.LiveBytes/2)

// oneIn shrinks to false. It mixes the bits because rapid favours small numbers.
func oneIn(t *rapid.T, n uint32, label string) bool {
	drawn := rapid.Uint32().Draw(t, label)
	return drawn != 0 && drawn*0x9e3779b1>>16%n == 0
}

// pathCounts counts the rare paths that a model has taken, over all of its cases.
type pathCounts map[string]int

// require keeps a model from passing because it no longer gets anywhere.
func (reached pathCounts) require(t *testing.T, paths ...string) {
	t.Helper()
	t.Log(reached)
	for _, path := range paths {
		if reached[path] == 0 {
			t.Errorf("no case reached %q", path)
		}
	}
}
