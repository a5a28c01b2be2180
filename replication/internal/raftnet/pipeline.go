package raftnet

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

const (
	// farBehind is how many entries a follower may lack before its pipeline is failed. A pipeline sends one request for
	// each new entry or commit timeout. Without one, Raft sends with no pause, and catches up.
	farBehind = 4 * limits.CommitsPerRequest
	// repeatEvery is how often an idle follower gets a request with nothing new, to find a broken connection.
	repeatEvery = time.Second
)

var errFarBehind = errors.New("the follower is too far behind for a pipeline")

// pipeline is the leader's stream of entries to one follower. It tells the follower of a commit at
// once, with the empty request that Raft itself would send only after its commit timeout.
type pipeline struct {
	raft.AppendPipeline
	transport *Transport
	to        member.ID
	answers   chan raft.AppendFuture
	committed wake.Signal
	closed    chan struct{}
	running   sync.WaitGroup
	// owesNotice means that the follower may have entries that it does not know to be committed.
	owesNotice atomic.Bool
	// unsynced has an entry that the leader is still writing, and early is the unanswered request with such an entry.
	unsynced chan *raft.Log
	early    atomic.Pointer[raft.AppendEntriesRequest]

	mu sync.Mutex
	// tail is an empty request that follows all sent so far. Its commit index is what the follower has been told.
	tail raft.AppendEntriesRequest
	sent time.Time
}

// AppendEntriesPipeline implements raft.Transport.
func (t *Transport) AppendEntriesPipeline(id raft.ServerID, to raft.ServerAddress) (raft.AppendPipeline, error) {
	inner, err := t.NetworkTransport.AppendEntriesPipeline(id, to)
	if err != nil {
		return nil, err
	}
	return t.newPipeline(inner, member.ID(id)), nil
}

func (t *Transport) newPipeline(inner raft.AppendPipeline, to member.ID) *pipeline {
	p := &pipeline{
		AppendPipeline: inner, transport: t, to: to,
		answers: make(chan raft.AppendFuture), committed: wake.NewSignal(), closed: make(chan struct{}), unsynced: make(chan *raft.Log, 1),
	}
	t.mu.Lock()
	t.pipelines[p] = struct{}{}
	t.mu.Unlock()
	p.running.Go(p.sendOwn)
	p.running.Go(p.relayAnswers)
	return p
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
		return nil, nil // Raft ignores this future, and reads its answers from Consumer.
	}
	p.tail, p.sent = *req, time.Now()
	if len(req.Entries) > 0 {
		last := req.Entries[len(req.Entries)-1]
		p.tail.Entries, p.tail.PrevLogEntry, p.tail.PrevLogTerm = nil, last.Index, last.Term
		if p.transport.CompletesQuorum(p.to, req) {
			req.LeaderCommitIndex = max(req.LeaderCommitIndex, last.Index)
		}
	}
	p.tail.LeaderCommitIndex = min(req.LeaderCommitIndex, p.tail.PrevLogEntry)
	p.owesNotice.Store(p.tail.LeaderCommitIndex < p.tail.PrevLogEntry)
	if p.owesNotice.Load() {
		p.committed.Raise() // The other followers may have committed these entries already.
	}
	return p.AppendPipeline.AppendEntries(req, resp)
}

// CompletesQuorum reports whether a request's entries are committed as soon as this follower has
// stored them. Raft sends only what the leader has synced, and a follower looks at the commit index
// only after it has stored the entries. So with up to three voters, the request itself can say
// that its entries are committed.
func (t *Transport) CompletesQuorum(follower member.ID, req *raft.AppendEntriesRequest) bool {
	r := t.raft.Load()
	// Counting copies commits only an entry of the leader's own term, and only under unchanged members.
	if r == nil || req.Entries[len(req.Entries)-1].Term != req.Term ||
		slices.ContainsFunc(req.Entries, func(log *raft.Log) bool { return log.Type == raft.LogConfiguration }) {
		return false
	}
	// The term is read last, since a leader that is deposed may go back to earlier members.
	return areQuorum(Voters(r), t.config.Self, follower) && r.CurrentTerm() == req.Term
}

func areQuorum(voters []member.ID, leader, follower member.ID) bool {
	copies := 0
	for _, id := range voters {
		if id == leader || id == follower {
			copies++
		}
	}
	return copies > len(voters)/2
}

// Announce tells the followers that an entry is committed.
func (t *Transport) Announce(term, index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commitTerm, t.commitIndex = term, index
	for p := range t.pipelines {
		if p.owesNotice.Load() {
			p.committed.Raise()
		}
	}
}

// sendOwn sends the requests that Raft does not make.
func (p *pipeline) sendOwn() {
	for {
		select {
		case <-p.closed:
			return
		case log := <-p.unsynced:
			p.sendEarly(log)
		case <-p.committed:
			p.sendNotice()
		}
	}
}

// sendNotice sends the follower the announced commit, as far as the entries that it has been sent.
func (p *pipeline) sendNotice() {
	p.transport.mu.Lock()
	term, index := p.transport.commitTerm, p.transport.commitIndex
	p.transport.mu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	// Only an entry of this pipeline's term proves that this leader's log is the committed one.
	if index = min(index, p.tail.PrevLogEntry); term == p.tail.Term && index > p.tail.LeaderCommitIndex {
		p.tail.LeaderCommitIndex = index
		notice := p.tail
		// A broken pipeline also fails Raft's next request, which is where the error is handled.
		_, _ = p.AppendPipeline.AppendEntries(&notice, new(raft.AppendEntriesResponse))
	}
}

func (p *pipeline) Consumer() <-chan raft.AppendFuture { return p.answers }

// relayAnswers closes the connection after the first refusal. Raft reads no further answer then, but may go on sending,
// and would block for ever once the unread answers had filled the queue.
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
		if wasEarly := p.early.CompareAndSwap(answer.Request(), nil); wasEarly && succeeded {
			continue // Raft would go on from an entry that it may not have stored.
		}
		select {
		case p.answers <- answer:
		case <-p.closed:
			return
		}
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
