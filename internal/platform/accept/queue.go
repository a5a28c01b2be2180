package accept

import (
	"container/list"
	"context"
	"errors"
	"hash/maphash"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

const (
	// fewRequests is how many requests an address may have in a Queue before it counts as busy.
	fewRequests = 4
	// busyLists is the number of wait lists for busy addresses, which a hash spreads over them.
	busyLists = 32
	// backedUp is how long a list's oldest request may wait before the list serves its newest first.
	backedUp = 250 * time.Millisecond
	// A list that is backed up still gives one turn in oldestEvery to its oldest request, so that none starves.
	oldestEvery = 4
	// checkEvery is how often a waiting request checks whether it should give up.
	checkEvery = time.Second
)

// These say why a request got no turn.
var (
	ErrBusy = errors.New("the node is too busy")
	ErrGone = errors.New("the client has given up")
)

// QueueConfig sets up a Queue.
type QueueConfig struct {
	Slots   int           // turns at once
	MaxWait time.Duration // for a turn
	// A turn that has lasted for Overtime frees its slot and goes on without one. At most OvertimeTurns
	// do so at once. This is for work that calls an embedding program's code, which may block.
	Overtime      time.Duration
	OvertimeTurns int
}

// Queue bounds one kind of work for clients that are not yet connected, such as checking passwords.
//
// Addresses with few requests share one wait list. A busy address, be it a faulty client or a fleet behind a
// gateway, waits in another, and all lists get equal time. Within a list, clients that have had a turn go first.
// Otherwise the oldest request does, until the list backs up. Then the newest does, since the oldest would time
// out before it was done and nobody would get in.
type Queue struct {
	config          QueueConfig
	seed            maphash.Seed
	busy, abandoned meter.Counter

	mu                         sync.Mutex
	running, overtime, waiting int
	// requests counts those of each address that wait or have their turn.
	requests    map[netip.Addr]int
	lists       [1 + busyLists]waitList
	order       fair.Queue[*waitList]
	averageTurn time.Duration
}

type waitList struct {
	account fair.Account
	// place is the list's place in the Queue's order, or nil while the list is empty.
	place *fair.Waiter[*waitList]
	// begun holds the *Turn of clients that have had a turn before, and fresh the others, oldest first.
	begun, fresh list.List
	served       int
}

func (l *waitList) len() int { return l.begun.Len() + l.fresh.Len() }

// next needs a list that is not empty.
func (l *waitList) next() *Turn {
	from := &l.begun
	if from.Len() == 0 {
		from = &l.fresh
	}
	l.served++
	if oldest := from.Front().Value.(*Turn); time.Since(oldest.asked) < backedUp || l.served%oldestEvery == 0 {
		return oldest
	}
	return from.Back().Value.(*Turn)
}

// NewQueue returns an empty Queue.
func NewQueue(config QueueConfig) *Queue {
	return &Queue{config: config, seed: maphash.MakeSeed(), requests: map[netip.Addr]int{}}
}

// Load returns the current counts.
func (q *Queue) Load() meter.Admission {
	q.mu.Lock()
	defer q.mu.Unlock()
	return meter.Admission{Running: q.running + q.overtime, Waiting: q.waiting, Busy: q.busy.Load(), Abandoned: q.abandoned.Load()}
}

// Request asks for a turn.
type Request struct {
	From net.Addr
	// Begun means that the client has had a turn of this Queue, which a refusal would waste.
	Begun bool
	// Gone, which may be nil, reports whether the client has given up. It is asked only after a wait.
	Gone func() bool
}

// source returns the address that the request counts against. An IPv6 /64 is one, since its owner may use all of it.
func (r Request) source() netip.Addr {
	tcp, _ := r.From.(*net.TCPAddr)
	addr := tcp.AddrPort().Addr().Unmap()
	if addr.Is6() {
		return netip.PrefixFrom(addr.WithZone(""), 64).Masked().Addr()
	}
	return addr
}

// Turn holds a slot until End. Its holder must not wait for a client meanwhile.
type Turn struct {
	queue    *Queue
	source   netip.Addr
	waitList *waitList
	asked    time.Time
	// granted is nil unless the request has had to wait.
	granted chan struct{}

	// The rest is guarded by the Queue's lock. place is in list while the request waits.
	list              *list.List
	place             *list.Element
	began             time.Time
	timer             *time.Timer
	isOvertime, ended bool
}

// Wait returns a turn, or ErrBusy, ErrGone or the cause of ctx. A request that is unlikely to get its
// turn in time is refused, but only after a second: immediate retries would cost more than the wait.
func (q *Queue) Wait(ctx context.Context, r Request) (*Turn, error) {
	t := &Turn{queue: q, source: r.source(), asked: time.Now()}
	if granted := q.join(t, r.Begun); granted {
		return t, nil
	}
	if err := t.await(ctx, r.Gone); err != nil {
		t.End()
		return nil, err
	}
	return t, nil
}

func (t *Turn) await(ctx context.Context, gone func() bool) error {
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for granted := false; ; {
		select {
		case <-t.granted:
			granted = true
			runtime.Gosched() // Whatever else is ready to run goes first, so a busy node admits fewer clients.
		case <-check.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		switch {
		case gone != nil && gone():
			t.queue.abandoned.Add(1)
			return ErrGone
		case granted:
			return nil
		case t.leaveIfTooLate():
			t.queue.busy.Add(1)
			return ErrBusy
		}
	}
}

// join adds a request to its wait list, and reports whether it got its turn at once.
func (q *Queue) join(t *Turn, begun bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.waitList = &q.lists[0]
	q.requests[t.source]++
	if q.requests[t.source] > fewRequests {
		t.waitList = &q.lists[1+maphash.Comparable(q.seed, t.source)%busyLists]
	}
	t.list = &t.waitList.fresh
	if begun {
		t.list = &t.waitList.begun
	}
	t.place = t.list.PushBack(t)
	q.waiting++
	if t.waitList.place == nil {
		q.reorder(t.waitList)
	}
	q.grant()
	if t.place != nil {
		t.granted = make(chan struct{})
	}
	return t.place == nil
}

// reorder moves a list to the place that its use so far gives it, or out of the order if it is empty.
func (q *Queue) reorder(l *waitList) {
	if l.place != nil {
		q.order.Remove(l.place)
	}
	l.place = nil
	if l.len() > 0 {
		l.place = q.order.Push(&l.account, 0, l)
	}
}

func (q *Queue) grant() {
	for q.running < q.config.Slots && q.waiting > 0 {
		l := q.order.Pop(0)
		t := l.next()
		t.leaveList()
		q.reorder(l)
		q.running++
		t.began = time.Now()
		if q.config.Overtime > 0 {
			t.timer = time.AfterFunc(q.config.Overtime, t.goOvertime)
		}
		if t.granted != nil {
			close(t.granted)
		}
	}
}

func (t *Turn) leaveList() {
	t.list.Remove(t.place)
	t.place = nil
	t.queue.waiting--
	if t.waitList.len() == 0 {
		t.queue.reorder(t.waitList)
	}
}

// leaveIfTooLate removes the request, and reports so, if its list is unlikely to be served within MaxWait.
func (t *Turn) leaveIfTooLate() bool {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.place == nil {
		return false
	}
	turnsAhead := min(t.waitList.len()*q.order.Len(), q.waiting)
	if time.Since(t.asked)+q.averageTurn*time.Duration(turnsAhead)/time.Duration(q.config.Slots) < q.config.MaxWait {
		return false
	}
	t.leaveList()
	return true
}

func (t *Turn) goOvertime() {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if !t.ended && q.overtime < q.config.OvertimeTurns {
		t.isOvertime, q.overtime, q.running = true, q.overtime+1, q.running-1
		q.grant()
	}
}

// End passes the slot on. It does nothing to a Turn that is nil or has ended.
func (t *Turn) End() {
	if t == nil {
		return
	}
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.ended {
		return
	}
	t.ended = true
	q.requests[t.source]--
	if q.requests[t.source] == 0 {
		delete(q.requests, t.source)
	}
	if t.place != nil {
		t.leaveList()
	}
	if t.began.IsZero() {
		return
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	held := time.Since(t.began)
	if t.isOvertime {
		held, q.overtime = q.config.Overtime, q.overtime-1
	} else {
		q.running--
	}
	// This moving average spans several turns of each slot, so that one slow moment does not refuse everyone.
	q.averageTurn += (held - q.averageTurn) / time.Duration(8*q.config.Slots)
	t.waitList.account.Charge(fair.Cost(held))
	q.reorder(t.waitList)
	q.grant()
}
