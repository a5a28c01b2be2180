package conn

import (
	"context"
	"sync"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/wake"
)

// desk is where the reader and the origin log leave work for the writer.
type desk struct {
	wake, room wake.Signal

	mu   sync.Mutex
	work work
	// requests are the subscribes and unsubscribes whose events have not come yet.
	// A connection's entries are applied in order, so the next event answers the first.
	requests []request
	// open counts the client's packets that the writer has not finished with.
	open int
}

type work struct {
	// kept are the client's publishes that may now be acknowledged.
	kept []ident.PacketID
	// received are the deliveries that the client has acknowledged.
	received []ident.PacketID
	pings    int
	// progressApplied lets the writer commit its progress again.
	progressApplied bool
}

type request struct {
	id    ident.PacketID
	codes []byte
}

// reserve counts one more packet, and waits while too many are open. That stops
// the reader, and so pushes back on the client.
func (d *desk) reserve(ctx context.Context) error {
	for {
		d.mu.Lock()
		fits := d.open < limits.Unanswered+limits.Window
		if fits {
			d.open++
		}
		d.mu.Unlock()
		if fits {
			return nil
		}
		select {
		case <-d.room:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (d *desk) leave(change func(*work)) {
	d.mu.Lock()
	change(&d.work)
	d.mu.Unlock()
	d.wake.Raise()
}

// take swaps the work for spare, whose memory it reuses.
func (d *desk) take(spare work) work {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.work
	d.work = work{kept: spare.kept[:0], received: spare.received[:0]}
	d.release(len(w.kept) + len(w.received) + w.pings)
	return w
}

func (d *desk) ask(r request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests = append(d.requests, r)
}

func (d *desk) answer() request {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.requests[0]
	d.requests = d.requests[1:]
	d.release(1)
	return r
}

func (d *desk) release(n int) {
	if d.open == limits.Unanswered+limits.Window && n > 0 {
		d.room.Raise()
	}
	d.open -= n
}

func (d *desk) idle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open == 0
}
