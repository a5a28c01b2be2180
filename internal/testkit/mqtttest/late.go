package mqtttest

import (
	"net"
	"time"
)

// LateSocket lets each short read deadline pass before the read begins, as happens on a loaded machine.
type LateSocket struct{ net.Conn }

// NetConn returns the socket beneath.
func (s LateSocket) NetConn() net.Conn { return s.Conn }

// SetReadDeadline makes a deadline that is under 10 ms away pass at once.
func (s LateSocket) SetReadDeadline(deadline time.Time) error {
	if !deadline.IsZero() && time.Until(deadline) < 10*time.Millisecond {
		deadline = time.Now()
	}
	return s.Conn.SetReadDeadline(deadline)
}
