package raftlog

import (
	"errors"
	"testing"
)

// Raft stores a vote's term and then its candidate. It repeats a stored vote without a look at the candidate's log.
func TestHalfStoredVoteIsNoVoteForTheEarlierCandidate(t *testing.T) {
	t.Parallel()
	p := newFollower(t)
	if !p.votes(1, entryID{}) {
		t.Fatal("the node does not vote")
	}
	p.send(2, entryID{}, 5, 5)
	must(t, p.raft.Shutdown().Error())
	// These are the writes of a vote for another node in term 3, up to a crash or a full disk.
	must(t, errors.Join(p.log.SetUint64([]byte(CurrentTermKey), 3), p.log.SetUint64([]byte(voteTermKey), 3), p.log.Close()))
	p.log = openTestLog(t, p.log.path)
	if p.start(); p.votes(3, entryID{1, 1}) {
		t.Error("the node voted for a candidate that lacks committed entries")
	}
	if !p.votes(4, entryID{2, 5}) {
		t.Error("the node does not vote in the next term")
	}
}
