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

// driver runs the state machine of a Writer or a Reader. It holds the machine's lock, and owns the link's goroutine.
type driver struct {
	link *link.Link
	// machineErr returns why the machine has ended, or nil. It is called under the lock.
	machineErr func() error
	// Cancelling ctx stops the link, and linkDone is closed once it has stopped.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	linkDone chan struct{}
	// unannounced means that nobody was woken for the last event. Only the link's goroutine uses it.
	unannounced bool

	mu      sync.Mutex
	changes wake.Broadcast
	// disconnecting means that the next packet to send is the DISCONNECT.
	connected, disconnecting bool
}

// start runs the link in the background. When the link ends, it calls fail under the lock.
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

// update runs do under the lock, and then wakes the link and all callers of await.
func (d *driver) update(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
	d.changes.Notify()
	d.link.Wake.Raise()
}

// await runs ready under the lock after each update, until it returns true or an error, or ctx ends. ready may change
// the machine, so await wakes the link, but not other callers of await.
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
		if !wake.Await(ctx, changed) {
			return context.Cause(ctx)
		}
	}
}

// disconnect stops the link. It sends a DISCONNECT first if there is a connection and ctx leaves time for it.
func (d *driver) disconnect(ctx context.Context) {
	d.update(func() {
		d.disconnecting = true
		if !d.connected {
			d.cancel(ErrClosed)
		}
	})
	if !wake.Await(ctx, d.linkDone) {
		d.cancel(ErrClosed)
		<-d.linkDone
	}
}

// handleEvent runs do under the lock, for a [link.Handler]. If the machine has ended, it returns the cause, which ends
// the link. It wakes nobody, since handleReceived or the end of the connection follows.
func (d *driver) handleEvent(do func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
	d.unannounced = true
	return d.machineErr()
}

// handleReceived wakes the link and all callers of await once for a whole run of events.
func (d *driver) handleReceived() {
	if d.unannounced {
		d.update(func() { d.unannounced = false })
	}
}

func (d *driver) handlePuback(ack *packets.Puback, deliver func(ident.PacketID)) error {
	if ack.ReasonCode >= packets.PubackUnspecifiedError {
		return &RefusedError{Code: ack.ReasonCode, Reason: cmp.Or(ack.Properties.ReasonString, ack.Reason())}
	}
	return d.handleEvent(func() { deliver(ident.PacketID(ack.PacketID)) })
}

// handleDisconnect returns ErrClosed during Close, so that the link does not reconnect.
func (d *driver) handleDisconnect(deliver func()) (err error) {
	d.update(func() {
		deliver()
		d.connected = false
		if err = d.machineErr(); err == nil && d.disconnecting {
			err = ErrClosed
		}
	})
	return err
}

func packetLimit(connack *packets.Connack) int {
	return int(min(*cmp.Or(connack.Properties.MaximumPacketSize, new(uint32(maxPacket))), maxPacket))
}

func userProperty(properties *packets.Properties, key string) string {
	for _, u := range properties.User {
		if u.Key == key {
			return u.Value
		}
	}
	return ""
}

// parseNumber returns zero if text is not a number.
func parseNumber(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}
