package conn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
)

// buffers lets an idle connection hold no output buffer.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

type writer struct {
	*conn

	// mu is not held across a write. The session can thus report, hand over its
	// lanes and end while its client is not reading.
	mu      sync.Mutex
	session *session.Session
	spare   work
	lives   []hub.Live
	source  source.Source
	reads   reads
	// stranded means that the session has not come back from an island, or cannot go to one, and only has its last word left.
	stranded bool
	// untold counts the session's losses that the CONNACK could not tell of.
	untold uint64
	// inflight is how many of its deliveries the meters have.
	inflight int
	// sys is nil unless it subscribes to $SYS.
	sys *sysFeed

	out    []byte
	pooled *[]byte
	// bulk is nil unless a large payload belongs in out, or is being written.
	bulk *bulk
	// moved means that out has a delivery.
	moved  bool
	stall  stall
	replay replayPlace
	// answered counts the client's packets whose answers are in out.
	answered int
	// writing is when the present write began, or zero.
	writing time.Time
	// broken means that a write failed. The reader still takes what the client sent.
	broken bool

	// Each timer is nil unless it is running.
	progressTimer, tickTimer, lagTimer *time.Timer
	finished                           bool
}

// run works until nothing is left to do, and reports whether the connection is to end.
func (w *writer) run() (ending bool) {
	for {
		if w.wake.heed(); w.ctx.Err() != nil {
			return true
		}
		endTurn := w.inbox.AwaitTurn(w.ctx)
		more := w.fill()
		w.flush()
		endTurn()
		if !more && w.wake.leave() {
			return false
		}
	}
}

// fill puts answers and then deliveries in the buffer, and reports whether more is to do.
func (w *writer) fill() (more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.fillLocked()
}

func (w *writer) fillLocked() (more bool) {
	w.catchUp()
	if w.ctx.Err() == nil && !w.broken && !w.session.AwaitsRebase() {
		var err error
		// A fork is closed once its end is in the inbox.
		if more, err = w.deliver(); err != nil && (w.source.Fork == nil || w.source.Fork == w.Hub.Fork()) {
			w.end(w.explain(err))
		}
	}
	if w.session.WindowAwaitsQuorum() {
		w.end(errClogged)
	}
	if pattern := w.session.DeniedGroup(); pattern != "" {
		w.end(notInGroup(pattern))
	}
	w.stall.idle = !more && !w.reads.waiting
	w.countReplay()
	w.schedule()
	return more
}

// catchUp does the work on the desk and in the inbox, short of delivering.
func (w *writer) catchUp() {
	if w.pooled == nil {
		w.pooled = buffers.Get().(*[]byte)
		w.out = append((*w.pooled)[:0], w.out...)
	}
	w.spare, w.stall.idle = w.desk.take(w.spare), false
	for _, ack := range w.spare.answers {
		w.out = w.encode.Ack(w.out, ack)
	}
	for range w.spare.pings {
		w.out = w.encode.Pingresp(w.out)
	}
	if len(w.spare.received) > 0 {
		w.stir()
	}
	strays := 0
	for _, ack := range w.spare.received {
		switch w.session.Acknowledge(ack) {
		case session.WrongType:
			w.end(wrongAck(ack))
		case session.UnknownID:
			// A client that is left without its PUBREL would hold the id for good.
			if ack.Kind == session.Pubrec && ack.Code < packets.ErrUnspecifiedError.Code {
				w.out = w.encode.Ack(w.out, session.Ack{Kind: session.Pubrel, ID: ack.ID, Code: packets.ErrPacketIdentifierNotFound.Code})
				strays++
			}
		case session.Accepted:
		}
	}
	w.answered += len(w.spare.answers) + w.spare.pings + strays
	w.desk.release(len(w.spare.received) - strays)
	w.takeNews()
}

func wrongAck(ack session.Ack) packets.Code {
	return codec.WithReason(packets.ErrProtocolViolation, fmt.Sprintf(
		"a %s cannot answer delivery %d: QoS 1 takes a PUBACK, and QoS 2 a PUBREC and then a PUBCOMP",
		strings.ToUpper(packets.PacketNames[byte(ack.Kind)]), ack.ID))
}

