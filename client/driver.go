package client

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// driver is what a Writer and a Reader each wrap their rules in: a lock, a way to wait for
// a change, and the goroutine of the link.
type driver struct {
	link *link.Link
	// machineErr is why the rules have ended, or nil. It is called under the lock.
	machineErr func() error
	// ctx ends when the link is to, and ended closes once it has.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	linkDone chan struct{}

	mu      sync.Mutex
	changes wake.Broadcast
	// leaving means that the next packet is the DISCONNECT.
	connected, disconnecting bool
}

// start runs the link, and calls fail under the lock when that has ended.
func (d *driver) start(handler link.Handler, fail func(cause error), machineErr func() error) {
	d.machineErr = machineErr
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	d.linkDone = make(chan struct{})
	go func() {
		defer close(d.linkDone)
		err := cmp.Or(d.link.Run(d.ctx, handler), ErrClosed)
		if refusal, ok := errors.AsType[*link.Refusal](err); ok && !errors.Is(err, ErrUnreachable) {
			err = (*RefusedError)(refusal)
		}
		d.update(func() { fail(err) })
		d.cancel(err)
	}()
}

// update runs do under the lock, and wakes whoever waits.
func (d *driver) update(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
	d.changes.Notify()
	d.link.Wake.Raise()
}

// await runs ready under the lock until it is true. Only the link is told of what that changes.
func (d *driver) await(ctx context.Context, ready func() (bool, error)) error {
	for {
		var changed <-chan struct{}
		d.mu.Lock()
		done, err := ready()
		if !done && err == nil {
			changed = d.changes.Changed()
		}
		d.mu.Unlock()
		d.link.Wake.Raise()
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// disconnect ends the link, with a DISCONNECT if there is a connection and ctx leaves time for it.
func (d *driver) disconnect(ctx context.Context) {
	d.update(func() {
		d.disconnecting = true
		if !d.connected {
			d.cancel(ErrClosed)
		}
	})
	select {
	case <-d.linkDone:
	case <-ctx.Done():
		d.cancel(ErrClosed)
		<-d.linkDone
	}
}

// handleEvent is change for a link's peer: its error ends the link if the rules have ended.
func (d *driver) handleEvent(do func()) (err error) {
	d.update(func() {
		do()
		err = d.machineErr()
	})
	return err
}

// handlePuback is the step for a PUBACK, unless that is a refusal.
func (d *driver) handlePuback(ack *packets.Puback, deliver func(ident.PacketID)) error {
	if ack.ReasonCode >= packets.PubackUnspecifiedError {
		return &RefusedError{Code: ack.ReasonCode, Reason: cmp.Or(ack.Properties.ReasonString, ack.Reason())}
	}
	return d.handleEvent(func() { deliver(ident.PacketID(ack.PacketID)) })
}

// handleDisconnect is the step for the end of a connection. One that was leaving gets no other.
func (d *driver) handleDisconnect(deliver func()) error {
	var closed error
	failure := d.handleEvent(func() {
		deliver()
		d.connected = false
		if d.disconnecting {
			closed = ErrClosed
		}
	})
	return cmp.Or(failure, closed)
}

func packetLimit(connack *packets.Connack) int {
	return int(min(*cmp.Or(connack.Properties.MaximumPacketSize, new(uint32(maxPacket))), maxPacket))
}

// userProperty is empty if there is none of that key.
func userProperty(properties *packets.Properties, key string) string {
	for _, u := range properties.User {
		if u.Key == key {
			return u.Value
		}
	}
	return ""
}

// parseNumber is zero for text that is none.
func parseNumber(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}
