package gate

import (
	"context"
	"crypto/x509"
	"errors"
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

var errOtherUser = errors.New("they now stand for another user")

// Rights is a connection's identity and rights, from its login until it ends. It is safe for concurrent use.
type Rights struct {
	identity
	gate   *Gate
	client string
	review func(verdict error)

	// The credentials are kept for a reload: a new hash may be of the same password.
	name, password string
	chain          []*x509.Certificate
	hooked         *hooked
	// handshakeExpires is zero unless an embedder's own tls.Config has verified the chain.
	handshakeExpires time.Time

	rights  atomic.Pointer[acl.Rights]
	edition atomic.Uint64
	revoked atomic.Bool
	expiry  *time.Timer
}

// Restricted reports whether any topic could be denied.
func (p *Rights) Restricted() bool { return p.rights.Load() != nil || p.gate.hooks.authorizes }

// Revoked reports whether the credentials have stopped holding.
func (p *Rights) Revoked() bool { return p.revoked.Load() }

func (p *Rights) setRights(rules *auth.Rules) {
	p.rights.Store(p.gate.rightsOf(rules, p.User, p.client))
	p.edition.Add(1)
}

// Revision is above zero, and rises with each reload.
func (p *Rights) Revision() uint64 { return p.edition.Load() }

// MayRead judges a delivery. One from a topic's history has acl.ReplayPrefix before its name,
// which no other has: no filter reaches a topic that starts so.
func (p *Rights) MayRead(name string) bool {
	if plain, replayed := strings.CutPrefix(name, acl.ReplayPrefix); replayed {
		return p.rights.Load().MayReplay(plain) && !p.HooksOverlookReplays() && p.hooked.allows(plain, false) && p.hooked.allows(name, false)
	}
	return p.rights.Load().MayRead(name) && p.hooked.allows(name, false)
}

// MayWrite judges a publish or a will. No rule lets a client speak for the node.
func (p *Rights) MayWrite(name string) bool {
	return !topic.IsReserved(name) && p.rights.Load().MayWrite(name) && p.hooked.allows(name, true)
}

// MaySubscribe leaves the ACL file to each delivery, as Mosquitto does, and asks hooks as mochi does.
func (p *Rights) MaySubscribe(filter string) bool { return p.hooked.allows(filter, false) }

// MayJoin judges a shared group's filter. A member that could not be sent all of it would
// take messages from the others.
func (p *Rights) MayJoin(filter string) bool {
	return p.rights.Load().MayReadAll(filter) && p.MaySubscribe(filter)
}

// HasReplayRule reports whether the ACL file lets a replay of a filter start.
func (p *Rights) HasReplayRule(filter string) bool { return p.rights.Load().HasReplayRule(filter) }

// HooksOverlookReplays reports whether only hooks check topics, by rules that may not know of replays.
// Such rules often allow "#", or whatever they do not name, and so would open all history.
func (p *Rights) HooksOverlookReplays() bool {
	rules := p.gate.rules.Load()
	return p.gate.hooks.authorizes && rules.ACL == nil && !rules.HooksCheckReplays
}

func (p *Rights) revoke(verdict error) {
	p.revoked.Store(true)
	p.review(verdict)
}

func (p *Rights) judgeAgain(ctx context.Context, rules, old *auth.Rules, check checker) {
	if !p.gate.holds(p) || p.Revoked() {
		return
	}
	expires, err := p.checkCertificate(ctx, rules, check)
	// A list that has run out stops logins. It says nothing new of a client that is already in.
	if errors.Is(err, clientcert.ErrOutOfDate) {
		err = nil
	}
	now := p.identity
	if samePassword := p.byPassword && rules.Passwords.Has(p.name) && !rules.Passwords.Rehashed(old.Passwords, p.name); err == nil && !samePassword {
		now, err = p.findUser(ctx, rules, check)
		p.byPassword, p.byHook = now.byPassword, now.byHook
	}
	if err == nil && now.User != p.User {
		err = errOtherUser
	}
	switch {
	case ctx.Err() != nil: // the node is stopping
	case err != nil:
		p.revoke(codec.WithReason(packets.ErrNotAuthorized, "the credentials no longer hold: "+err.Error()))
	default:
		p.expires = expiry{token: now.expires.token, certificate: expires}
		p.gate.mu.Lock()
		if p.gate.passes[p] {
			p.setExpiry(p.expires)
		}
		p.gate.mu.Unlock()
		p.review(nil)
	}
}

func (g *Gate) holds(p *Rights) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.passes[p]
}

// Close says why the connection has ended, and whether its session has too.
func (p *Rights) Close(cause error, sessionEnds bool) {
	p.gate.mu.Lock()
	delete(p.gate.passes, p)
	p.setExpiry(expiry{})
	p.gate.mu.Unlock()
	p.hooked.disconnect(cause, sessionEnds)
}
