// Package pending is the queue between a connection's reader and its writer. It counts each packet of the client until
// the writer is done with it. When the queue is full the reader stops reading, which pushes back on the client.
package pending

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/worker"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// capacity allows for a whole window of acknowledgements behind a client's unanswered publishes.
const capacity = limits.Unanswered + limits.Window

// Queue is filled by the reader and by the origin log's callbacks, and emptied by the writer.
type Queue struct {
	wakeup *worker.Wakeup
	waits  *meter.Counter
	// defersAcks withholds the acknowledgements that follow a SUBSCRIBE or UNSUBSCRIBE until that is answered.
	// Otherwise a client that acknowledges while it waits would get its whole backlog ahead of its SUBACK.
	defersAcks bool

	mu sync.Mutex
	// ready is nil while it would be empty, and freed until the reader first has to wait.
	ready *Batch
	freed wake.Signal
	// requests await their events. A connection's entries are applied in order, so the next event answers the first.
	requests []Request
	// reserved counts the client's packets that the writer has not finished with.
	reserved int
	// Each kind of answer has its own order, because a PUBACK may not need the quorum that the others wait for.
	pubacks, pubrecs, pubcomps answerOrder
}

// Batch is the work that the writer takes at once.
type Batch struct {
	// Answers may now be sent to the client. Acks are the client's answers to deliveries.
	Answers, Acks []session.Ack
	Pings         int
}

// batches lets an idle connection hold no Batch.
var batches = sync.Pool{New: func() any { return new(Batch) }}

// batch returns the work that is ready, to add to it. It needs the lock.
func (q *Queue) batch() *Batch {
	if q.ready == nil {
		q.ready = batches.Get().(*Batch)
	}
	return q.ready
}

func (b *Batch) addAcks(acks ...session.Ack) { b.Acks = append(b.Acks, acks...) }

// Init prepares a zero Queue. waits counts the times that it is full.
func (q *Queue) Init(wakeup *worker.Wakeup, waits *meter.Counter, defersAcks bool) {
	q.wakeup, q.waits, q.defersAcks = wakeup, waits, defersAcks
}

// Reserve takes n slots for a packet that needs an answer, such as one for each filter of a SUBSCRIBE. It waits while
// the queue is full. hold is the packet's memory, or nil.
func (q *Queue) Reserve(ctx context.Context, n int, hold *budget.Hold) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.reserve(ctx, n, hold)
}

// reserve needs the lock, and releases it while it waits.
func (q *Queue) reserve(ctx context.Context, n int, hold *budget.Hold) error {
	if q.reserved+n > capacity {
		q.waits.Add(1)
		if q.freed == nil {
			q.freed = wake.NewSignal()
		}
		hold.StartClock() // This wait is for the client to read, so a client that does not may lose the memory.
		defer hold.StopClock()
	}
	for q.reserved+n > capacity {
		q.wakeup.Raise() // AddAck may have left work without waking the writer.
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		q.mu.Unlock()
		wake.Await(ctx, q.freed)
		q.mu.Lock()
	}
	q.reserved += n
	return nil
}

// Release counts n packets as finished.
func (q *Queue) Release(n int) {
	if n == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.reserved+limits.Filters > capacity { // No packet takes more slots than that, so otherwise the reader is not waiting.
		q.freed.Raise()
	}
	q.reserved -= n
}

// IsEmpty reports whether the writer has finished with all of the client's packets.
func (q *Queue) IsEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.reserved == 0
}

// AddAck queues the client's answer to a delivery. Only the last of a run of them wakes the writer.
func (q *Queue) AddAck(ctx context.Context, ack session.Ack, hold *budget.Hold, anotherFollows bool) error {
	q.mu.Lock()
	err := q.reserve(ctx, 1, hold)
	switch {
	case err != nil:
	case q.defersAcks && len(q.requests) > 0:
		r := &q.requests[len(q.requests)-1]
		r.deferred = append(r.deferred, ack)
	default:
		q.batch().addAcks(ack)
	}
	q.mu.Unlock()
	if !anotherFollows {
		q.wakeup.Raise()
	}
	return err
}

// AddPing asks for a PINGRESP.
func (q *Queue) AddPing() { q.update(func() { q.batch().Pings++ }) }

func (q *Queue) update(change func()) {
	q.mu.Lock()
	change()
	q.mu.Unlock()
	q.wakeup.Raise()
}

