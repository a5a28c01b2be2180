package raftnet

import (
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// earlyBytes bounds an entry that is sent early, and so twice.
const earlyBytes = 16 * limits.KiB

// SendEarly offers the followers an entry that this node is about to write as their leader, so that they sync it
// at the same time (section 10.2.1 of the Raft thesis). It never blocks, and may skip any follower.
//
// The early request commits nothing, and Raft never sees its answer. Once the leader has synced the entry, Raft sends
// it as it always does, and a follower that has it already need not write. So a commit takes the same quorum as
// without this. If the leader's write fails, it steps down, and puts no other entry at that index in that term.
func (t *Transport) SendEarly(log *raft.Log) {
	if log.Type != raft.LogCommand || len(log.Data) > earlyBytes {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for p := range t.pipelines {
		select {
		case p.unsynced <- log:
		default:
		}
	}
}

// sendEarly sends an entry that directly follows all that Raft has sent in its term, unless an early request is unanswered.
func (p *pipeline) sendEarly(log *raft.Log) {
	p.mu.Lock()
	defer p.mu.Unlock()
	req := p.tail
	req.Entries = []*raft.Log{log}
	if log.Term != req.Term || log.Index != req.PrevLogEntry+1 || p.transport.checkSend(&req) != nil {
		return
	}
	if isOnlyOne := p.early.CompareAndSwap(nil, &req); isOnlyOne {
		// A broken pipeline also fails Raft's next request, which is where the error is handled.
		_, _ = p.AppendPipeline.AppendEntries(&req, new(raft.AppendEntriesResponse))
	}
}
