package faults

import (
	"bytes"
	"io"
	"time"
)

// chunksInFlight bounds what one direction has under way. Past it the sender waits, as on a full TCP window.
const chunksInFlight = 4096

// chunk is the outcome of one read, and when it may be passed on.
type chunk struct {
	data []byte
	err  error
	due  time.Time
}

// delayedReader gives out bytes a fixed time after they came. It goes on reading
// meanwhile, so it adds latency and takes away no bandwidth.
type delayedReader struct {
	chunks chan chunk
	head   chunk
}

// delayed reads from until that fails or done closes.
func delayed(from io.Reader, delay time.Duration, done <-chan struct{}) io.Reader {
	if delay == 0 {
		return from
	}
	d := &delayedReader{chunks: make(chan chunk, chunksInFlight)}
	go func() {
		defer close(d.chunks)
		for buf := make([]byte, relayBytes); ; {
			n, err := from.Read(buf)
			select {
			case d.chunks <- chunk{bytes.Clone(buf[:n]), err, time.Now().Add(delay)}:
			case <-done:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return d
}

func (l *delayedReader) Read(p []byte) (int, error) {
	for len(l.head.data) == 0 {
		if l.head.err != nil {
			return 0, l.head.err
		}
		var open bool
		if l.head, open = <-l.chunks; !open {
			return 0, io.ErrClosedPipe
		}
		time.Sleep(time.Until(l.head.due))
	}
	n := copy(p, l.head.data)
	l.head.data = l.head.data[n:]
	return n, nil
}
