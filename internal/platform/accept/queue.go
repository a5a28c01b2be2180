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
	// fewRequests is how many requests one address may have in a Queue before its next go in a line apart.
	fewRequests = 4
	// busyLists is how many such lines there are. Addresses are spread over them by a hash.
	busyLists = 32
	// backedUp is the wait from which a line serves its newest requests first.
	backedUp = 250 * time.Millisecond
	// oldestEvery is how often a line that is backed up still serves its oldest request, so that none starves.
	oldestEvery = 4
	// checkEvery is how often a request that waits considers giving up.
	checkEvery = time.Second
)

// Why a request gets no turn.
var (
	ErrBusy = errors.New("the node is too busy")
	ErrGone = errors.New("the client has given up")
)

// QueueConfig sets up a Queue.
type QueueConfig struct {
	// Slots is how many turns may be under way.
	Slots int
	// MaxWait is the longest wait for a turn.
	MaxWait time.Duration
	// A turn that has lasted for Overtime gives up its slot and goes on, unless OvertimeTurns others
	// do so already. That is for work which calls an embedder's code, since that may block.
	Overtime      time.Duration
	OvertimeTurns int
}

// Queue bounds one kind of work for clients that are not yet connected, and decides who is next.
//
// Addresses with a few requests share one line. An address with many, be it a faulty client or a fleet
// behind a gateway, waits in another, and the lines get equal time. Within a line, clients that have
// had work done for them go first. Among the rest the oldest does, until the line backs up. From then on
// the newest does, since the oldest would time out before they were done, and then nobody would get in.
type Queue struct {
	config          QueueConfig
	seed            maphash.Seed
	busy, abandoned meter.Counter

	mu                         sync.Mutex
	running, overtime, waiting int
	// requests counts those of each address that wait or have their turn.
	requests map[netip.Addr]int
	lists    [1 + busyLists]waitList
	order    fair.Queue[*waitList]
	// averageTurn is a moving average of the turns' lengths.
	averageTurn time.Duration
}

type waitList struct {
	account fair.Account
	// place is in the Queue's order while the line has requests.
	place *fair.Waiter[*waitList]
	// begun and fresh hold *Turn, oldest first.
	begun, fresh list.List
	served       int
}

func (l *waitList) len() int { return l.begun.Len() + l.fresh.Len() }

// next returns the request that is to be served. The line must not be empty.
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

// Load is how the Queue stands now.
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

func (r Request) isGone() bool { return r.Gone != nil && r.Gone() }

// source takes an IPv6 network for one address, since its owner may use any address in it.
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
	granted  chan struct{}

	// The rest is guarded by the Queue's lock. place is in list while the request waits.
	list              *list.List
	place             *list.Element
	began             time.Time
	timer             *time.Timer
	isOvertime, ended bool
}

// Wait returns a turn, or ErrBusy, ErrGone or the cause of ctx. A request that is unlikely to get its turn in
// time is refused after a second. Were that done at once, its client's retries would cost more than its wait.
func (q *Queue) Wait(ctx context.Context, r Request) (*Turn, error) {
	t := &Turn{queue: q, source: r.source(), asked: time.Now()}
	if q.join(t, r.Begun) {
		return t, nil
	}
	err := t.await(ctx, r)
	if err == nil {
		return t, nil
	}
	t.End()
	switch {
	case errors.Is(err, ErrBusy):
		q.busy.Add(1)
	case errors.Is(err, ErrGone):
		q.abandoned.Add(1)
	}
	return nil, err
}

func (t *Turn) await(ctx context.Context, r Request) error {
	review := time.NewTicker(checkEvery)
	defer review.Stop()
	for {
		select {
		case <-t.granted:
			// Whatever else is ready to run goes first, so a busy node admits fewer clients.
			runtime.Gosched()
			if r.isGone() {
				return ErrGone
			}
			return nil
		case <-review.C:
			if r.isGone() {
				return ErrGone
			} else if t.leaveIfTooLate() {
				return ErrBusy
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// join puts a request in its line, and reports whether it has its turn at once.
func (q *Queue) join(t *Turn, begun bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.waitList = &q.lists[0]
	if q.requests[t.source]++; q.requests[t.source] > fewRequests {
		t.waitList = &q.lists[1+maphash.Comparable(q.seed, t.source)%busyLists]
	}
	if t.list = &t.waitList.fresh; begun {
		t.list = &t.waitList.begun
	}
	t.place, t.granted = t.list.PushBack(t), make(chan struct{})
	q.waiting++
	if t.waitList.place == nil {
		q.reorder(t.waitList)
	}
	q.grant()
	return t.place == nil
}

// reorder gives a line the place that its account has earned, or none if it is empty.
func (q *Queue) reorder(l *waitList) {
	if l.place != nil {
		q.order.Remove(l.place)
	}
	if l.place = nil; l.len() > 0 {
		l.place = q.order.Push(&l.account, 0, l)
	}
}

// grant fills the free slots.
func (q *Queue) grant() {
	for q.running < q.config.Slots && q.waiting > 0 {
		l := q.order.Pop(0)
		t := l.next()
		t.leaveList()
		q.reorder(l)
		q.running++
		if t.began = time.Now(); q.config.Overtime > 0 {
			t.timer = time.AfterFunc(q.config.Overtime, t.goOvertime)
		}
		close(t.granted)
	}
}

func (t *Turn) leaveList() {
	t.list.Remove(t.place)
	t.place = nil
	if t.queue.waiting--; t.waitList.len() == 0 {
		t.queue.reorder(t.waitList)
	}
}

// leaveIfTooLate takes the request out if its line would not be through within its patience.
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
	if q.requests[t.source]--; q.requests[t.source] == 0 {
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
	// The average spans several turns of each slot, so that one slow moment does not refuse everyone.
	q.averageTurn += (held - q.averageTurn) / time.Duration(8*q.config.Slots)
	t.waitList.account.Charge(fair.Cost(held))
	q.reorder(t.waitList)
	q.grant()
}
