package poll

import (
	"container/heap"
	"os"
	"sync"
	"time"
)

// instant is a time on the monotonic clock, in a third of a time.Time's memory. Zero is never.
type instant time.Duration

var clockStart = time.Now()

func now() instant { return instant(time.Since(clockStart)) }

func instantOf(t time.Time) instant {
	if t.IsZero() {
		return 0
	}
	return max(instant(t.Sub(clockStart)), 1)
}

// timers has the times at which a poller's sockets check their deadlines. A time.Timer for each would take nine
// times the memory. Its lock may be taken under a socket's.
type timers struct {
	// epoll is the file that the poller waits for. Its read deadline is wakeAt, which is no later than the first timer.
	epoll *os.File

	mu     sync.Mutex
	heap   timerHeap
	wakeAt instant
}

// set starts or moves a socket's timer.
func (t *timers) set(socket *conn, at instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if socket.timerPlace == 0 {
		t.heap = append(t.heap, timer{socket: socket})
		socket.timerPlace = int32(len(t.heap))
	}
	i := int(socket.timerPlace - 1)
	t.heap[i].at = at
	heap.Fix(&t.heap, i)
	if t.wakeAt == 0 || at < t.wakeAt {
		t.setWakeAt(at)
	}
}

func (t *timers) stop(socket *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if socket.timerPlace != 0 {
		heap.Remove(&t.heap, int(socket.timerPlace-1))
	}
}

// takeDue stops some of the timers that are due, and returns their sockets. If any are left, the poller wakes again at once.
func (t *timers) takeDue(most int) (due []*conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for now := now(); len(due) < most && len(t.heap) > 0 && t.heap[0].at <= now; {
		due = append(due, heap.Pop(&t.heap).(*conn))
	}
	if len(t.heap) == 0 {
		t.setWakeAt(0)
	} else {
		t.setWakeAt(t.heap[0].at)
	}
	return due
}

func (t *timers) setWakeAt(at instant) {
	var deadline time.Time
	if at != 0 {
		deadline = clockStart.Add(time.Duration(at))
	}
	t.wakeAt = at
	_ = t.epoll.SetReadDeadline(deadline) // This fails only once the poller has no sockets.
}

type timer struct {
	at     instant
	socket *conn
}

// timerHeap is a heap.Interface with the earliest timer first.
type timerHeap []timer

func (h *timerHeap) Len() int           { return len(*h) }
func (h *timerHeap) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (*timerHeap) Push(any)             { panic("timers.set appends, since Push would allocate") }

func (h *timerHeap) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].socket.timerPlace, all[j].socket.timerPlace = int32(i+1), int32(j+1)
}

// Pop returns the last timer's socket.
func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	socket := (*h)[last].socket
	(*h)[last], *h, socket.timerPlace = timer{}, (*h)[:last], 0
	return socket
}
