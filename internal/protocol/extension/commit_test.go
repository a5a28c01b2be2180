package extension_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/internal/testkit/proptest"
)

func TestMain(m *testing.M) { proptest.Main(m) }

func TestMergedRangesAreFewestAndHoldJustTheirNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const span = 24
		base := rapid.SampledFrom([]ident.Position{1, 1 << 53, math.MaxUint64 - span}).Draw(t, "base")
		var numbers []ident.Position
		for _, offset := range rapid.SliceOf(rapid.IntRange(0, span)).Draw(t, "offsets") {
			numbers = append(numbers, base+ident.Position(offset))
		}
		sent := extension.CommitRequest{Positions: extension.Merge(slices.Clone(numbers))}
		got, err := extension.ParseRequest(sent.Encode())
		if err != nil {
			t.Fatalf("%s: %v", sent.Encode(), err)
		}
		runs := 0
		for i := range ident.Position(span + 3) {
			n := base - 1 + i
			want := slices.Contains(numbers, n)
			if got.Positions.Contains(n) != want {
				t.Fatalf("%v is wrong about %d", got.Positions, n)
			}
			if want && !slices.Contains(numbers, n-1) {
				runs++
			}
		}
		if len(got.Positions) != runs {
			t.Fatalf("%v for %d runs", got.Positions, runs)
		}
	})
}

// The texts are spelt out because other clients write and read them.
var requests = map[string]extension.CommitRequest{
	`{}`: {},
	`{"deliveries":[[1,40],[41,41]],"positions":[[9731,18446744073709551615]]}`: {
		Deliveries: extension.Ranges[extension.Serial]{{1, 40}, {41, 41}}, Positions: extension.Ranges[ident.Position]{{9731, math.MaxUint64}},
	},
	`{"group":"$share/g/t","release":[{"lane":0,"grant":812},{"lane":255,"grant":9}]}`: {
		Group: "$share/g/t", Release: []extension.Grant{{Lane: 0, Grant: 812}, {Lane: 255, Grant: 9}},
	},
}

func TestBodiesHaveTheirDocumentedForm(t *testing.T) {
	for text, want := range requests {
		got, err := extension.ParseRequest([]byte(" " + text + "\n"))
		if diff := cmp.Diff(want, got); err != nil || diff != "" || string(want.Encode()) != text {
			t.Errorf("%s is encoded as %s, and read with error %v (-want +got):\n%s", text, want.Encode(), err, diff)
		}
	}
	notice := extension.GrantNotice{Group: "g", Grants: []extension.Grant{{Lane: 0, Grant: 812}, {Lane: 1, Grant: 812, Stop: true}}}
	if got := string(notice.Encode()); got != `{"group":"g","grants":[{"lane":0,"grant":812},{"lane":1,"grant":812,"stop":true}]}` {
		t.Errorf("a notice is %s", got)
	}
}

var refusals = map[string]string{
	``:                                     "JSON object",
	`null`:                                 "JSON object",
	`[[1,2]]`:                              "JSON object",
	`{"positions":[[1,2]]`:                 "JSON object",
	`{} {}`:                                "nothing after it",
	`{}]`:                                  "nothing after it",
	`{"offsets":[[1,2]]}`:                  "offsets",
	`{"release":[{"lane":1,"after":2}]}`:   "after",
	`{"release":[{"lane":256,"grant":1}]}`: "256",
	`{"positions":[[-1,2]]}`:               "-1",
	`{"positions":[[1,2.5]]}`:              "2.5",
	`{"positions":[1,2]}`:                  "JSON object",
	`{"positions":[[1]]}`:                  "pairs",
	`{"positions":[null]}`:                 "pairs",
	`{"positions":[[1,2,3]]}`:              "pairs",
	`{"positions":[[0,2]]}`:                "pairs",
	`{"positions":[[2,1]]}`:                "pairs",
	`{"positions":[[1,2],[2,3]]}`:          "pairs",
	`{"deliveries":[[5,6],[1,2]]}`:         "pairs",
}

func TestRequestThatIsNotUnderstoodIsRefused(t *testing.T) {
	for text, want := range refusals {
		if _, err := extension.ParseRequest([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v, want %q", text, err, want)
		}
	}
	largest := []byte("{}" + strings.Repeat(" ", limits.CommitBytes-2))
	if _, err := extension.ParseRequest(largest); err != nil {
		t.Error(err)
	}
	if _, err := extension.ParseRequest(append(largest, ' ')); err == nil {
		t.Error("a request over the limit was taken")
	}
}

func FuzzParseRequest(f *testing.F) {
	for text := range requests {
		f.Add([]byte(text))
	}
	for text := range refusals {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		first, err := extension.ParseRequest(payload)
		if err != nil || len(first.Encode()) > limits.CommitBytes {
			return
		}
		for _, r := range first.Positions {
			if !first.Positions.Contains(r[0]) || !first.Positions.Contains(r[1]) {
				t.Errorf("%v lacks an end of %v", first.Positions, r)
			}
		}
		second, err := extension.ParseRequest(first.Encode())
		if diff := cmp.Diff(first, second, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("encoded again: error %v (-first +second):\n%s", err, diff)
		}
	})
}