func (w *writer) handle(events []state.SessionEvent) {
	for _, event := range events {
		if w.stranded && w.terms.commits != nil { // they are the fork's
			return
		}
		existed := w.session.Handle(event)
		w.passReports()
		switch change := event.Change.(type) {
		case hub.IslandStarted:
			w.cut(change)
		case state.IslandEnded:
			w.rejoin(event.At, change)
		case state.Subscribed:
			w.subscribeSys(change.Subscriptions, (*sys.Feed).Subscribe)
			w.answerSubscribe(event, change)
		case state.Unsubscribed:
			w.unsubscribeSys(change.Patterns)
			w.answerUnsubscribe(existed)
		case state.NeedsQuorum: // The subscribe gets no answer, and the hub has ended the connection.
			w.takeRequest()
		}
	}
}

// takeRequest returns the subscribe or unsubscribe that an event is about, and counts it as answered.
func (w *writer) takeRequest() request {
	r := w.desk.nextRequest()
	if r.applied != nil {
		r.applied()
	}
	if w.answered += r.weight; r.replays {
		w.replay.asked--
	}
	return r
}

func (w *writer) answerSubscribe(event state.SessionEvent, change state.Subscribed) {
	r := w.takeRequest()
	for _, refusal := range change.Refused {
		r.refuse(r.asked[refusal.Filter], cannot(refusal.Cause))
	}
	w.Meters.RefusedFilters.Add(len(change.Refused))
	var fits bool
	w.out, fits = w.encode.Suback(w.out, r.id, r.codes, strings.Join(r.reasons, "; "), w.startOf(event, change))
	if !fits {
		w.end(overClientsMaximum("SUBACK"))
	}
}

func (w *writer) answerUnsubscribe(existed []bool) {
	codes := make([]byte, len(existed))
	for i := range codes {
		if !existed[i] {
			codes[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	var fits bool
	w.out, fits = w.encode.Unsuback(w.out, w.takeRequest().id, codes)
	if !fits {
		w.end(overClientsMaximum("UNSUBACK"))
	}
}

func (w *writer) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.session.AwaitsRebase() && !w.finished {
		return
	}
	out, pooled, answered, moved := w.out, w.pooled, w.answered, w.moved
	w.out, w.pooled, w.answered, w.moved = nil, nil, 0, false
	w.Meters.Out.Packets.Add(w.encode.TakeCount())
	if w.bulk != nil {
		w.write(w.writeBulk(out), true)
	} else {
		w.write(out, moved)
	}
	w.settle()
	w.desk.release(answered)
	if pooled != nil && cap(out) <= 4*limits.WriteBytes {
		*pooled = out
		buffers.Put(pooled)
	}
}

// write lets go of the lock meanwhile. moved says that b is part of a delivery.
func (w *writer) write(b []byte, moved bool) {
	if len(b) == 0 || w.broken {
		return
	}
	sheds := w.stall.count
	w.expect(moved)
	w.writing = time.Now()
	w.mu.Unlock()
	n, err := w.socket.Write(b)
	w.Meters.Out.Bytes.Add(n)
	w.mu.Lock()
	// A PINGRESP that goes through at once says nothing of a client that does not acknowledge.
	if w.writing, w.broken = (time.Time{}), err != nil; w.stall.count != sheds {
		w.stir()
	}
}

// sayGoodbye sends the last answers, and the reason if the broker has one. It waits
// for them, since a publish that is logged and not acknowledged would be sent again.
func (w *writer) sayGoodbye() {
	for patience := time.After(linger / 2); patience != nil; {
		w.fill()
		if w.flush(); w.desk.idle() {
			break
		}
		select {
		case <-w.wake.signal:
		case <-patience:
			patience = nil
		}
	}
	if code := (packets.Code{}); errors.As(context.Cause(w.ctx), &code) {
		w.mu.Lock()
		w.out = w.encode.Disconnect(w.out, code)
		w.mu.Unlock()
		w.flush()
	}
	w.closeWrite()
}
