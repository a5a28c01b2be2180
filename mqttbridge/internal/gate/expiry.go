package gate

import (
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

var (
	errTokenExpired       = codec.WithReason(packets.ErrMaxConnectTime, "the JWT has expired")
	errCertificateExpired = codec.WithReason(packets.ErrMaxConnectTime, "the client certificate, or one of its issuers', has expired")
)

// expiry is when each of a connection's credentials ends, or zero for one that it does not have.
type expiry struct{ token, certificate time.Time }

// first returns the earlier of the two times, and what the client is told then.
func (e expiry) first() (time.Time, error) {
	if e.token.IsZero() || !e.certificate.IsZero() && e.certificate.Before(e.token) {
		return e.certificate, errCertificateExpired
	}
	return e.token, errTokenExpired
}

// expiryTimer is safe for concurrent use, since a reload may move it while its connection closes.
type expiryTimer struct {
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// set has revoke called at the first time of e, in place of any time that was set before.
func (t *expiryTimer) set(e expiry, revoke func(verdict error)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
	}
	if at, verdict := e.first(); !at.IsZero() && !t.stopped {
		t.timer = time.AfterFunc(time.Until(at), func() { revoke(verdict) })
	}
}

func (t *expiryTimer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped = true; t.timer != nil {
		t.timer.Stop()
	}
}
