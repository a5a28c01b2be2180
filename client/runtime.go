package client

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// runtime is what a Writer and a Reader each wrap their rules in: a lock, a way to wait for
// a change, and the goroutine of the link.
type runtime struct {
	link *link.Link
	// failure is why the rules have ended, or nil. It is called under the lock.
	failure func() error
	// ctx ends when the link is to, and ended closes once it has.
	ctx    context.Context
	cancel context.CancelCauseFunc
	ended  chan struct{}

	mu      sync.Mutex
	changes wake.Broadcast
	// leaving means that the next packet is the DISCONNECT.
	connected, leaving bool
}

// start runs the link, and calls fail under the lock when that has ended.
func (rt *runtime) start(peer link.Peer, fail func(cause error), failure func() error) {
	rt.failure = failure
	rt.ctx, rt.cancel = context.WithCancelCause(context.Background())
	rt.ended = make(chan struct{})
	go func() {
		defer close(rt.ended)
		err := cmp.Or(rt.link.Run(rt.ctx, peer), ErrClosed)
		if refusal, ok := errors.AsType[*link.Refusal](err); ok && !errors.Is(err, ErrUnreachable) {
			err = (*RefusedError)(refusal)
		}
		rt.change(func() { fail(err) })
		rt.cancel(err)
	}()
}

// change runs do under the lock, and wakes whoever waits.
func (rt *runtime) change(do func()) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	do()
	rt.changes.Notify()
	rt.link.Wake.Raise()
}

// await runs ready under the lock until it is true. Only the link is told of what that changes.
func (rt *runtime) await(ctx context.Context, ready func() bool) error {
	for {
		var changed <-chan struct{}
		rt.mu.Lock()
		if !ready() {
			changed = rt.changes.Changed()
		}
		rt.mu.Unlock()
		if rt.link.Wake.Raise(); changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// leave ends the link, with a DISCONNECT if there is a connection and ctx leaves time for it.
func (rt *runtime) leave(ctx context.Context) {
	rt.change(func() {
		if rt.leaving = true; !rt.connected {
			rt.cancel(ErrClosed)
		}
	})
	select {
	case <-rt.ended:
	case <-ctx.Done():
		rt.cancel(ErrClosed)
		<-rt.ended
	}
}

// step is change for a link's peer: its error ends the link if the rules have ended.
func (rt *runtime) step(do func()) (err error) {
	rt.change(func() {
		do()
		err = rt.failure()
	})
	return err
}

// acknowledged is the step for a PUBACK, unless that is a refusal.
func (rt *runtime) acknowledged(ack *packets.Puback, tell func(ident.PacketID)) error {
	if ack.ReasonCode >= packets.PubackUnspecifiedError {
		return &RefusedError{Code: ack.ReasonCode, Reason: cmp.Or(ack.Properties.ReasonString, ack.Reason())}
	}
	return rt.step(func() { tell(ident.PacketID(ack.PacketID)) })
}

// disconnected is the step for the end of a connection. One that was leaving gets no other.
func (rt *runtime) disconnected(tell func()) error {
	var closed error
	failure := rt.step(func() {
		tell()
		if rt.connected = false; rt.leaving {
			closed = ErrClosed
		}
	})
	return cmp.Or(failure, closed)
}

func packetLimit(connack *packets.Connack) int {
	return int(min(*cmp.Or(connack.Properties.MaximumPacketSize, new(uint32(maxPacket))), maxPacket))
}
