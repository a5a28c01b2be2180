package conn

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

const (
	// linger is how long an ending connection stays open, for the last packets in
	// both directions.
	linger = time.Second
	// An evicted connection is heard only while it keeps talking, and briefly: its
	// successor waits for its CONNACK meanwhile.
	evictedSilence = 50 * time.Millisecond
	evictedTotal   = 250 * time.Millisecond
)

// input is the socket's reading side, and owns its deadlines. Setting one fails
// only if the next read or write will, so those errors are dropped.
type input struct {
	socket net.Conn
	// received counts bytes, for whoever reads.
	received uint64
	// hold is the memory of the large packet that was read last, if any. It too is for whoever reads.
	hold *budget.Hold

	mu sync.Mutex
	// deadline is for all reads together, and silence for each. Zero means none.
	deadline time.Time
	silence  time.Duration
	// closing is when an ending connection is cut off.
	closing time.Time
}

func (in *input) Read(p []byte) (int, error) {
	in.mu.Lock()
	if in.silence > 0 {
		in.arm()
	}
	in.mu.Unlock()
	n, err := in.socket.Read(p)
	in.received += uint64(n)
	return n, err
}

func (in *input) arm() {
	deadline := in.deadline
	if quiet := time.Now().Add(in.silence); in.silence > 0 && (deadline.IsZero() || quiet.Before(deadline)) {
		deadline = quiet
	}
	_ = in.socket.SetReadDeadline(deadline)
}

func (in *input) set(total, silence time.Duration) {
	if in.deadline, in.silence = (time.Time{}), silence; total > 0 {
		in.deadline = time.Now().Add(total)
	}
	in.arm()
}

// allow limits all reads together, and each one, unless the connection is ending.
func (in *input) allow(total, silence time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closing.IsZero() {
		in.set(total, silence)
	}
}

// windDown starts the end of the connection, once.
func (in *input) windDown(evicted bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.closing.IsZero() {
		return
	}
	in.closing = time.Now().Add(linger)
	_ = in.socket.SetWriteDeadline(in.closing)
	if evicted {
		in.set(evictedTotal, evictedSilence)
	} else {
		in.set(linger, 0)
	}
}

// abort ends the read that is under way.
func (in *input) abort() {
	in.windDown(false)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.set(time.Nanosecond, 0)
}

func (in *input) release() {
	in.hold.Release()
	in.hold = nil
}

// linger lets reads go on until the connection is cut off.
func (in *input) linger() {
	in.windDown(false)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.deadline, in.silence = in.closing, 0
	in.arm()
}

var errTooSlow = codec.WithReason(packets.ErrServerBusy, "a large packet came too slowly while others waited for its room")

// read returns the next packet, and gives back the memory of the one before.
func (c *conn) read() (*codec.Packet, error) {
	c.input.release()
	before := c.input.received
	pk, err := c.packets.Read()
	c.countBytes(before)
	if err != nil {
		c.input.release()
	}
	return pk, err
}

func (c *conn) readLarge(from io.Reader, size int) (body []byte, err error) {
	room, upload := c.Inbound, budget.Upload{From: from, Size: size}
	if c.pass == nil {
		room, upload.Timeout = c.ConnectPackets, connectPacketWait
	}
	upload.Evict = func() {
		c.end(errTooSlow)
		c.input.abort()
	}
	body, c.input.hold, err = room.Read(c.ctx, upload)
	switch {
	case errors.Is(err, budget.ErrNoRoom):
		err = os.ErrDeadlineExceeded
	case errors.Is(err, budget.ErrSpool):
		c.Logger.Error("cannot read a large packet", "error", err)
		err = Unavailable(budget.ErrSpool)
	}
	return body, err
}
