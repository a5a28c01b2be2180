package raftnet

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// silenceLimit is how long a follower goes without its leader before it stands for election.
	silenceLimit = ElectionTimeout * 3 / 2
	// drainTime takes the place of silenceLimit if the leader is gone. Its last entries may still wait in the sockets,
	// and a voter that stored one between its pre-vote and its vote could refuse the vote.
	drainTime = 5 * time.Millisecond
	// roundLength is how long the pre-votes of one round count.
	roundLength = 2 * ElectionTimeout
	// The pause before a voter is asked again doubles, up to a limit for one that refuses and one that does not answer.
	firstRetry   = time.Millisecond
	refusedRetry = turnLength / 2
	failedRetry  = ElectionTimeout / 2
)

// Elector starts this node's elections. Raft's own timer cannot be set below the leader's lease, and is checked so
// seldom that it can take three timeouts. So the Elector holds the pre-vote itself, and has Raft call the election
// once that is won. Neither step can break Raft's safety, which rests on the votes alone.
type Elector struct {
	transport *Transport
	raft      *raft.Raft
	isFull    func() bool
	changed   wake.Signal
	asking    sync.WaitGroup
	// lastLeader is the last leader that Run has seen.
	lastLeader member.ID

	mu   sync.Mutex
	gone map[member.ID]bool
	// The leader of goneTerm was found to be gone at goneAt.
	goneTerm uint64
	goneAt   time.Time
}

// NewElector must follow SetRaft. While isFull is true, the node stays with its leader and does not stand.
func NewElector(t *Transport, isFull func() bool) *Elector {
	return &Elector{transport: t, raft: t.raft.Load(), isFull: isFull, changed: wake.NewSignal(), gone: map[member.ID]bool{}}
}

// SetGone says whether a member's process seems to have ended. If it leads, this node stands for election at once. A
// mistake starts no election, because a voter refuses its pre-vote until it has lost the leader too.
func (e *Elector) SetGone(id member.ID, gone bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !gone {
		delete(e.gone, id)
		return
	}
	e.gone[id] = true
	term := e.raft.CurrentTerm() // This is read first, so that it cannot be the term of a later leader.
	if e.leader() == id {
		e.goneTerm, e.goneAt = term, time.Now()
		e.changed.Raise()
	}
}

// leaderIsGone holds only for a while, since a leader that goes on sending is alive.
func (e *Elector) leaderIsGone(term uint64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return term == e.goneTerm && time.Since(e.goneAt) < ElectionTimeout && e.gone[e.lastLeader]
}

func (e *Elector) mayBeRival(id member.ID) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return id != e.lastLeader && !e.gone[id]
}

func (e *Elector) leader() member.ID {
	_, id := e.raft.LeaderWithID()
	return member.ID(id)
}

// Run stands for election whenever this node has no leader, until the Transport's context ends. That includes the start,
// so a leader that restarts at once is elected again by the followers that have not missed it yet.
func (e *Elector) Run() {
	defer e.asking.Wait()
	for ctx := e.transport.ctx; ctx.Err() == nil; {
		select {
		case <-time.After(e.step()):
		case <-e.changed:
		case <-ctx.Done():
		}
	}
}

// step holds a round of pre-votes if that is due, and returns the time until the next step.
func (e *Elector) step() time.Duration {
	e.awaitMainThread() // A slow append counts as contact only once it has ended.
	term, leader, self := e.raft.CurrentTerm(), e.leader(), e.transport.config.Self
	e.lastLeader = cmp.Or(leader, e.lastLeader)
	// After a silence, the first pause lets heartbeats arrive that a pause of this process has held up.
	limit, firstPause := silenceLimit, turnLength
	if e.leaderIsGone(term) {
		limit, firstPause = drainTime, 0
	}
	if left := limit - time.Since(e.raft.LastContact()); left > 0 {
		return left
	}
	if e.raft.State() == raft.Leader || e.isFull() {
		return silenceLimit
	}
	if leader != "" {
		e.dropLeader(term)
	}
	voters := Voters(e.raft)
	if !slices.Contains(voters, self) {
		return silenceLimit
	}
	if !e.winPreVote(e.request(term+1), voters, firstPause) {
		return drainTime
	}
	e.callElection(term)
	return silenceLimit
}

