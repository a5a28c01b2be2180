package consensus

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// A pipeline sends one request per new entry or commit timeout, which is slow for
// a follower that is far behind. Failing it makes Raft send without a pause
// until the follower has caught up.
const farBehind = 4 * limits.CommitsPerRequest

// repeatEvery is how often an idle follower is told what it knows, which finds a broken connection.
const repeatEvery = time.Second

var errFarBehind = errors.New("the follower is too far behind for a pipeline")

// announce tells the followers that an entry is committed. Raft would tell them
// with the next entry or, when idle, after its commit timeout.
func (t *transport) announce(term, index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.committed = commitPoint{term, index}
	for p := range t.pipelines {
		if p.untold.Load() {
			p.news.Raise()
		}
	}
}

// completesQuorum reports whether a request's entries are committed as soon as this follower has
// stored them. Raft sends only what the leader has synced, and looks at a request's commit index
// only after it has stored the entries. So with up to three voters, a voter needs no second word.
func (t *transport) completesQuorum(follower member.ID, req *raft.AppendEntriesRequest) bool {
	r := t.raft.Load()
	// Copies count only for an entry of the leader's own term.
	if r == nil || req.Entries[len(req.Entries)-1].Term != req.Term ||
		slices.ContainsFunc(req.Entries, func(log *raft.Log) bool { return log.Type == raft.LogConfiguration }) {
		return false
	}
	// The term is read last, since a leader that is deposed may go back to earlier members.
	return areQuorum(seatsOf(r), t.streams.self, follower) && r.CurrentTerm() == req.Term
}

func areQuorum(seats []member.Seat, leader, follower member.ID) bool {
	voters, copies := 0, 0
	for _, seat := range seats {
		if !seat.Voter {
			continue
		}
		if voters++; seat.ID == leader || seat.ID == follower {
			copies++
		}
	}
	return copies > voters/2
}

func (t *transport) AppendEntriesPipeline(id raft.ServerID, to raft.ServerAddress) (raft.AppendPipeline, error) {
	inner, err := t.NetworkTransport.AppendEntriesPipeline(id, to)
	if err != nil {
		return nil, err
	}
	return t.announcing(inner, member.ID(id)), nil
}

func (t *transport) announcing(inner raft.AppendPipeline, to member.ID) *pipeline {
	p := &pipeline{AppendPipeline: inner, transport: t, to: to, answers: make(chan raft.AppendFuture), news: wake.NewSignal(), closed: make(chan struct{})}
	t.mu.Lock()
	t.pipelines[p] = struct{}{}
	t.mu.Unlock()
	p.running.Go(p.announce)
	p.running.Go(p.relayAnswers)
	return p
}

// pipeline adds to Raft's requests the empty one that Raft itself would send
// after its commit timeout.
type pipeline struct {
	raft.AppendPipeline
	transport *transport
	to        member.ID
	answers   chan raft.AppendFuture
	news      wake.Signal
	closed    chan struct{}
	running   sync.WaitGroup
	// untold means that the follower may have entries that it does not know to be committed.
	untold atomic.Bool

	mu sync.Mutex
	// tail is an empty request that follows all sent so far. Its commit index is
	// what the follower has been told.
	tail raft.AppendEntriesRequest
	sent time.Time
}

func (p *pipeline) AppendEntries(req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	if req.LeaderCommitIndex > req.PrevLogEntry+farBehind {
		return nil, errFarBehind
	}
	if err := p.transport.checkSend(req); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	isRepeat := len(req.Entries) == 0 && req.PrevLogEntry == p.tail.PrevLogEntry && req.LeaderCommitIndex <= p.tail.LeaderCommitIndex
	if isRepeat && time.Since(p.sent) < repeatEvery {
		return nil, nil // Raft takes its answers from Consumer alone
	}
	if n := len(req.Entries); n > 0 && p.transport.completesQuorum(p.to, req) {
		req.LeaderCommitIndex = max(req.LeaderCommitIndex, req.Entries[n-1].Index)
	}
	p.tail, p.sent = *req, time.Now()
	if n := len(req.Entries); n > 0 {
		p.tail.Entries, p.tail.PrevLogEntry, p.tail.PrevLogTerm = nil, req.Entries[n-1].Index, req.Entries[n-1].Term
	}
	p.tail.LeaderCommitIndex = min(req.LeaderCommitIndex, p.tail.PrevLogEntry)
	if p.untold.Store(p.tail.LeaderCommitIndex < p.tail.PrevLogEntry); p.untold.Load() {
		p.news.Raise() // the others may have committed these entries already
	}
	return p.AppendPipeline.AppendEntries(req, resp)
}

func (p *pipeline) Consumer() <-chan raft.AppendFuture { return p.answers }

// relayAnswers closes the connection after the first failed request. Raft reads no further answer
// then, but may go on sending. Once the unread answers had filled the queue, a send would block
// for ever, and the follower would get heartbeats and nothing else.
func (p *pipeline) relayAnswers() {
	defer p.AppendPipeline.Close()
	for succeeded := true; succeeded; {
		var answer raft.AppendFuture
		select {
		case answer = <-p.AppendPipeline.Consumer():
		case <-p.closed:
			return
		}
		succeeded = answer.Response().Success
		select {
		case p.answers <- answer:
		case <-p.closed:
			return
		}
	}
}

func (p *pipeline) announce() {
	for {
		select {
		case <-p.closed:
			return
		case <-p.news:
		}
		p.transport.mu.Lock()
		committed := p.transport.committed
		p.transport.mu.Unlock()

		p.mu.Lock()
		// Only an entry of this pipeline's term proves that this leader's log is the committed one.
		if index := min(committed.index, p.tail.PrevLogEntry); committed.term == p.tail.Term && index > p.tail.LeaderCommitIndex {
			p.tail.LeaderCommitIndex = index
			notice := p.tail
			// A broken pipeline also fails Raft's next request, which is where it is handled.
			_, _ = p.AppendPipeline.AppendEntries(&notice, new(raft.AppendEntriesResponse))
		}
		p.mu.Unlock()
	}
}

func (p *pipeline) Close() error {
	p.transport.mu.Lock()
	delete(p.transport.pipelines, p)
	p.transport.mu.Unlock()
	close(p.closed)
	defer p.running.Wait()
	return p.AppendPipeline.Close()
}
