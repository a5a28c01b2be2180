package gate

import (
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

// set has revoke called at the first time of e, in place of any time that was set before.
func (r *Rights) setExpiry(e expiry) {
	if r.expiryTimer != nil {
		r.expiryTimer.Stop()
	}
	at, cause := e.token, errTokenExpired
	if at.IsZero() || !e.certificate.IsZero() && e.certificate.Before(at) {
		at, cause = e.certificate, errCertificateExpired
	}
	if !at.IsZero() {
		r.expiryTimer = time.AfterFunc(time.Until(at), func() { r.revoke(cause) })
	}
}
