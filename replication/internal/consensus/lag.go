package consensus

import "github.com/braidmq/braidmq/internal/model/ident"

// behindAbove is more commits than wait for a node that keeps up, even under a flood.
const behindAbove = 8

// IsBehind reports whether commits arrive faster than this node applies them.
func (g *Group) IsBehind() bool {
	g.fsm.mu.Lock()
	defer g.fsm.mu.Unlock()
	return ident.Index(g.raft.CommitIndex()) > g.fsm.applied+behindAbove
}
