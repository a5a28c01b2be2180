package access

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// Rights is a connection's identity and permissions, from its login until it ends. It is safe for concurrent use.
type Rights struct {
	// User is "" for an anonymous client.
	User string
	// Unchecked means that the node has no rules at all, and so knows no users.
	Unchecked bool
	// Once the client is admitted, only a reload uses provedBy.
	provedBy proof
	revoked  atomic.Bool

	controller *Controller
	client     string
	onRecheck  func(cause error)

	// The credentials are kept for a reload, since a new hash may be of the same password.
	username, password string
	certificate        *certificate // nil if the client has presented none
	hookClient         *hookClient

	acl      atomic.Pointer[acl.Rights]
	revision atomic.Uint64
	// expiry is nil if no credential expires. It is guarded by the controller's lock.
	expiry *expiryTimer
}

type certificate struct {
	chain clientcert.Chain
	// handshakeExpires is zero unless an embedder's own tls.Config has verified the chain.
	handshakeExpires time.Time
}

// Restricted reports whether any topic could be denied.
func (r *Rights) Restricted() bool { return r.acl.Load() != nil || r.controller.hooks.authorizes }

// Revision is above zero, and rises with each reload.
func (r *Rights) Revision() uint64 { return r.revision.Load() }

// MayRead checks a delivery. The caller puts acl.ReplayPrefix before the topic of a replayed message, which must pass
// under both names. No other delivery has that prefix, because no filter reaches such a topic.
func (r *Rights) MayRead(name string) bool {
	if plain, replayed := strings.CutPrefix(name, acl.ReplayPrefix); replayed {
		return r.acl.Load().MayReplay(plain) && !r.HooksUnawareOfReplays() && r.hookClient.allows(plain, false) && r.hookClient.allows(name, false)
	}
	return r.acl.Load().MayRead(name) && r.hookClient.allows(name, false)
}

// MayWrite checks a publish or a will. No rule lets a client write to the node's own topics.
func (r *Rights) MayWrite(name string) bool {
	return !topic.IsReserved(name) && r.acl.Load().MayWrite(name) && r.hookClient.allows(name, true)
}

// MaySubscribe asks only the hooks, as mochi does. The ACL file applies to each delivery instead, as in Mosquitto.
func (r *Rights) MaySubscribe(filter string) bool { return r.hookClient.allows(filter, false) }

// MayJoinGroup checks a shared group's filter. A member that could not read all of it would take messages from the others.
func (r *Rights) MayJoinGroup(filter string) bool {
	return r.acl.Load().MayReadAll(filter) && r.MaySubscribe(filter)
}

// HasReplayRule reports whether the ACL file lets a replay of a filter start.
func (r *Rights) HasReplayRule(filter string) bool { return r.acl.Load().MayStartReplay(filter) }

// HooksUnawareOfReplays reports whether topics are checked only by hooks that are not declared to check replays. Such
// hooks often allow "#", or whatever they do not name, and so would open all history.
func (r *Rights) HooksUnawareOfReplays() bool {
	rules := r.controller.rules.Load()
	return r.controller.hooks.authorizes && rules.ACL == nil && !rules.HooksCheckReplays
}

func (r *Rights) setACL(rules *auth.Rules) {
	r.acl.Store(r.controller.aclFor(rules, r.User, r.client))
	r.revision.Add(1)
}

var (
	errTokenExpired       = codec.WithReason(packets.ErrMaxConnectTime, "the JWT has expired")
	errCertificateExpired = codec.WithReason(packets.ErrMaxConnectTime, "the client certificate, or one of its issuers', has expired")
)

// expiry has a zero time for a credential that the connection does not have.
type expiry struct{ token, certificate time.Time }

type expiryTimer struct {
	expiry
	*time.Timer
}

// setExpiry has the rights revoked at the earlier time in e, and no longer at any other. It needs the controller's lock.
func (r *Rights) setExpiry(e expiry) {
	if r.expiry != nil {
		r.expiry.Stop()
		r.expiry = nil
	}
	at, cause := e.token, errTokenExpired
	if at.IsZero() || !e.certificate.IsZero() && e.certificate.Before(at) {
		at, cause = e.certificate, errCertificateExpired
	}
	if !at.IsZero() {
		r.expiry = &expiryTimer{e, time.AfterFunc(time.Until(at), func() { r.revoke(cause) })}
	}
}

func (r *Rights) revoke(cause error) {
	r.revoked.Store(true)
	r.onRecheck(cause)
}

// Revoked reports whether the credentials have stopped being valid.
func (r *Rights) Revoked() bool { return r.revoked.Load() }

// Close forgets the client, and tells the hooks why its connection has ended and whether its session has too.
func (r *Rights) Close(cause error, sessionEnds bool) {
	r.controller.mu.Lock()
	delete(r.controller.admitted, r)
	r.setExpiry(expiry{})
	r.controller.mu.Unlock()
	r.hookClient.disconnect(cause, sessionEnds)
}
