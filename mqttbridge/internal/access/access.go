// Package access authenticates MQTT clients, says which topics they may use, and checks both again when the rules change.
// Start at [Controller.Admit], and go on to login.go, rights.go and reload.go.
//
// Each node checks its own clients, before anything is logged and as each delivery leaves. Apply never sees the rules,
// which may differ between nodes during a reload. It only records the user of each session and producer.
package access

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

// Controller holds a node's rules and its admitted clients. It is safe for concurrent use, except for two Reloads at once.
type Controller struct {
	hooks  *Hooks
	hasher *passwd.Hasher
	// passwords is not the queue of the TLS handshakes, because one hash can take seconds.
	passwords *accept.Queue
	rules     atomic.Pointer[auth.Rules]

	// mu makes sure that a new client is either checked by the new rules or seen by their Reload.
	mu       sync.Mutex
	admitted map[*Rights]bool
	reloaded wake.Broadcast
}

// New returns a Controller that applies rules and hooks.
func New(rules *auth.Rules, hooks *Hooks) *Controller {
	passwords := accept.NewQueue(accept.QueueConfig{Slots: fair.HalfTheCores(), MaxWait: 8 * time.Second})
	c := &Controller{hooks: hooks, hasher: passwd.NewHasher(), passwords: passwords, admitted: map[*Rights]bool{}}
	c.rules.Store(rules)
	return c
}

// Login is a client that has sent its CONNECT.
type Login struct {
	Listener string
	Socket   net.Conn
	// Client is the client id, which the node may have assigned.
	Client  string
	Connect *packets.Packet
	// Gone, which may be nil, reports whether the client has given up.
	Gone func() bool
	// OnRecheck is given the reason when the credentials stop being valid, or nil when the rights may have changed.
	OnRecheck func(cause error)
}

// Admit authenticates a client and returns its Rights, which the caller must close. An error is a packets.Code,
// accept.ErrBusy, accept.ErrGone or the cause of ctx.
func (c *Controller) Admit(ctx context.Context, login Login) (*Rights, error) {
	r := &Rights{
		controller: c, client: login.Client, onRecheck: login.OnRecheck,
		username: string(login.Connect.Connect.Username), password: string(login.Connect.Connect.Password),
	}
	if secure, ok := accept.FindLayer[*tls.Conn](login.Socket); ok {
		handshake := secure.ConnectionState()
		if chain := handshake.PeerCertificates; len(chain) > 0 {
			r.certificate = &certificate{clientcert.Chain{Certificates: chain}, clientcert.Expiry(handshake.VerifiedChains)}
		}
		login.Socket = secure
	}
	var err error
	if r.hookClient, err = c.hooks.connect(login); err != nil {
		return nil, err
	}
	for {
		rules := c.rules.Load()
		id, err := r.identify(ctx, rules, loginChecker{c, login})
		if err != nil {
			r.hookClient.disconnect(err, true)
			return nil, err
		}
		if c.register(r, id, rules) {
			return r, nil
		}
	}
}

// register admits a client, or reports false if the rules that checked it are no longer in force.
func (c *Controller) register(r *Rights, id identity, rules *auth.Rules) bool {
	r.User, r.Unchecked, r.provedBy = id.user, id.unchecked, id.provedBy
	r.hookClient.setUser(r.User)
	r.setACL(rules)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rules.Load() != rules {
		return false
	}
	c.admitted[r] = true
	r.setExpiry(id.expires)
	return true
}

// aclFor counts a user as authenticated if the node checks any credential, because such a node never gives a client a
// name that it has only claimed.
func (c *Controller) aclFor(rules *auth.Rules, user, client string) *acl.Rights {
	return rules.ACL.For(acl.Client{User: user, ID: client, Authenticated: c.checksPasswords(rules) || rules.ChecksCertificates()})
}

func (c *Controller) checksPasswords(rules *auth.Rules) bool {
	return rules.ChecksPasswords() || c.hooks.authenticates
}

// HasACL reports whether an ACL file is in force.
func (c *Controller) HasACL() bool { return c.rules.Load().ACL != nil }

// MayWrite checks a topic for a client that is not connected. It uses only the ACL, since hooks need a connection.
func (c *Controller) MayWrite(user, client, name string) bool {
	return c.aclFor(c.rules.Load(), user, client).MayWrite(name)
}

// LoggableUser returns a CONNECT's user name only if the password file has it, because some firmware puts its secret
// there.
func (c *Controller) LoggableUser(connect *packets.Packet) string {
	if name := string(connect.Connect.Username); c.rules.Load().Passwords.Has(name) {
		return name
	}
	return ""
}

// PasswordLoad reports on the queue in which new clients wait for their password check.
func (c *Controller) PasswordLoad() meter.Admission { return c.passwords.Load() }