// Take returns the work that is ready. It reuses the memory of the previous Batch.
func (q *Queue) Take(previous Batch) Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := Batch{Answers: previous.Answers[:0], Acks: previous.Acks[:0]}
	if q.ready != nil {
		batch, *q.ready = *q.ready, batch
		batches.Put(q.ready)
		q.ready = nil
	}
	return batch
}

// answerOrder keeps the answers of one kind in the order of their packets [MQTT-4.6.0-2] [MQTT-4.6.0-3].
// The origin log calls back in that order, so only the answers to denied publishes, which are never appended, must be held back.
type answerOrder struct {
	// The counts may wrap around, so they are only compared for equality.
	appended atomic.Uint32
	answered uint32
	denied   *[]deniedAnswer // nil until a publish is denied
}

type deniedAnswer struct {
	session.Ack
	after uint32 // how many answers must come first
}

// AnswerLater returns the callback that queues the answer to a PUBLISH or PUBREL once its entry is durable.
func (q *Queue) AnswerLater(answer session.Ack) func() {
	order := q.orderOf(answer)
	order.appended.Add(1)
	return func() {
		q.update(func() {
			order.answered++
			ready := q.batch()
			ready.Answers = order.appendDue(append(ready.Answers, answer))
		})
	}
}

// AnswerDenied queues the answer to a publish that is not appended, behind the answers to earlier publishes.
func (q *Queue) AnswerDenied(answer session.Ack) {
	order := q.orderOf(answer)
	q.update(func() {
		if order.denied == nil {
			order.denied = new([]deniedAnswer)
		}
		*order.denied = append(*order.denied, deniedAnswer{answer, order.appended.Load()})
		ready := q.batch()
		ready.Answers = order.appendDue(ready.Answers)
	})
}

// AwaitsQuorum reports whether a PUBREC or a PUBCOMP waits for its commit.
func (q *Queue) AwaitsQuorum() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pubrecs.appended.Load() != q.pubrecs.answered || q.pubcomps.appended.Load() != q.pubcomps.answered
}

func (q *Queue) orderOf(answer session.Ack) *answerOrder {
	switch answer.Kind {
	case session.Puback:
		return &q.pubacks
	case session.Pubrec:
		return &q.pubrecs
	default:
		return &q.pubcomps
	}
}

func (o *answerOrder) appendDue(answers []session.Ack) []session.Ack {
	for d := o.denied; d != nil && len(*d) > 0 && (*d)[0].after == o.answered; *d = (*d)[1:] {
		answers = append(answers, (*d)[0].Ack)
	}
	return answers
}

// Request is a SUBSCRIBE or an UNSUBSCRIBE whose entry is not yet applied.
type Request struct {
	ID ident.PacketID
	// Weight is how many packets were reserved for it.
	Weight int
	// Codes and Reasons are for the SUBACK. Appended has the index in Codes of each filter of the entry.
	Codes    []byte
	Reasons  []string
	Appended []int
	// HasReplaySlot is set if the writer has reserved a replay for the request.
	HasReplaySlot bool
	// Release, if not nil, gives back the request's share of throttle.Subscriptions, and may be called twice: by the origin
	// log, since the client may not be reading, and by the writer, since on an island the log calls it only at the heal.
	Release func()
	// deferred are the acknowledgements that came between this request and the next.
	deferred []session.Ack
}

// Refuse sets the code of one filter. It collects the distinct reasons, since a SUBACK has one string for all filters.
func (r *Request) Refuse(filter int, code packets.Code) {
	const maxReasons = 8
	r.Codes[filter] = code.Code
	if len(r.Reasons) < maxReasons && !slices.Contains(r.Reasons, code.Reason) {
		r.Reasons = append(r.Reasons, code.Reason)
	}
}

// AddRequest copies r. It must come before the request's entry is appended.
func (q *Queue) AddRequest(r *Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests = append(q.requests, *r)
}

// TakeRequest removes the oldest request, and makes ready the acknowledgements that waited for its answer.
func (q *Queue) TakeRequest() Request {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.requests[0]
	q.requests[0], q.requests = Request{}, q.requests[1:]
	if len(q.requests) == 0 {
		q.requests = nil
	}
	if len(r.deferred) > 0 {
		q.batch().addAcks(r.deferred...)
		q.wakeup.Raise()
	}
	return r
}

// StopDeferring makes all deferred acknowledgements ready, so that the session's last progress includes them.
func (q *Queue) StopDeferring() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range q.requests {
		r := &q.requests[i]
		q.batch().addAcks(r.deferred...)
		r.deferred = nil
	}
}
