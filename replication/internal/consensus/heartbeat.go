package consensus

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"
)

var errLaterTerm = errors.New("the follower is in a later term")

// SetHeartbeatHandler discards Raft's handler. That handler changes the term and the state beside
// Raft's main thread, so a leader that it deposes can write an entry under its successor's term.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// answerHeartbeat answers at once, so that a node whose main thread is busy stays alive for its
// leader. It changes nothing in Raft: the main thread gets a copy of the heartbeat when it is free.
//
// The answer only renews the leader's lease, and no commit depends on it. Raft counts a finished
// append or snapshot as contact with the leader, so a busy follower starts no election afterwards.
func (t *transport) answerHeartbeat(rpc raft.RPC) {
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
	rpc.Respond(&raft.AppendEntriesResponse{RPCHeader: t.header(), Term: max(term, req.Term), LastLog: r.LastIndex(), Success: req.Term >= term}, nil)
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

// noteHeartbeat records that a follower is alive. It returns an error if that follower has left this
// leader's term, because Raft does not read the answer's term and would renew its lease.
func (t *transport) noteHeartbeat(id raft.ServerID, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heard[id] = time.Now()
	if resp.Term > req.Term {
		return errLaterTerm
	}
	return nil
}
