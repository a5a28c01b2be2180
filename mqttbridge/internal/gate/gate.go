// Package gate decides who a client is and what it may do, and decides again when the rules change.
package gate

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Gate is safe for concurrent use, but for two calls of Reload at once.
type Gate struct {
	hooks     *Hooks
	hasher    *passwd.Hasher
	passwords *accept.Queue
	rules     atomic.Pointer[auth.Rules]

	// mu orders a new pass and a change of the rules.
	mu       sync.Mutex
	admitted map[*Rights]bool
	reloaded wake.Broadcast
}

// New returns a gate that goes by rules and hooks.
func New(rules *auth.Rules, hooks *Hooks) *Gate {
	passwords := accept.NewQueue(accept.QueueConfig{Slots: fair.HalfTheCores(), MaxWait: 8 * time.Second})
	g := &Gate{hooks: hooks, hasher: passwd.NewHasher(), passwords: passwords, admitted: map[*Rights]bool{}}
	g.rules.Store(rules)
	return g
}

// Login is a client that has sent its CONNECT.
type Login struct {
	Listener string
	Socket   net.Conn
	// Client is its own id, or the one that it is assigned.
	Client  string
	Connect *packets.Packet
	// Gone, which may be nil, reports whether the client has given up.
	Gone func() bool
	// Review is told that the pass no longer holds or, with nil, that its rights may have changed.
	Review func(cause error)
}

// Admit returns a pass, which must be closed. An error is a packets.Code, accept.ErrBusy, accept.ErrGone or the cause of ctx.
func (g *Gate) Admit(ctx context.Context, login Login) (*Rights, error) {
	r := &Rights{
		gate: g, client: login.Client, onRecheck: login.Review,
		username: string(login.Connect.Connect.Username), password: string(login.Connect.Connect.Password),
	}
	if secure, ok := accept.FindLayer[*tls.Conn](login.Socket); ok {
		handshake := secure.ConnectionState()
		r.chain, r.handshakeExpires, login.Socket = handshake.PeerCertificates, clientcert.Expiry(handshake.VerifiedChains), secure
	}
	var err error
	if r.hookClient, err = g.hooks.connect(login); err != nil {
		return nil, err
	}
	for {
		rules := g.rules.Load()
		if r.identity, err = r.identify(ctx, rules, loginChecker{g, login}); err != nil {
			r.hookClient.disconnect(err, true)
			return nil, err
		}
		if g.register(r, rules) {
			return r, nil
		}
	}
}

// register reports false if the rules have changed meanwhile.
func (g *Gate) register(r *Rights, rules *auth.Rules) bool {
	r.hookClient.setUser(r.User)
	r.setACL(rules)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.rules.Load() != rules {
		return false
	}
	g.admitted[r] = true
	r.setExpiry(r.expires)
	return true
}

// aclFor relies on this: a node that checks any credential gives no client a name that it has only claimed.
func (g *Gate) aclFor(rules *auth.Rules, user, client string) *acl.Rights {
	return rules.ACL.For(acl.Client{User: user, ID: client, Authenticated: g.checksPasswords(rules) || rules.ChecksCertificates()})
}

func (g *Gate) checksPasswords(rules *auth.Rules) bool {
	return rules.ChecksPasswords() || g.hooks.authenticates
}

// HasACL reports whether an ACL file is in force.
func (g *Gate) HasACL() bool { return g.rules.Load().ACL != nil }

// MayWrite judges a topic for a client that is not connected. Hooks cannot be asked about one.
func (g *Gate) MayWrite(user, client, name string) bool {
	return g.aclFor(g.rules.Load(), user, client).MayWrite(name)
}

// KnownUser is the user name of a CONNECT if the password file has it, and so fit for the log.
// Some firmware puts its secret in the user name.
func (g *Gate) KnownUser(connect *packets.Packet) string {
	if name := string(connect.Connect.Username); g.rules.Load().Passwords.Has(name) {
		return name
	}
	return ""
}

// PasswordLoad is how the password checks of new clients stand.
func (g *Gate) PasswordLoad() meter.Admission { return g.passwords.Load() }
