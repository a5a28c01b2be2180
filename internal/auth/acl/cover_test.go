package acl_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/model/topic"
)

func TestMayReadAll(t *testing.T) {
	for _, c := range []struct {
		rules, filter string
		want          bool
	}{
		{"topic read a/#", "a/+/b", true},
		{"topic write a/#", "a/b", false},
		{"topic read a/+/#", "a/#", false},
		{"topic read a/+/#;topic read a", "a/#", true},
		{"topic read a;topic read a/+;topic read a/+/+", "a/#", false},
		{"topic read +/#", "#", true},
		{"topic read /+/#", "/#", true}, // no topic is empty
		{"topic read #", "$a/#", false},
		{"topic read #;topic deny $a/#", "#", true},
		{"topic read #;topic deny +/$a", "#", false},
		{"topic read #;topic deny a/b/c/d", "+/b/#", false},
		{"topic read #;topic deny a/b/c/d", "+/b/+", true},
		{"pattern read #;pattern deny +/%c", "a/+", false},
		{"pattern read #;pattern deny +/%c;topic read a/c", "a/+", true},
	} {
		if got := parse(t, strings.ReplaceAll(c.rules, ";", "\n")).For(acl.Client{ID: "c"}).MayReadAll(c.filter); got != c.want {
			t.Errorf("%s under %s: got %t", c.filter, c.rules, got)
		}
	}
}

// universe is every topic that could tell filters apart: one level deeper than they go, and
// with a level that they never name.
func universe() (names []string) {
	levels := []string{"a", "", "$s", "other"}
	for last, depth := levels, 1; depth <= 4; depth++ {
		names = append(names, last...)
		var next []string
		for _, name := range last {
			for _, level := range levels {
				next = append(next, name+"/"+level)
			}
		}
		last = next
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func filters(levels ...string) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		drawn := rapid.SliceOfN(rapid.SampledFrom(levels), 1, 3).Draw(t, "levels")
		if rapid.Bool().Draw(t, "open") {
			drawn[len(drawn)-1] = "#"
		}
		return strings.Join(drawn, "/")
	}).Filter(func(filter string) bool { return filter != "" })
}

func TestMayReadAllAgreesWithTryingEveryTopic(t *testing.T) {
	names, filter := universe(), filters("+", "a", "", "$s")
	rule := rapid.Custom(func(t *rapid.T) string {
		starts := []string{"topic read ", "pattern read ", "pattern deny ", "topic deny ", "topic write "}
		return rapid.SampledFrom(starts).Draw(t, "start") + filter.Draw(t, "filter")
	})
	rapid.Check(t, func(t *rapid.T) {
		rights := parse(t, strings.Join(rapid.SliceOfN(rule, 2, 8).Draw(t, "rules"), "\n")).For(acl.Client{ID: "c"})
		denied := slices.DeleteFunc(slices.Clone(names), rights.MayRead)
		for _, wanted := range rapid.SliceOfN(filter, 30, 30).Draw(t, "wanted") {
			want := !slices.ContainsFunc(denied, func(name string) bool { return topic.Match(wanted, name) })
			if got := rights.MayReadAll(wanted); got != want {
				t.Fatalf("%s: got %t", wanted, got)
			}
		}
	})
}

// A back end reads all, and writes to some sites, lines, machines and so on. A search through
// every combination of the named levels would not end.
func TestMayReadAllDoesNotMultiplyTheLevelsThatRulesName(t *testing.T) {
	text := "topic read plant/#\npattern deny plant/+/+/secret/#\n"
	for depth := range 8 {
		for i := range 50 {
			text += fmt.Sprintf("topic write plant/%sname%d/#\n", strings.Repeat("+/", depth), i)
		}
	}
	if !parse(t, text).For(acl.Client{ID: "c"}).MayReadAll("plant/#") {
		t.Error("plant/# is denied")
	}
}

func TestPatternsActAsTopicLinesWithTheNamesFilledIn(t *testing.T) {
	names, name := universe(), rapid.SampledFrom([]string{"a", "s", "$s", "other", "a/a", "a/", "%c"})
	filter := filters("+", "a", "", "$s", "%u", "%c", "$%u", "%%c", "%u%c", "%")
	rule := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"read ", "write ", "deny "}).Draw(t, "access") + filter.Draw(t, "filter")
	})
	rapid.Check(t, func(t *rapid.T) {
		client := acl.Client{User: name.Draw(t, "user"), ID: name.Draw(t, "id"), Authenticated: true}
		var patterns, filled string
		for _, r := range rapid.SliceOfN(rule, 1, 8).Draw(t, "rules") {
			patterns += "pattern " + r + "\n"
			if !strings.Contains(r, "%c") || !strings.Contains(client.ID, "/") || strings.HasPrefix(r, "deny") {
				filled += "topic " + strings.NewReplacer("%u", client.User, "%c", client.ID).Replace(r) + "\n"
			}
		}
		got, want := parse(t, patterns).For(client), parse(t, filled).For(acl.Client{})
		for _, name := range names {
			if may(got, name) != may(want, name) {
				t.Fatalf("%s: got %q, want %q", name, may(got, name), may(want, name))
			}
		}
		if wanted := filters("+", "a", "", "$s").Draw(t, "wanted"); got.MayReadAll(wanted) != want.MayReadAll(wanted) {
			t.Fatalf("all of %s: got %t", wanted, got.MayReadAll(wanted))
		}
	})
}
