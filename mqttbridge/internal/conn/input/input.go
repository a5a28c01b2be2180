// Package input reads a client's packets, first for the connect and then for the reader. It owns the socket's
// deadlines and the memory of large packets. Start at Input.Next.
package input

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/poll"
)

const (
	// connectTimeout is how long a client has to send its CONNECT.
	connectTimeout = 10 * time.Second
	// Linger is how long an ending connection stays open, for the last packets in both directions.
	Linger = time.Second
	// A connection that is taken over is read only briefly and while it keeps sending, since the new one waits meanwhile.
	takenOverIdle  = 50 * time.Millisecond
	takenOverTotal = 250 * time.Millisecond
)

var errTooSlow = codec.WithReason(packets.ErrServerBusy, "a large packet came too slowly while others waited for its room")

// Input is read by one goroutine at a time. Any goroutine may call BeginClose.
type Input struct {
	Decoder codec.Reader
	// Budget is the memory for large packets, and BudgetTimeout, if not zero, limits the wait for it.
	Budget        *budget.Budget
	BudgetTimeout time.Duration
	// Hold is the memory of the last packet if that was large, and else nil.
	Hold     *budget.Hold
	Received uint64 // in bytes

	conn *env.Conn
	// polled is the layer of the socket that can report input, or nil if there is none.
	polled poll.Socket
	// heard is set if the next read begins a new idle period. One that follows a read without bytes does not.
	heard bool

	mu sync.Mutex
	// deadline limits all reads together, and idle each wait for bytes. Zero means no limit.
	deadline time.Time
	idle     time.Duration
	// closeAt is when an ending connection is cut off. It is zero until BeginClose.
	closeAt time.Time
}

// Init makes a zero Input ready for the CONNECT. connects is the memory for a large one.
func (in *Input) Init(conn *env.Conn, maxPacketSize int, connects *budget.Budget) {
	in.Budget, in.BudgetTimeout, in.conn = connects, connectTimeout, conn
	in.polled, _ = accept.FindLayer[poll.Socket](conn.Socket)
	in.Decoder = *codec.NewReader(in, maxPacketSize)
	in.Decoder.ReadLarge = in.readLarge
	in.SetDeadline(time.Now().Add(connectTimeout), 0)
}

// Next returns the next packet, and gives back the memory of the one before.
func (in *Input) Next() (*codec.Packet, error) {
	in.ReleasePacket()
	return in.Decoder.Read()
}

// NextOrSleep is Next, except that it returns neither a packet nor an error where Next would wait for a packet to begin.
// The Input then holds no buffer, and must not be used until resume is raised. If resume is nil, or the socket cannot
// report input, it waits as Next does.
func (in *Input) NextOrSleep(resume poll.Waiter) (*codec.Packet, error) {
	if resume == nil || in.polled == nil || in.Decoder.Buffered() > 0 {
		return in.Next()
	}
	in.ReleasePacket()
	for {
		in.polled.SetReadsWait(false)
		err := in.Decoder.Fill()
		in.polled.SetReadsWait(true)
		if err == nil {
			return in.Next()
		} else if !errors.Is(err, poll.ErrWouldBlock) {
			return nil, err
		}
		in.Decoder.Release()
		if in.polled.NotifyReadable(resume) {
			return nil, nil
		}
	}
}

// ReleasePacket gives back the memory of the last packet. It must follow the last Next, even one that has failed.
func (in *Input) ReleasePacket() {
	in.Hold.Release()
	in.Hold = nil
}

// Read supplies the Decoder with bytes.
func (in *Input) Read(p []byte) (int, error) {
	if in.heard {
		in.mu.Lock()
		if in.idle > 0 {
			in.setDeadline(in.deadline, in.idle)
		}
		in.mu.Unlock()
	}
	n, err := in.conn.Socket.Read(p)
	in.heard = n > 0
	if in.heard {
		in.Received += uint64(n)
		in.conn.Node.Meters.In.Bytes.Add(n)
	}
	return n, err
}

