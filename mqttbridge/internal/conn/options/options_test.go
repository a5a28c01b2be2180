package options

import (
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

var cases = []struct {
	user    []string
	filter  string
	want    Subscribe
	pattern string
	refusal string
}{
	{filter: "a/#", pattern: "a/#"},
	{user: []string{"from", "x", "braid", "x", "Braid-From", "x"}, filter: "a", pattern: "a"},
	{user: []string{"braid-from", "10m", "braid-last", "5"}, filter: "a", want: Subscribe{From: "10m", Last: "5"}, pattern: "a"},
	{user: []string{"braid-meta", "false", "braid-meta", "false"}, filter: "a", want: Subscribe{Meta: "false"}, pattern: "a"},
	{
		user: []string{"braid-meta", "true", "braid-late", "skip", "braid-order", "topic"}, filter: "$share/g/a",
		want: Subscribe{Meta: "true", Late: "skip", Order: "topic"}, pattern: "$share/g/a",
	},
	{filter: "$replay/from=10m,last=5,late=skip,meta=true/a/+", want: Subscribe{From: "10m", Last: "5", Late: "skip", Meta: "true"}, pattern: "a/+"},
	{filter: "$replay/from=2026-01-02T03:04:05Z/#", want: Subscribe{From: "2026-01-02T03:04:05Z"}, pattern: "#"},
	{filter: "$replay/last=1//", want: Subscribe{Last: "1"}, pattern: "/"},
	{filter: "$replay/last=1/$SYS/a", want: Subscribe{Last: "1"}, pattern: "$SYS/a"},
	{user: []string{"braid-last", "1", "braid-meta", "true"}, filter: "$replay/last=1/a", want: Subscribe{Last: "1", Meta: "true"}, pattern: "a"},
	{filter: "$replays/last=1/a", pattern: "$replays/last=1/a"},
	{filter: "a/$replay/last=1/b", pattern: "a/$replay/last=1/b"},

	{user: []string{"braid-form", "10m"}, filter: "a", refusal: `unknown option "form"`},
	{user: []string{"braid-", "x", "braid-last", "1"}, filter: "a", refusal: `unknown option ""`},
	{user: []string{"braid-from", ""}, filter: "a", refusal: "braid-from must be a value"},
	{user: []string{"braid-meta", "TRUE"}, filter: "a", refusal: `braid-meta must be true or false, not "TRUE"`},
	{user: []string{"braid-late", "true"}, filter: "a", refusal: "braid-late must be skip"},
	{user: []string{"braid-order", "any"}, filter: "$share/g/a", refusal: "braid-order must be topic"},
	{user: []string{"braid-last", "1", "braid-last", "2"}, filter: "a", refusal: "braid-last is given twice"},
	{user: []string{"braid-last", "1"}, filter: "$replay/last=2/a", refusal: "braid-last is given twice"},
	{filter: "$replay/last/a", refusal: "braid-last must be a value"},
	{filter: "$replay/last=1,/a", refusal: `unknown option ""`},
	{filter: "$replay//a", refusal: `unknown option ""`},
	{filter: "$replay/sensors/#", refusal: `unknown option "sensors"`},
	{filter: "$replay", refusal: "$replay/options/filter"},
	{filter: "$replay/#", refusal: "$replay/options/filter"},
	{filter: "$replay/last=1/", refusal: "$replay/options/filter"},
	{filter: "$replay/last=1/$replay/last=1/a", refusal: "$replay/options/filter"},
	{filter: "$share/g/$replay/last=1/a", refusal: "$replay/options/filter"},
	{filter: "$replay/last=1/$share/g/a", refusal: "cannot replay"},
	{filter: "$replay/meta=true/$share/+", refusal: "cannot replay"},
	{user: []string{"braid-from", "earliest"}, filter: "$share/g/a", refusal: "cannot replay"},
	{user: []string{"braid-last", "1"}, filter: "$share/g/a", refusal: "cannot replay"},
}

func read(filter string, user ...string) (Subscribe, string, error) {
	o, err := ParseSubscribe(mqtttest.UserProperties(user...))
	if err != nil {
		return o, "", err
	}
	return o.With(filter)
}

func TestOptions(t *testing.T) {
	for _, c := range cases {
		got, pattern, err := read(c.filter, c.user...)
		switch {
		case c.refusal == "" && (err != nil || got != c.want || pattern != c.pattern):
			t.Errorf("%s with %q: got %+v on %q and %v, want %+v on %q", c.filter, c.user, got, pattern, err, c.want, c.pattern)
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)):
			t.Errorf("%s with %q: got %v, want %q", c.filter, c.user, err, c.refusal)
		}
	}
}

// The codec checks a filter with its prefix on, and apply relies on what is left of it.
func FuzzOptions(f *testing.F) {
	for _, c := range cases {
		user := slices.Concat(c.user, []string{"", ""})
		f.Add(c.filter, user[0], user[1])
	}
	f.Fuzz(func(t *testing.T, filter, key, value string) {
		if topic.CheckFilter(filter) != nil {
			return
		}
		o, pattern, err := read(filter, key, value)
		if err != nil {
			if len(err.Error()) > 600 {
				t.Fatalf("the reason grows with the input: %v", err)
			}
			return
		}
		if err := topic.CheckFilter(pattern); err != nil {
			t.Fatalf("subscribes to %q: %v", pattern, err)
		}
		if _, shared := topic.Shared(pattern); shared && o.Replay().Any() {
			t.Fatalf("%q is to replay %+v", pattern, o)
		}
		for _, spelling := range []string{filter, pattern} {
			if _, left := SplitReplay(spelling); left != pattern {
				t.Fatalf("subscribes to %q, and %q unsubscribes from %q", pattern, spelling, left)
			}
		}
		// A filter's own words mean what the properties of the same names do.
		user := []string{key, value}
		if words, _ := SplitReplay(filter); words != "" {
			for word := range strings.SplitSeq(words, ",") {
				name, value, _ := strings.Cut(word, "=")
				user = append(user, extension.Prefix+name, value)
			}
		}
		if same, _, err := read(pattern, user...); err != nil || same != o {
			t.Fatalf("got %+v, and from properties %+v and %v", o, same, err)
		}
	})
}
