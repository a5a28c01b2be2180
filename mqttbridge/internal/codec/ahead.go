package codec

import (
	"io"
	"sync"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// ownBytes is held by every connection, idle or not. A device's usual packet fits.
	ownBytes = 512
	// lentBytes is borrowed by one that has more than that to read.
	lentBytes = limits.SmallPacketBytes
)

var lentBuffers = sync.Pool{New: func() any { return new([lentBytes]byte) }}

// readAhead is a buffered reader that waits for a quiet client with only a small buffer.
type readAhead struct {
	from io.Reader
	// unread lies in own or in lent.
	unread []byte
	lent   *[lentBytes]byte
	// filled means that the last read took all that fitted, so more has most likely come.
	filled bool
	own    *[ownBytes]byte
}

// peek returns the next n bytes, lentBytes at most. With an error it returns those that have come.
func (a *readAhead) peek(n int) ([]byte, error) {
	for len(a.unread) < n {
		if err := a.fill(n); err != nil {
			return a.unread, err
		}
	}
	return a.unread[:n:n], nil // an append must not reach the next packet
}

// take is peek, and consumes the bytes.
func (a *readAhead) take(n int) ([]byte, error) {
	b, err := a.peek(n)
	if err == nil {
		a.unread = a.unread[n:]
	}
	return b, err
}

func (a *readAhead) takeByte() (byte, error) {
	if len(a.unread) == 0 {
		if _, err := a.peek(1); err != nil {
			return 0, err
		}
	}
	b := a.unread[0]
	a.unread = a.unread[1:]
	return b, nil
}

func (a *readAhead) fill(need int) error {
	buffer := a.own[:]
	if need > ownBytes || a.filled {
		if a.lent == nil {
			a.lent = lentBuffers.Get().(*[lentBytes]byte)
		}
		buffer = a.lent[:]
	}
	kept := copy(buffer, a.unread)
	a.unread = buffer[:kept]
	if len(buffer) == ownBytes {
		a.giveBack()
	}
	n, err := a.from.Read(buffer[kept:])
	a.unread, a.filled = buffer[:kept+n], kept+n == len(buffer)
	if n > 0 {
		return nil // the next read meets any error again
	}
	return err
}

func (a *readAhead) giveBack() {
	if a.lent != nil {
		lentBuffers.Put(a.lent)
		a.lent = nil
	}
}

// Read is for what is too large for the buffer.
func (a *readAhead) Read(p []byte) (int, error) {
	if len(a.unread) == 0 {
		a.unread, a.filled = nil, false
		a.giveBack()
		return a.from.Read(p)
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}
