package membership

import (
	"slices"
	"testing"
)

func TestSeedIsUnansweredUntilEveryNodeBehindItHasAnswered(t *testing.T) {
	const a4, b4, a6, b6 = "192.0.2.1:7883", "192.0.2.2:7883", "[2001:db8::1]:7883", "[2001:db8::2]:7883"
	for name, c := range map[string]struct{ addrs, answered, want []string }{
		"a name that does not resolve":     {want: []string{"peers:7883 (no such name)"}},
		"one pod of two":                   {addrs: []string{a4, b4}, answered: []string{a4}, want: []string{b4}},
		"every pod":                        {addrs: []string{a4, b4}, answered: []string{a4, b4}},
		"every pod in one family":          {addrs: []string{a4, b4, a6, b6}, answered: []string{a6, b6}},
		"one pod of two in both families":  {addrs: []string{a4, b4, a6, b6}, answered: []string{a4, a6}, want: []string{b4, b6}},
		"the family that lists fewer pods": {addrs: []string{a4, b4, a6}, answered: []string{a4, a6}, want: []string{b4}},
		"a node that advertises the name":  {addrs: []string{a4, b4}, answered: []string{a4, "peers:7883"}},
	} {
		answered := map[string]bool{}
		for _, addr := range c.answered {
			answered[addr] = true
		}
		if got := (seed{name: "peers:7883", addrs: c.addrs}).unanswered(answered); !slices.Equal(got, c.want) {
			t.Errorf("%s: %q are unanswered, want %q", name, got, c.want)
		}
	}
}
