package conn

import (
	"context"
	"slices"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// deskSize leaves room for a window of acknowledgements behind a client's publishes.
const deskSize = limits.Unanswered + limits.Window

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
	// answers may now be sent, and received are the client's answers to deliveries.
	answers, received []codec.Ack
	pings             int
}

type request struct {
	id      ident.PacketID
	codes   []byte
	reasons []string
	// asked says which of the codes belongs to each filter that was appended.
	asked []int
}

// refuse gathers the distinct reasons, since a SUBACK has one string for all its filters.
func (r *request) refuse(filter int, code packets.Code) {
	const maxReasons = 8
	if r.codes[filter] = code.Code; len(r.reasons) < maxReasons && !slices.Contains(r.reasons, code.Reason) {
		r.reasons = append(r.reasons, code.Reason)
	}
}

// reserve counts one more packet, and waits while too many are open. That stops
// the reader, and so pushes back on the client.
func (d *desk) reserve(ctx context.Context) error {
	for {
		d.mu.Lock()
		fits := d.open < deskSize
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

// release counts n packets as finished.
func (d *desk) release(n int) {
	if n == 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open == deskSize {
		d.room.Raise()
	}
	d.open -= n
}

func (d *desk) idle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open == 0
}

func (d *desk) leave(change func(*work)) {
	d.mu.Lock()
	change(&d.work)
	d.mu.Unlock()
	d.wake.Raise()
}

// later returns a function that has ack sent.
func (d *desk) later(ack codec.Ack) func() {
	return func() { d.leave(func(w *work) { w.answers = append(w.answers, ack) }) }
}

// take swaps the work for spare, whose memory it reuses.
func (d *desk) take(spare work) work {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.work
	d.work = work{answers: spare.answers[:0], received: spare.received[:0]}
	return w
}

func (d *desk) ask(r request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests = append(d.requests, r)
}

func (d *desk) nextRequest() request {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.requests[0]
	d.requests = d.requests[1:]
	return r
}
