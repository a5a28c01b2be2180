package raftnet

import (
	"bytes"
	"cmp"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// ElectionTimeout replaces a silent leader in under a second, and outlasts the pauses of a busy but healthy node.
	ElectionTimeout = 500 * time.Millisecond
	// turnLength is the time between the elections of two voters that may be rivals. It is longer than a vote takes.
	turnLength = 60 * time.Millisecond
	// preVoteLife is how long a pre-vote may take to become an election.
	preVoteLife = 2 * turnLength
)

// RequestPreVote refuses the pre-votes that Raft's own timer asks for, since the Elector holds them.
func (*Transport) RequestPreVote(raft.ServerID, raft.ServerAddress, *raft.RequestPreVoteRequest, *raft.RequestPreVoteResponse) error {
	return nil
}

// passAsVoter gives a candidate the ID of a known voter, so that Raft judges it by its log alone, even if this node has
// missed its promotion. Raft uses the ID only for that check, and records a vote under the candidate's address. A
// removed node still loses its pre-vote, because its log lacks the removal.
func (t *Transport) passAsVoter(candidate *raft.RPCHeader) {
	if voters := Voters(t.raft.Load()); len(voters) > 0 {
		candidate.ID = []byte(voters[0])
	}
}

// preVotes breaks the tie between two candidates that ask each other at once, and would split the vote. It only ever
// withholds a pre-vote, which is always safe.
type preVotes struct {
	mu sync.Mutex
	// own is this node's last request, and rival is the last one that it let through to Raft.
	own, rival preVote
}

type preVote struct {
	*raft.RequestPreVoteRequest
	at time.Time
}

func (p preVote) isLive() bool { return time.Since(p.at) < preVoteLife }

// mayAsk is false while a rival that this node would vote for has asked first.
func (p *preVotes) mayAsk(own *raft.RequestPreVoteRequest) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rival.isLive() && compareLogs(p.rival.RequestPreVoteRequest, own) >= 0 {
		return false
	}
	p.own = preVote{own, time.Now()}
	return true
}

// mayAnswer is false if this node has asked too, and has the better log, or the same log and the lower ID.
func (p *preVotes) mayAnswer(rival *raft.RequestPreVoteRequest) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if own := p.own; own.isLive() && cmp.Or(compareLogs(own.RequestPreVoteRequest, rival), bytes.Compare(rival.ID, own.ID)) > 0 {
		return false
	}
	p.rival = preVote{rival, time.Now()}
	return true
}

func compareLogs(a, b *raft.RequestPreVoteRequest) int {
	return cmp.Or(cmp.Compare(a.LastLogTerm, b.LastLogTerm), cmp.Compare(a.LastLogIndex, b.LastLogIndex))
}