// readLarge reads the body of a large packet, into memory or a temporary file as the Budget decides.
func (in *Input) readLarge(from io.Reader, size int) (body []byte, err error) {
	evict := func() {
		in.conn.End(errTooSlow)
		in.BeginClose()
		in.mu.Lock()
		defer in.mu.Unlock()
		in.setDeadline(time.Now(), 0) // This ends the read that is under way.
	}
	body, in.Hold, err = in.Budget.Read(in.conn.Ctx, budget.Upload{From: from, Size: size, Evict: evict, Timeout: in.BudgetTimeout})
	switch {
	case errors.Is(err, budget.ErrTimeout):
		err = os.ErrDeadlineExceeded
	case errors.Is(err, budget.ErrSpool):
		in.conn.Node.Logger.Error("cannot read a large packet", "error", err)
		err = env.Unavailable(budget.ErrSpool)
	}
	return body, err
}

// Probe buffers what the client has sent so far. It reports whether that is more than the packets which were read,
// and whether the client has closed. It replaces the deadline, so it is only for the time before the CONNACK.
// A connect may hold its turn meanwhile, so only a client that has closed, and can send no more, is read for longer.
func (in *Input) Probe() (pipelined, closed bool) { return in.probe(accept.HasHungUp) }

// ReadAhead is a Probe that misses no byte which has arrived. A client can make it last for about Linger.
func (in *Input) ReadAhead() { in.probe(accept.IsReadable) }

func (in *Input) probe(worthRetrying func(net.Conn) bool) (pipelined, closed bool) {
	for timeout := time.Millisecond; ; timeout *= 2 {
		in.SetDeadline(time.Now().Add(timeout), 0)
		pipelined, err := in.Decoder.Probe()
		timedOut := errors.Is(err, os.ErrDeadlineExceeded)
		// On a loaded node the deadline can pass before the read begins, which leaves bytes or a close unseen.
		if !timedOut || timeout > Linger/2 || !worthRetrying(in.conn.Socket) {
			return pipelined, err != nil && !timedOut
		}
	}
}

// HasGivenUp reports whether the client has closed with nothing after its CONNECT. It does not wait for the client.
func (in *Input) HasGivenUp() bool {
	if !accept.HasHungUp(in.conn.Socket) {
		return false
	}
	pipelined, closed := in.Probe()
	return closed && !pipelined
}

// SetDeadline sets the limits on further reads. It does nothing after BeginClose. Only the reading goroutine calls it.
func (in *Input) SetDeadline(deadline time.Time, idle time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closeAt.IsZero() {
		in.setDeadline(deadline, idle)
	}
	in.heard = true
}

// setDeadline needs the lock.
func (in *Input) setDeadline(deadline time.Time, idle time.Duration) {
	in.deadline, in.idle = deadline, idle
	if idle > 0 {
		if idleAt := time.Now().Add(idle); deadline.IsZero() || idleAt.Before(deadline) {
			deadline = idleAt
		}
	}
	_ = in.conn.Socket.SetReadDeadline(deadline) // If this fails, so does the next read.
}

// BeginClose sets the last deadlines for reads and writes, once the connection is to end. Only its first call counts.
func (in *Input) BeginClose() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.closeAt.IsZero() {
		return
	}
	in.closeAt = time.Now().Add(Linger)
	_ = in.conn.Socket.SetWriteDeadline(in.closeAt) // If this fails, so does the next write.
	if errors.Is(context.Cause(in.conn.Ctx), packets.ErrSessionTakenOver) {
		in.setDeadline(time.Now().Add(takenOverTotal), takenOverIdle)
	} else {
		in.setDeadline(in.closeAt, 0)
	}
}

// Drain discards input until the client closes or Linger is over. To close with unread bytes would
// reset the connection, which can destroy the last packet before the client has read it.
func (in *Input) Drain() {
	in.BeginClose()
	in.mu.Lock()
	in.setDeadline(in.closeAt, 0)
	in.mu.Unlock()
	_, _ = io.Copy(io.Discard, in.conn.Socket)
}
