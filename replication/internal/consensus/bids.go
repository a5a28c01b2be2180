package consensus

import (
	"bytes"
	"cmp"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// bidLife is how long a pre-vote may take to become an election.
const bidLife = 2 * turnLength

// bids lets only one of two candidates that ask each other at once go on. Both would win the
// pre-vote, and then split the vote. It only ever withholds a pre-vote, which is always safe.
type bids struct {
	mu         sync.Mutex
	own, rival bid
}

type bid struct {
	*raft.RequestPreVoteRequest
	at time.Time
}

func (b bid) isLive() bool { return time.Since(b.at) < bidLife }

func compareLogs(a, b *raft.RequestPreVoteRequest) int {
	return cmp.Or(cmp.Compare(a.LastLogTerm, b.LastLogTerm), cmp.Compare(a.LastLogIndex, b.LastLogIndex))
}

// mayAsk is false while a rival that this node would vote for has asked first.
func (b *bids) mayAsk(own *raft.RequestPreVoteRequest) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rival.isLive() && compareLogs(b.rival.RequestPreVoteRequest, own) >= 0 {
		return false
	}
	b.own = bid{own, time.Now()}
	return true
}

// mayAnswer is false if this node has asked too, and has the better log or else the lower ID.
func (b *bids) mayAnswer(rival *raft.RequestPreVoteRequest) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if own := b.own; own.isLive() && cmp.Or(compareLogs(own.RequestPreVoteRequest, rival), bytes.Compare(rival.ID, own.ID)) > 0 {
		return false
	}
	b.rival = bid{rival, time.Now()}
	return true
}
