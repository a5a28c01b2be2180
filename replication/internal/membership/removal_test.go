package membership

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/member"
)

func TestRemovalIsRefusedIfItLeavesNoQuorum(t *testing.T) {
	// A capital is a voter. A always leaves.
	for _, c := range []struct{ members, down, replacement, refusal string }{
		{"A", "", "", "only member"},
		{"Ab", "", "b", ""},
		{"Ab", "b", "", "only voter"},
		{"AB", "", "", ""},
		{"ABC", "", "", ""},
		{"ABC", "A", "", ""},
		{"ABC", "C", "", "1 of 2 voters up, which is no quorum: first bring back or remove C"},
		{"ABCd", "C", "", "no quorum"},
		{"ABCd", "d", "", ""},
		{"ABCDE", "E", "", ""},
		{"ABCDE", "AE", "", ""},
		{"ABCDE", "DE", "", "remove D, E"},
	} {
		var members []member.Membership
		for name := range strings.SplitSeq(c.members, "") {
			members = append(members, member.Membership{ID: member.ID(name), Voter: name < "a"})
		}
		replacement, err := planRemoval(members, "A", func(id member.ID) bool { return !strings.Contains(c.down, string(id)) })
		if string(replacement) != c.replacement || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: replacement %q, error %v", c, replacement, err)
		}
	}
}
