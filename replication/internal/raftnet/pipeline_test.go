package raftnet

import (
	"testing"
	"testing/synctest"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
)

// follower records what a pipeline sends.
type follower struct {
	raft.AppendPipeline
	received chan request
}

type request struct{ Previous, PreviousTerm, Entries, Commit uint64 }

func (f follower) AppendEntries(req *raft.AppendEntriesRequest, _ *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	f.received <- request{req.PrevLogEntry, req.PrevLogTerm, uint64(len(req.Entries)), req.LeaderCommitIndex}
	return nil, nil
}

func (follower) Consumer() <-chan raft.AppendFuture { return nil }
func (follower) Close() error                       { return nil }

func TestCommitNoticeCoversOnlyWhatWasSentAndCommittedInThisTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const term = 5
		trans := &Transport{config: Config{DiskProblem: func() error { return nil }}, pipelines: map[*pipeline]struct{}{}}
		f := follower{received: make(chan request, 10)}
		p := trans.newPipeline(f, "b")
		defer p.Close()
		send := func(previous, commit uint64) {
			entries := []*raft.Log{{Index: previous + 1, Term: term}, {Index: previous + 2, Term: term}}
			req := &raft.AppendEntriesRequest{Term: term, PrevLogEntry: previous, PrevLogTerm: term, Entries: entries, LeaderCommitIndex: commit}
			if _, err := p.AppendEntries(req, nil); err != nil {
				t.Fatal(err)
			}
		}
		expect := func(why string, want ...request) {
			t.Helper()
			synctest.Wait()
			var got []request
			for len(f.received) > 0 {
				got = append(got, <-f.received)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s (-want +got):\n%s", why, diff)
			}
		}

		trans.Announce(term, 10)
		expect("nothing was sent yet")
		send(10, 10)
		expect("the entries carry the commit", request{10, term, 2, 10})
		trans.Announce(term, 11)
		expect("a new commit", request{12, term, 0, 11})
		trans.Announce(term, 14)
		expect("a commit beyond what was sent", request{12, term, 0, 12})
		send(12, 12)
		expect("entries that the others have committed", request{12, term, 2, 12}, request{14, term, 0, 14})
		send(14, 14)
		trans.Announce(term+1, 16)
		expect("a later leader's commit says nothing of these entries", request{14, term, 2, 14})
	})
}

func TestTwoNodesAreAQuorumOnlyAsVotersAmongThreeAtMost(t *testing.T) {
	// Capitals vote. A leads, and B follows.
	for members, want := range map[string]bool{
		"AB": true, "ABC": true, "ABCde": true, "Ab": true,
		"ABCD": false, "ABCDE": false, "AbC": false, "AbCD": false, "aBC": false, "BCD": false, "ACD": false, "": false,
	} {
		var voters []member.ID
		for _, name := range members {
			if unicode.IsUpper(name) {
				voters = append(voters, member.ID(name))
			}
		}
		if got := areQuorum(voters, "A", "B"); got != want {
			t.Errorf("among %q: %v, want %v", members, got, want)
		}
	}
}
