package acl_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/model/topic"
)

func TestHistoryNeedsItsOwnRuleAndThePlainOne(t *testing.T) {
	// starts is about the filter a/#, and gets about the topic a/c.
	for _, c := range []struct {
		rules        string
		starts, gets bool
	}{
		{"topic #", false, false},
		{"topic #;topic +/#;pattern %c/#", false, false},
		{"topic #;topic write $replay/#", false, false},
		{"topic #;topic read $replay/b/#", false, false},
		{"topic read a/#;topic read $replay/a/#", true, true},
		{"topic read a/#;topic $replay/#", true, true},
		{"topic read $replay/a/#", true, false},
		{"topic read a/#;topic read $replay/a/c", false, true},
		{"topic read a/c;topic read $replay/a/c", true, true},
		{"topic read a/#;topic read $replay/#;topic deny a/c", true, false},
		{"pattern read a/#;topic read $replay/#;pattern deny a/c", true, false},
		{"topic read a/#;topic read $replay/#;topic deny $replay/a/c", true, false},
		{"topic read a/#;pattern read $replay/#;pattern deny $replay/a/c", true, false},
		{"pattern read a/%u;pattern read $replay/a/%u", true, true},
	} {
		rights := parse(t, "user c\n"+strings.ReplaceAll(c.rules, ";", "\n")).For(acl.Client{User: "c", ID: "$replay"})
		if starts, gets := rights.MayStartReplay("a/#"), rights.MayReplay("a/c"); starts != c.starts || gets != c.gets {
			t.Errorf("%s: the replay starts: %t, and gets the topic: %t", c.rules, starts, gets)
		}
	}
	if !parse(t, "topic read a\ntopic deny $replay/a").For(acl.Client{}).MayRead("a") {
		t.Error("a deny of history denies live messages")
	}
}

func TestMayStartReplayAgreesWithTryingEveryTopic(t *testing.T) {
	names, filter := universe(), filters("+", "a", "", "$s")
	starts := []string{"topic read ", "pattern read ", "pattern deny ", "topic deny ", "topic read $replay/", "pattern read $replay/", "topic deny $replay/"}
	rapid.Check(t, func(t *rapid.T) {
		var lines, allowed, spokenOf []string
		for range rapid.IntRange(2, 8).Draw(t, "rules") {
			start, f := rapid.SampledFrom(starts).Draw(t, "start"), filter.Draw(t, "filter")
			if lines = append(lines, start+f); strings.Contains(start, "$replay") {
				spokenOf = append(spokenOf, f)
			}
			if strings.Contains(start, "read $replay") {
				allowed = append(allowed, f)
			}
		}
		rights := parse(t, strings.Join(lines, "\n")).For(acl.Client{ID: "c"})
		matches := func(filters []string, name string) bool {
			return slices.ContainsFunc(filters, func(f string) bool { return topic.Match(f, name) })
		}
		for _, wanted := range rapid.SliceOfN(filter, 10, 10).Draw(t, "wanted") {
			var some, lacking bool
			for _, name := range names {
				if topic.Match(wanted, name) {
					some, lacking = some || matches(allowed, name), lacking || rights.MayRead(name) && !matches(spokenOf, name)
				}
			}
			if got := rights.MayStartReplay(wanted); got != (some && !lacking) {
				t.Fatalf("%s: got %t", wanted, got)
			}
		}
	})
}
