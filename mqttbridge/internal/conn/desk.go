package conn

import (
	"context"
	"slices"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// deskSize leaves room for a window of acknowledgements behind a client's publishes.
const deskSize = limits.Unanswered + limits.Window

// desk is where the reader and the origin log leave work for the writer.
type desk struct {
	wake *bell
	room wake.Signal
	// defersAcks keeps the acknowledgements that follow a subscribe or an unsubscribe from the writer
	// until that is answered. Otherwise a client that acknowledges while it waits would get its whole
	// backlog ahead of its SUBACK, which needs a commit.
	defersAcks bool

	mu   sync.Mutex
	work work
	// requests are the subscribes and unsubscribes whose events have not come yet.
	// A connection's entries are applied in order, so the next event answers the first.
	requests []request
	// open counts the client's packets that the writer has not finished with.
	open int
	// pubacks and pubrecs are apart, since only QoS 2 always waits for the quorum.
	pubacks, pubrecs line
}

// line keeps the answers to the publishes of one QoS in order [MQTT-4.6.0-2] [MQTT-4.6.0-3].
// The log sees to that for all but those that are denied, which never enter it.
type line struct {
	// appended is the reader's alone.
	appended, answered uint64
	denied             []denied
}

type denied struct {
	session.Ack
	after uint64
}

type work struct {
	// answers may now be sent, and received are the client's answers to deliveries.
	answers, received []session.Ack
	pings             int
}

type request struct {
	id      ident.PacketID
	codes   []byte
	reasons []string
	// asked says which of the codes belongs to each filter that was appended.
	asked []int
	// weight is how many packets it counts as, and replays says that it has asked for a place.
	weight  int
	replays bool
	// applied, if not nil, ends the request's turn among those with many filters.
	applied func()
	// deferred are the acknowledgements that came between this request and the next.
	deferred []session.Ack
}

// weightOf counts a long subscribe or unsubscribe as several packets, since its event stays in
// memory until the client reads.
func weightOf(pk *codec.Packet) int {
	const packetBytes = 256
	return min(max(len(pk.Filters), 1+pk.FixedHeader.Remaining/packetBytes), limits.Filters)
}

// refuse gathers the distinct reasons, since a SUBACK has one string for all its filters.
func (r *request) refuse(filter int, code packets.Code) {
	const maxReasons = 8
	if r.codes[filter] = code.Code; len(r.reasons) < maxReasons && !slices.Contains(r.reasons, code.Reason) {
		r.reasons = append(r.reasons, code.Reason)
	}
}

// reserve counts n more packets, and waits while too many are open. That stops
// the reader, and so pushes back on the client.
func (d *desk) reserve(ctx context.Context, n int, waits *meter.Counter) error {
	for first := true; ; first = false {
		d.mu.Lock()
		fits := d.open+n <= deskSize
		if fits {
			d.open += n
		}
		d.mu.Unlock()
		if fits {
			return nil
		} else if first {
			waits.Add(1)
		}
		d.wake.Raise() // for what hear has left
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
	if d.open+limits.Filters > deskSize {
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

// hear leaves a client's answer, unless there is no room. Its caller wakes the writer, once for a run of them.
func (d *desk) hear(ack session.Ack) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open >= deskSize {
		return false
	}
	d.open++
	d.receive(ack)
	return true
}

// receive queues a client's answer. The caller holds the lock.
func (d *desk) receive(ack session.Ack) {
	if d.defersAcks && len(d.requests) > 0 {
		r := &d.requests[len(d.requests)-1]
		r.deferred = append(r.deferred, ack)
	} else {
		d.work.received = append(d.work.received, ack)
	}
}

// releaseDeferred passes on all deferred acknowledgements, for the session's last progress.
func (d *desk) releaseDeferred() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range d.requests {
		r := &d.requests[i]
		d.work.received, r.deferred = append(d.work.received, r.deferred...), nil
	}
}

// later returns a function that has ack sent.
func (d *desk) later(ack session.Ack) func() {
	return func() { d.leave(func(w *work) { w.answers = append(w.answers, ack) }) }
}

func (d *desk) lineOf(ack session.Ack) *line {
	if ack.Kind == session.Pubrec {
		return &d.pubrecs
	}
	return &d.pubacks
}

// receipt is later for the answer to a publish that is appended.
func (d *desk) receipt(ack session.Ack) func() {
	l := d.lineOf(ack)
	l.appended++
	return func() {
		d.leave(func(w *work) {
			l.answered++
			w.answers = l.appendDue(append(w.answers, ack))
		})
	}
}

// inTurn has the answer to a publish that is not appended sent after those to the ones before it.
func (d *desk) inTurn(ack session.Ack) {
	l := d.lineOf(ack)
	d.leave(func(w *work) {
		l.denied = append(l.denied, denied{ack, l.appended})
		w.answers = l.appendDue(w.answers)
	})
}

func (l *line) appendDue(answers []session.Ack) []session.Ack {
	for ; len(l.denied) > 0 && l.denied[0].after <= l.answered; l.denied = l.denied[1:] {
		answers = append(answers, l.denied[0].Ack)
	}
	return answers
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

// nextRequest takes the oldest request, and passes on the acknowledgements that waited for its answer.
func (d *desk) nextRequest() request {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.requests[0]
	d.requests[0], d.requests = request{}, d.requests[1:]
	if len(r.deferred) > 0 {
		d.work.received = append(d.work.received, r.deferred...)
		d.wake.Raise()
	}
	return r
}
