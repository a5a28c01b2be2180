package state_test

import (
	"slices"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
)

const universe = 8

// set has bit n for seq n.
type set uint

func (s set) has(seq ident.Seq) bool { return s>>seq&1 != 0 }

func (s set) ranges() (ranges state.Ranges) {
	for seq := ident.Seq(1); seq <= universe; seq++ {
		switch {
		case !s.has(seq):
		case s.has(seq - 1):
			ranges[len(ranges)-1].Last = seq
		default:
			ranges = append(ranges, state.Range{First: seq, Last: seq})
		}
	}
	return ranges
}

func TestRangesAreASet(t *testing.T) {
	for s := set(0); s < 2<<universe; s += 2 {
		var count uint64
		for seq := ident.Seq(1); seq <= universe; seq++ {
			if s.ranges().Contains(seq) != s.has(seq) {
				t.Fatalf("%v is wrong about containing %d", s.ranges(), seq)
			}
			if s.has(seq) {
				count++
			} else if got, want := s.ranges().With(seq), (s | 1<<seq).ranges(); !slices.Equal(got, want) {
				t.Fatalf("%v with %d is %v, want %v", s.ranges(), seq, got, want)
			}
		}
		if got := s.ranges().Count(); got != count {
			t.Fatalf("%v counts %d", s.ranges(), got)
		}
	}
}

func TestAppendAddsARangeAbove(t *testing.T) {
	for s := set(0); s < 1<<5; s += 2 {
		for first := ident.Seq(5); first <= universe; first++ {
			for last := first; last <= universe; last++ {
				want := (s | (2<<last - 1<<first)).ranges()
				if got := s.ranges().Append(state.Range{First: first, Last: last}); !slices.Equal(got, want) {
					t.Fatalf("%v and then %d-%d is %v, want %v", s.ranges(), first, last, got, want)
				}
			}
		}
	}
}

func TestServedIsWhatOneSiteAcknowledgedAlone(t *testing.T) {
	sites := state.SiteLookup(func(i ident.Incarnation) ident.Site { return ident.Site(i >> 4) })
	served := token.ServedByIsland{Site: 0xa, Through: 9}
	for name, c := range map[string]struct {
		stamp        ident.Stamp
		awaits, want bool
	}{
		"the last":             {stamp: ident.Stamp{Version: 9, Origin: 0xa2}, want: true},
		"an earlier run's":     {stamp: ident.Stamp{Version: 1, Origin: 0xa1}, want: true},
		"a newer one":          {stamp: ident.Stamp{Version: 10, Origin: 0xa2}},
		"another node's":       {stamp: ident.Stamp{Version: 1, Origin: 0xb1}},
		"one left to a quorum": {stamp: ident.Stamp{Version: 1, Origin: 0xa2}, awaits: true},
	} {
		if sites.WasServed(&state.Message{Stamp: c.stamp, Publish: entry.Publish{AwaitsQuorum: c.awaits}}, served) != c.want {
			t.Errorf("%s: Served is not %t", name, c.want)
		}
	}
	if sites.WasServed(&state.Message{Stamp: ident.Stamp{Origin: ident.Cluster}}, token.ServedByIsland{}) {
		t.Error("the cluster's will, which has no site, counts as served by none")
	}
}

func TestGapsAreWhatIsNeitherAppliedNorHeld(t *testing.T) {
	// With seq 2 applied, seq 3 cannot be held: it would have been applied.
	const aboveMark = set(2<<universe - 1<<3)
	for held := set(0); held < 2<<universe; held += 1 << 4 {
		o := state.Origin{AppliedThrough: 2, Highest: universe, Held: held.ranges()}
		if got, want := o.Gaps(), (aboveMark &^ held).ranges(); !slices.Equal(got, want) {
			t.Fatalf("holding %v, the gaps are %v, want %v", o.Held, got, want)
		}
	}
}

// An origin trims its log by this, and ships again whatever was not applied.
func TestLostEntryIsNotApplied(t *testing.T) {
	o := state.Origin{AppliedThrough: 4, Sealed: true, Lost: state.Ranges{{First: 2, Last: 3}}}
	for seq, want := range map[ident.Seq]bool{1: true, 2: false, 3: false, 4: true, 5: false} {
		if o.Applied(seq) != want {
			t.Errorf("Applied(%d) is not %t", seq, want)
		}
	}
}

func TestCopiesShareNoMemory(t *testing.T) {
	o := state.Origin{Held: state.Ranges{{First: 2, Last: 2}}}
	clone := o.Clone()
	if o.Held = o.Held.With(3); clone.Held.Contains(3) {
		t.Error("a clone follows its origin's gap buffer")
	}

	batch := []byte("ab")
	detached := (&state.Message{Publish: entry.Publish{Properties: batch[:1], Payload: batch[1:]}}).Detach()
	if clear(batch); string(detached.Properties) != "a" || string(detached.Payload) != "b" {
		t.Error("a detached message still points into its batch")
	}
}
