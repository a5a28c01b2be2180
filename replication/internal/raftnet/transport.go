package raftnet

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// ErrStaleSnapshot is a follower's refusal of a snapshot that is too old for it.
var ErrStaleSnapshot = errors.New("this node is already past the snapshot")

// Config sets up a Transport.
type Config struct {
	Self   member.ID
	Mux    *peernet.Mux
	Logger hclog.Logger
	// DiskProblem returns an error while this node's disk hangs or has failed. The Transport then
	// sends no entries, heartbeats or pre-votes, so that the other nodes elect a leader.
	DiskProblem func() error
	// AwaitsSnapshot reports whether this node has deleted its store.
	AwaitsSnapshot func() bool
	// SnapshotDue is raised when a follower needs a newer snapshot than this node's last.
	SnapshotDue wake.Signal
}

// Transport is a raft.Transport.
type Transport struct {
	*raft.NetworkTransport
	ctx     context.Context
	config  Config
	streams *streams
	// raft is nil until SetRaft. Raft may send before that.
	raft     atomic.Pointer[raft.Raft]
	requests chan raft.RPC
	// heartbeats holds one heartbeat that was already answered, until the main thread is free to take it.
	heartbeats chan raft.RPC
	preVotes   preVotes

	mu        sync.Mutex
	heard     map[member.ID]time.Time
	pipelines map[*pipeline]struct{}
	// commitTerm and commitIndex are those of the last Announce.
	commitTerm, commitIndex uint64
}

// New returns a Transport whose connections close when ctx ends. Once Raft has started, call SetRaft and Relay.
func New(ctx context.Context, config Config) *Transport {
	t := &Transport{
		ctx:        ctx,
		config:     config,
		streams:    newStreams(ctx, config.Self, config.Mux),
		requests:   make(chan raft.RPC),
		heartbeats: make(chan raft.RPC, 1),
		heard:      map[member.ID]time.Time{},
		pipelines:  map[*pipeline]struct{}{},
	}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                  t.streams,
		Logger:                  config.Logger,
		MaxPool:                 2,
		MaxRPCsInFlight:         8,
		Timeout:                 IOTimeout,
		MsgpackUseNewTimeFormat: true,
	})
	t.NetworkTransport.SetHeartbeatHandler(t.answerHeartbeat)
	return t
}

// SetRaft names the Raft that uses the Transport.
func (t *Transport) SetRaft(r *raft.Raft) { t.raft.Store(r) }

// Consumer implements raft.Transport.
func (t *Transport) Consumer() <-chan raft.RPC { return t.requests }

// Relay passes the peers' requests through screen to Raft's main thread, until the context ends. It needs a goroutine,
// because the library has no hook between decoding a request and queueing it.
func (t *Transport) Relay() {
	for {
		var rpc raft.RPC
		select {
		case <-t.ctx.Done():
			return
		case rpc = <-t.heartbeats:
		case rpc = <-t.NetworkTransport.Consumer():
		}
		if answered := t.screen(&rpc); answered {
			continue
		}
		select {
		case t.requests <- rpc:
		case <-t.ctx.Done():
		}
	}
}

// screen either answers a request itself, or changes it so that Raft can safely take it.
func (t *Transport) screen(rpc *raft.RPC) (answered bool) {
	switch req := rpc.Command.(type) {
	case *raft.AppendEntriesRequest:
		if t.config.AwaitsSnapshot() && !isHeartbeat(req) {
			// This is the refusal of a node with an empty log. It makes a leader send a snapshot, even
			// if that leader has the entries that follow this node's last.
			rpc.Respond(&raft.AppendEntriesResponse{Term: req.Term, NoRetryBackoff: req.PrevLogEntry != 0}, nil)
			return true
		}
		// Raft would commit up to the end of this node's log, though the request proves a match with
		// the leader's log only up to its own last entry. Later entries may be a deposed leader's.
		req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+uint64(len(req.Entries)))
	case *raft.RequestPreVoteRequest:
		if !t.preVotes.mayAnswer(req) {
			rpc.Respond(&raft.RequestPreVoteResponse{}, nil)
			return true
		}
		t.passAsVoter(&req.RPCHeader)
	case *raft.RequestVoteRequest:
		t.passAsVoter(&req.RPCHeader)
	case *raft.InstallSnapshotRequest:
		// Raft's main thread reads a snapshot with no time limit, so a leader that fell silent in the
		// middle of one would keep this node from voting.
		rpc.Reader = timedReader{rpc.Reader, t.streams.closeInbound}
	}
	return false
}

type timedReader struct {
	io.Reader
	onTimeout func()
}

func (r timedReader) Read(p []byte) (int, error) {
	defer time.AfterFunc(IOTimeout, r.onTimeout).Stop()
	return r.Reader.Read(p)
}

