package hub

import (
	"context"
	"time"
)

const (
	// broadcastAbove is how many subscribers a filter has on this node before its messages are broadcasts.
	broadcastAbove = 1024
	// broadcastTurn is how long a connection may keep its turn. Its write to the client may be blocked.
	broadcastTurn = time.Millisecond
)

// AwaitTurn comes before a connection takes and sends its messages. If there is a broadcast among
// them, it waits until only a few others are sending one, or ctx ends. Otherwise thousands of
// connections would be ready to run at once, and Raft and every other client would queue behind them.
func (in *Inbox) AwaitTurn(ctx context.Context) (end func()) {
	in.mu.Lock()
	hasBroadcast := in.own.hasBroadcast
	in.mu.Unlock()
	if !hasBroadcast {
		return func() {}
	}
	turn, err := in.hub.broadcasts.Wait(ctx, &in.broadcasts)
	if err != nil {
		return func() {}
	}
	overdue := time.AfterFunc(broadcastTurn, turn.End)
	return func() {
		if overdue.Stop() {
			turn.End()
		}
	}
}
