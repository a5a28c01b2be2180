package raftnet

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/member"
)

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

// noteHeartbeat records that a follower has answered. It returns an error if that follower is in a
// later term, because Raft does not read the answer's term and would renew its lease.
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
