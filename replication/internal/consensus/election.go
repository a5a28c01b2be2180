package consensus

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Left alone, a follower looks at its timer so seldom that it may take three timeouts to miss
// its leader, and a candidate that asks too early or together with another waits two more.
const (
	// silenceLimit is when a follower is made to look.
	silenceLimit = electionTimeout * 3 / 2
	// turnLength separates the voters' bids, by more than a vote takes.
	turnLength = 60 * time.Millisecond
	askAgain   = turnLength / 2
)

// Term is the latest that this node knows of.
func (g *Group) Term() member.Term { return member.Term(g.raft.CurrentTerm()) }

// watchSilence has a follower miss its leader after silenceLimit.
func (g *Group) watchSilence() {
	for pause := silenceLimit; wake.Sleep(g.ctx, pause); {
		if pause = silenceLimit - time.Since(g.raft.LastContact()); pause > 0 {
			continue
		}
		if pause = silenceLimit; g.Leader() != "" && !g.Leads() && g.config.Log.Full() == nil {
			g.campaign()
		}
	}
}

// RequestPreVote waits for this voter's turn, and asks again a peer that has yet to miss the
// leader. A pre-vote changes nothing at the peer, so neither can do harm.
func (t *transport) RequestPreVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	r := t.raft.Load()
	if r == nil {
		return raft.ErrRaftShutdown
	}
	voters := slices.DeleteFunc(seatsOf(r), func(s member.Seat) bool { return !s.Voter })
	turn := 1 + slices.IndexFunc(voters, func(s member.Seat) bool { return s.ID == t.streams.self })
	began := time.Now()
	for pause := time.Duration(turn) * turnLength; wake.Sleep(t.ctx, pause); pause = askAgain {
		if r.State() != raft.Candidate || r.CurrentTerm() >= req.Term || time.Since(began) > 2*electionTimeout {
			break
		}
		if t.diskProblem() != nil || !t.bids.mayAsk(req) {
			continue
		}
		if err := t.NetworkTransport.RequestPreVote(id, to, req, resp); err != nil || resp.Granted || resp.Term > req.Term {
			return err
		}
	}
	return nil
}

// passAsVoter gets a candidate past Raft's refusal of nodes that it does not know as voters. A node
// that missed a promotion would otherwise never elect the promoted node, even if no other can win.
// Raft uses the ID for that check alone, and records a vote under the candidate's address. A removed
// node still loses its pre-vote, because its log lacks the removal.
func (t *transport) passAsVoter(candidate *raft.RPCHeader) {
	seats := seatsOf(t.raft.Load())
	if at := slices.IndexFunc(seats, func(s member.Seat) bool { return s.Voter }); at >= 0 {
		candidate.ID = []byte(seats[at].ID)
	}
}
