package conn

import (
	"net"
	"sync"
	"time"
)

// input is the socket's reading side, and owns its deadlines.
type input struct {
	socket net.Conn

	mu sync.Mutex
	// silence is how long each read may wait, or zero to leave the deadline alone.
	silence time.Duration
	ending  bool
}

func (in *input) Read(p []byte) (int, error) {
	in.mu.Lock()
	if in.silence > 0 && !in.ending {
		_ = in.socket.SetReadDeadline(time.Now().Add(in.silence)) // fails only if the read will
	}
	in.mu.Unlock()
	return in.socket.Read(p)
}

// allow sets a deadline for all reads together, and one for each. Zero means none.
func (in *input) allow(total, silence time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.ending {
		return
	}
	var deadline time.Time
	if total > 0 {
		deadline = time.Now().Add(total)
	}
	in.silence = silence
	_ = in.socket.SetReadDeadline(deadline)
}

// cutOffSoon lets reads and writes go on for the linger, and no longer.
func (in *input) cutOffSoon() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.ending = true
	_ = in.socket.SetDeadline(time.Now().Add(linger))
}
