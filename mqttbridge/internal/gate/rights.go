package gate

import (
	"crypto/x509"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// Rights is a connection's identity and rights, from its login until it ends. It is safe for concurrent use.
type Rights struct {
	identity
	gate      *Gate
	client    string
	onRecheck func(cause error)

	// The credentials are kept for a reload: a new hash may be of the same password.
	username, password string
	chain              []*x509.Certificate
	hookClient         *hookClient
	// handshakeExpires is zero unless an embedder's own tls.Config has verified the chain.
	handshakeExpires time.Time

	acl         atomic.Pointer[acl.Rights]
	revision    atomic.Uint64
	revoked     atomic.Bool
	expiryTimer *time.Timer
}

// Restricted reports whether any topic could be denied.
func (r *Rights) Restricted() bool { return r.acl.Load() != nil || r.gate.hooks.authorizes }

// Revision is above zero, and rises with each reload.
func (r *Rights) Revision() uint64 { return r.revision.Load() }

// MayRead judges a delivery. One from a topic's history has acl.ReplayPrefix before its name,
// which no other has: no filter reaches a topic that starts so.
func (r *Rights) MayRead(name string) bool {
	if plain, replayed := strings.CutPrefix(name, acl.ReplayPrefix); replayed {
		return r.acl.Load().MayReplay(plain) && !r.HooksOverlookReplays() && r.hookClient.allows(plain, false) && r.hookClient.allows(name, false)
	}
	return r.acl.Load().MayRead(name) && r.hookClient.allows(name, false)
}

// MayWrite judges a publish or a will. No rule lets a client speak for the node.
func (r *Rights) MayWrite(name string) bool {
	return !topic.IsReserved(name) && r.acl.Load().MayWrite(name) && r.hookClient.allows(name, true)
}

// MaySubscribe leaves the ACL file to each delivery, as Mosquitto does, and asks hooks as mochi does.
func (r *Rights) MaySubscribe(filter string) bool { return r.hookClient.allows(filter, false) }

// MayJoin judges a shared group's filter. A member that could not be sent all of it would
// take messages from the others.
func (r *Rights) MayJoin(filter string) bool {
	return r.acl.Load().MayReadAll(filter) && r.MaySubscribe(filter)
}

// HasReplayRule reports whether the ACL file lets a replay of a filter start.
func (r *Rights) HasReplayRule(filter string) bool { return r.acl.Load().HasReplayRule(filter) }

// HooksOverlookReplays reports whether only hooks check topics, by rules that may not know of replays.
// Such rules often allow "#", or whatever they do not name, and so would open all history.
func (r *Rights) HooksOverlookReplays() bool {
	rules := r.gate.rules.Load()
	return r.gate.hooks.authorizes && rules.ACL == nil && !rules.HooksCheckReplays
}

func (r *Rights) setACL(rules *auth.Rules) {
	r.acl.Store(r.gate.aclFor(rules, r.User, r.client))
	r.revision.Add(1)
}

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

func (r *Rights) revoke(cause error) {
	r.revoked.Store(true)
	r.onRecheck(cause)
}

// Revoked reports whether the credentials have stopped holding.
func (r *Rights) Revoked() bool { return r.revoked.Load() }

// Close says why the connection has ended, and whether its session has too.
func (r *Rights) Close(cause error, sessionEnds bool) {
	r.gate.mu.Lock()
	delete(r.gate.admitted, r)
	r.setExpiry(expiry{})
	r.gate.mu.Unlock()
	r.hookClient.disconnect(cause, sessionEnds)
}
