package poll

import (
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

// direction is the state of a socket's reads, or of its writes.
type direction struct {
	// calls is held during a whole read or write, so a direction has one waiter at most.
	calls sync.Mutex

	// The socket's lock guards the rest.
	waiter   Waiter
	deadline instant
	// ready is set if a system call may succeed. It is cleared before each one, so that no later event is lost.
	ready bool
	// inTime is set if the waiter was raised by an event. Its next call then ignores the deadline, even one that was
	// set since. The client is not to blame for the time that this node takes to get to it.
	inTime bool
	// mayStopShort is set once a short read no longer shows that the socket is empty: such a read
	// leaves the end of the stream unseen, and also stops at TCP's urgent data.
	mayStopShort bool
}

func (d *direction) isOverdue() bool { return d.deadline != 0 && d.deadline <= now() }

// begin comes before each system call of a read or a write, and fails if that must not be made.
func (c *conn) begin(d *direction) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return net.ErrClosed
	case !d.inTime && d.isOverdue():
		return os.ErrDeadlineExceeded
	case d == &c.in && c.readsFail && !d.ready:
		return ErrWouldBlock
	}
	d.ready, d.inTime = false, false
	return nil
}

// afterRead notes whether another read may succeed. Most reads are short, which spares them a second system call.
func (c *conn) afterRead(mayHaveMore bool) {
	c.mu.Lock()
	c.in.ready = c.in.ready || mayHaveMore || c.in.mayStopShort
	c.mu.Unlock()
}

// await blocks until the next system call is worth making, or begin would fail.
func (c *conn) await(d *direction) {
	if signal := wake.NewSignal(); c.notify(d, signal) {
		<-signal
	}
}

func (c *conn) notify(d *direction, w Waiter) (waits bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || d.ready || d.isOverdue() {
		return false
	}
	d.waiter = w
	c.startTimer(d)
	return true
}

// handle takes the events that epoll has reported.
func (c *conn) handle(events uint32) {
	const failed = unix.EPOLLHUP | unix.EPOLLERR
	const stopsShort = failed | unix.EPOLLRDHUP | unix.EPOLLPRI
	c.mu.Lock()
	c.in.mayStopShort = c.in.mayStopShort || events&stopsShort != 0
	if events&(unix.EPOLLIN|stopsShort) != 0 {
		c.in.setReady()
	}
	if events&(unix.EPOLLOUT|failed) != 0 {
		c.out.setReady()
	}
	c.raiseAndUnlock()
}

func (d *direction) setReady() { d.ready, d.inTime = true, d.inTime || d.waiter != nil }

func (c *conn) setDeadline(d *direction, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	d.deadline = instantOf(t)
	c.startTimer(d)
	return nil
}

// startTimer needs the lock. It leaves alone a timer that fires too early, so that a deadline
// which moves on with each packet costs one change of the timer in each period, and not one for each packet.
func (c *conn) startTimer(d *direction) {
	if d.waiter == nil || d.deadline == 0 || c.timerAt != 0 && c.timerAt <= d.deadline {
		return
	}
	c.timerAt = d.deadline
	c.poller.timers.set(c, c.timerAt)
}

// stopTimer needs the lock.
func (c *conn) stopTimer() {
	if c.timerAt != 0 {
		c.timerAt = 0
		c.poller.timers.stop(c)
	}
}

// checkDeadlines is called when the socket's timer fires.
func (c *conn) checkDeadlines() {
	c.mu.Lock()
	c.stopTimer()
	c.raiseAndUnlock()
}

// raiseAndUnlock raises the waiters whose wait is over, and keeps the timer running for the others.
func (c *conn) raiseAndUnlock() {
	var due [2]Waiter
	for i, d := range [...]*direction{&c.in, &c.out} {
		if d.waiter != nil && (c.closed || d.ready || d.isOverdue()) {
			due[i], d.waiter = d.waiter, nil
		}
		c.startTimer(d)
	}
	c.mu.Unlock()
	for _, w := range due {
		if w != nil {
			w.Raise()
		}
	}
}