// AppendEntries implements raft.Transport.
func (t *Transport) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	err := t.checkSend(req)
	if err == nil {
		err = t.NetworkTransport.AppendEntries(id, to, req, resp)
	}
	switch heartbeat := isHeartbeat(req); {
	case heartbeat && err == nil:
		return t.noteHeartbeat(member.ID(id), req, resp)
	case !heartbeat && err != nil:
		t.awaitReturn(member.ID(id), req.Term)
	}
	return err
}

// checkSend refuses a leader's request if this node's disk has a problem, or the request's term has
// ended. Raft's senders outlive their term for a moment. One that read the log while the next
// leader replaced its tail could join an entry of the old tail to one of the new.
func (t *Transport) checkSend(req *raft.AppendEntriesRequest) error {
	if r := t.raft.Load(); r != nil && r.CurrentTerm() != req.Term {
		return raft.ErrLeadershipLost
	}
	return t.config.DiskProblem()
}

// InstallSnapshot implements raft.Transport.
func (t *Transport) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	err := t.NetworkTransport.InstallSnapshot(id, to, req, resp, data)
	if err != nil {
		_ = data.(io.Closer).Close() // This frees the snapshot's hard links before the wait. Raft closes it again.
		// A follower without a store can use nothing else, so it needs a newer snapshot. Errors cross the link as text.
		if strings.Contains(err.Error(), ErrStaleSnapshot.Error()) {
			t.config.SnapshotDue.Raise()
		}
		t.awaitReturn(member.ID(id), req.Term)
	}
	return err
}

// awaitReturn holds back a failure until the follower answers a heartbeat again. An outage thus counts as one failure
// for Raft, which doubles its pause with each, up to ten seconds.
func (t *Transport) awaitReturn(follower member.ID, term uint64) {
	for failed := time.Now(); wake.Sleep(t.ctx, ElectionTimeout/10); {
		r := t.raft.Load()
		if t.Heard(follower).After(failed) || r == nil || !LeadsIn(r, term) || !IsMember(r, follower) {
			return
		}
	}
}

// Header is the header for a request or an answer that Raft itself does not make.
func (t *Transport) Header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(t.config.Self), Addr: []byte(t.config.Self)}
}

// Server returns Raft's ID and address of a node, which are both its ID: see peernet.Mux.Dial.
func Server(id member.ID) (raft.ServerID, raft.ServerAddress) {
	return raft.ServerID(id), raft.ServerAddress(id)
}

// LeadsIn reports whether r leads in this term. It reads the term last, in case r is elected again meanwhile.
func LeadsIn(r *raft.Raft, term uint64) bool {
	return r.State() == raft.Leader && r.CurrentTerm() == term
}

// IsMember reports whether id is in r's latest configuration.
func IsMember(r *raft.Raft, id member.ID) bool {
	return slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool { return member.ID(s.ID) == id })
}

// Voters lists the voters of r's latest configuration.
func Voters(r *raft.Raft) []member.ID {
	voters := make([]member.ID, 0, limits.Voters)
	for _, s := range r.GetConfiguration().Configuration().Servers {
		if s.Suffrage == raft.Voter {
			voters = append(voters, member.ID(s.ID))
		}
	}
	return voters
}

var errLaterTerm = errors.New("the follower is in a later term")

// SetHeartbeatHandler discards Raft's handler. That handler changes the term and the state outside
// Raft's main thread, so a leader that it deposes can write an entry under its successor's term.
func (*Transport) SetHeartbeatHandler(func(raft.RPC)) {}

// answerHeartbeat answers at once, so that the leader hears a node whose main thread is busy. It
// changes nothing in Raft: the main thread gets a copy of the heartbeat when it is free.
//
// The answer only renews the leader's lease, and no commit depends on it. Raft counts a finished
// append or snapshot as contact with the leader, so a busy follower starts no election afterwards.
func (t *Transport) answerHeartbeat(rpc raft.RPC) {
	r := t.raft.Load()
	if r == nil {
		rpc.Respond(nil, raft.ErrRaftShutdown)
		return
	}
	req, term := rpc.Command.(*raft.AppendEntriesRequest), r.CurrentTerm()
	if req.Term >= term {
		select {
		case t.heartbeats <- raft.RPC{Command: req, RespChan: make(chan raft.RPCResponse, 1)}:
		default: // An earlier heartbeat is still waiting, and the leader will send another.
		}
	}
	rpc.Respond(&raft.AppendEntriesResponse{RPCHeader: t.Header(), Term: max(term, req.Term), LastLog: r.LastIndex(), Success: req.Term >= term}, nil)
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

// noteHeartbeat fails if the follower is in a later term, because Raft would renew its lease all the same.
func (t *Transport) noteHeartbeat(follower member.ID, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heard[follower] = time.Now()
	if resp.Term > req.Term {
		return errLaterTerm
	}
	return nil
}

// Heard is when a member last answered one of this node's heartbeats.
func (t *Transport) Heard(id member.ID) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.heard[id]
}
