package ident_test

import (
	"cmp"
	"encoding/json"
	"math"
	"testing"

	"github.com/braidmq/braidmq/internal/model/ident"
)

func TestStampsGoByVersionAndThenByOrigin(t *testing.T) {
	rising := []ident.Stamp{{}, {Version: 1, Origin: 1}, {Version: 1, Origin: math.MaxUint64}, {Version: 2, Origin: 1}}
	for i, a := range rising {
		for j, b := range rising {
			if a.Compare(b) != cmp.Compare(i, j) || ident.Epoch(a).Before(ident.Epoch(b)) != (i < j) {
				t.Errorf("%v and %v are out of order", a, b)
			}
		}
	}
}

func TestVersionsSortAsText(t *testing.T) {
	for shift := range 64 {
		if v := ident.Version(1) << shift; (v - 1).String() >= v.String() {
			t.Errorf("%s does not sort before %s", v-1, v)
		}
	}
}

func TestGenerationKeepsAllItsBitsInJSON(t *testing.T) {
	const want = ident.Generation(math.MaxUint64 - 1)
	text, err := json.Marshal(want)
	if err != nil || string(text) != `"fffffffffffffffe"` {
		t.Fatalf("marshalled as %s, error %v", text, err)
	}
	var got ident.Generation
	if err := json.Unmarshal(text, &got); err != nil || got != want {
		t.Errorf("unmarshalled as %s, error %v", got, err)
	}
	if json.Unmarshal([]byte(`"not hex"`), &got) == nil {
		t.Error("unmarshalled text that is no generation")
	}
}

// One release may begin to ship a sealed origin's entries again, and the next may start over. The
// repeats are skipped only if both derive the same incarnation.
func TestSuccessorIsFixed(t *testing.T) {
	const want = "cd2662154e6d76b2" // the start of the SHA-256 of 00 00 00 00 00 00 00 01
	if got := ident.Incarnation(1).Successor().String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Sessions and tokens store sites, so a name must always give the same one.
func TestSiteIsFixed(t *testing.T) {
	const want ident.Site = 0xca978112ca1bbdca // the start of the SHA-256 of "a"
	if got := ident.SiteOf("a"); got != want {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestVersionTellsItsTime(t *testing.T) {
	const at ident.CommitTime = 1_800_000_000_123
	for _, v := range []ident.Version{at.Version(), (at + 1).Version() - 1} {
		if got := v.Time(); !got.Equal(at.Time()) {
			t.Errorf("%s is from %s, want %s", v, got, at.Time())
		}
	}
}