// winPreVote asks the other voters until it has a quorum, or the round ends. A voter may grant several pre-votes, so two
// nodes can both have a quorum, and would split the vote. But of two nodes only one gets the other's pre-vote. So a node
// goes on at once if all its possible rivals have granted theirs, and otherwise waits for its turn.
func (e *Elector) winPreVote(req *raft.RequestPreVoteRequest, voters []member.ID, firstPause time.Duration) bool {
	t := e.transport
	ctx, cancel := context.WithTimeout(t.ctx, roundLength)
	defer cancel()
	place, grants := slices.Index(voters, t.config.Self), make(chan member.ID, len(voters))
	missing := slices.Delete(slices.Clone(voters), place, place+1)
	for _, id := range missing {
		e.asking.Go(func() {
			if wake.Sleep(ctx, firstPause) && e.askUntilGranted(ctx, id, req) {
				grants <- id
			}
		})
	}
	var turn <-chan time.Time
	for hasTurn := false; e.isCurrent(req); {
		if hasQuorum := len(voters)-len(missing) > len(voters)/2; hasQuorum {
			if hasTurn || !slices.ContainsFunc(missing, e.mayBeRival) {
				return e.mayAsk(req)
			}
			if turn == nil {
				turn = time.After(time.Duration(1+place) * turnLength)
			}
		}
		select {
		case granted := <-grants:
			missing = slices.DeleteFunc(missing, func(id member.ID) bool { return id == granted })
		case <-turn:
			hasTurn = true
		case <-time.After(refusedRetry):
		case <-ctx.Done():
			return false
		}
	}
	return false
}

// askUntilGranted asks again after a refusal, because the voter may miss the leader a moment later than this node. A
// pre-vote changes nothing at the voter, so the repeats do no harm.
func (e *Elector) askUntilGranted(ctx context.Context, voter member.ID, req *raft.RequestPreVoteRequest) bool {
	id, addr := Server(voter)
	for pause := firstRetry; e.isCurrent(req); {
		longest := refusedRetry
		if e.mayAsk(req) {
			var resp raft.RequestPreVoteResponse
			switch err := e.transport.NetworkTransport.RequestPreVote(id, addr, req, &resp); {
			case err != nil:
				longest = failedRetry
			case !e.isCurrent(req): // The answer is late, and its term may be one that this node now leads.
				return false
			case resp.Term > req.Term:
				e.dropLeader(resp.Term)
			case resp.Granted:
				return true
			}
		}
		if pause = min(2*pause, longest); !wake.Sleep(ctx, pause) {
			break
		}
	}
	return false
}

func (e *Elector) mayAsk(req *raft.RequestPreVoteRequest) bool {
	return !e.isFull() && e.transport.config.DiskProblem() == nil && e.transport.preVotes.mayAsk(req)
}

// isCurrent is false once this node has heard of a leader or of an election.
func (e *Elector) isCurrent(req *raft.RequestPreVoteRequest) bool {
	return e.leader() == "" && e.raft.CurrentTerm() < req.Term
}

// request describes this node's log as Raft does. Only Stats tells the term of the last entry or snapshot.
func (e *Elector) request(term uint64) *raft.RequestPreVoteRequest {
	stats := e.raft.Stats()
	number := func(name string) uint64 {
		n, _ := strconv.ParseUint(stats[name], 10, 64) // Raft has just formatted it.
		return n
	}
	last := "last_log"
	if number("last_snapshot_index") > number("last_log_index") {
		last = "last_snapshot"
	}
	return &raft.RequestPreVoteRequest{RPCHeader: e.transport.Header(), Term: term, LastLogIndex: number(last + "_index"), LastLogTerm: number(last + "_term")}
}

// callElection has Raft ask for votes, unless it has left term. It uses the request of a hand-over, which works only on a follower.
func (e *Elector) callElection(term uint64) {
	e.dropLeader(term)
	// If Raft is still a candidate, its last election is open, and only a later term ends that.
	if e.raft.CurrentTerm() == term && e.raft.State() == raft.Candidate {
		term++
		e.dropLeader(term)
	}
	if e.raft.CurrentTerm() == term {
		e.tell(&raft.TimeoutNowRequest{RPCHeader: e.transport.Header()})
	}
}

// dropLeader makes Raft a follower in term that knows no leader, unless it is in a later term. Raft takes its leader from
// each request, and this one names none. It follows an entry that no log has, so it does not count as contact.
func (e *Elector) dropLeader(term uint64) {
	e.tell(&raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: term, PrevLogEntry: math.MaxUint64})
}

// awaitMainThread returns once Raft has finished what it is doing. Raft ignores the request, whose term is over.
func (e *Elector) awaitMainThread() { e.dropLeader(0) }

// tell returns once Raft's main thread has handled a request of this node's own.
func (e *Elector) tell(request raft.WithRPCHeader) {
	ctx, answer := e.transport.ctx, make(chan raft.RPCResponse, 1)
	select {
	case e.transport.requests <- raft.RPC{Command: request, RespChan: answer}:
		wake.Await(ctx, answer)
	case <-ctx.Done():
	}
}
