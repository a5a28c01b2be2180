package codec

import (
	"io"
	"sync"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// A device's usual packet fits in the small buffer. A reader that may have to wait, for its client or for
	// the origin log, holds the large one only if it has more bytes than that, or knows that more will follow.
	smallBufferBytes = 512
	largeBufferBytes = limits.SmallPacketBytes
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBufferBytes]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBufferBytes]byte) }}
)

// readAhead is a buffered reader that borrows its buffers.
type readAhead struct {
	from io.Reader
	// unread is a part of small or of large.
	unread []byte
	large  *[largeBufferBytes]byte
	// filled means that the last read filled its buffer, so that more bytes have most likely arrived.
	filled bool
	small  *[smallBufferBytes]byte
}

// peek returns the next n bytes, at most largeBufferBytes. With an error it returns those that have arrived.
func (a *readAhead) peek(n int) ([]byte, error) {
	for len(a.unread) < n {
		if err := a.fill(n); err != nil {
			return a.unread, err
		}
	}
	return a.unread[:n:n], nil // An append must not overwrite the next packet.
}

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

// fill reads once, into a buffer that has room for need bytes.
func (a *readAhead) fill(need int) error {
	var buffer []byte
	if need > smallBufferBytes || a.filled {
		buffer = a.moveToLarge()
	} else {
		buffer = a.moveToSmall()
	}
	kept := len(a.unread)
	n, err := a.from.Read(buffer[kept:])
	a.unread, a.filled = buffer[:kept+n], kept+n == len(buffer)
	if n > 0 {
		return nil // If there was an error too, the next read returns it again.
	}
	return err
}

// moveToLarge moves the unread bytes to the start of the large buffer, and returns all of that.
func (a *readAhead) moveToLarge() []byte {
	if a.large == nil {
		a.large = largeBuffers.Get().(*[largeBufferBytes]byte)
	}
	a.unread = a.large[:copy(a.large[:], a.unread)]
	return a.large[:]
}

// moveToSmall does the same with the small buffer, in which the bytes must fit, and gives back the large one.
func (a *readAhead) moveToSmall() []byte {
	if a.small == nil {
		a.small = smallBuffers.Get().(*[smallBufferBytes]byte)
	}
	a.unread = a.small[:copy(a.small[:], a.unread)]
	a.releaseLarge()
	return a.small[:]
}

// release gives back both buffers, with any unread bytes.
func (a *readAhead) release() {
	a.unread, a.filled = nil, false
	a.releaseLarge()
	if a.small != nil {
		smallBuffers.Put(a.small)
		a.small = nil
	}
}

func (a *readAhead) releaseLarge() {
	if a.large != nil {
		largeBuffers.Put(a.large)
		a.large = nil
	}
}

// Read serves a body that is too large for the buffer. It returns what is buffered, and then reads directly.
func (a *readAhead) Read(p []byte) (int, error) {
	if len(a.unread) == 0 {
		a.release()
		return a.from.Read(p)
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}
