package access

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// Reload puts rules in force, and returns once every admitted client has been checked against them.
func (c *Controller) Reload(ctx context.Context, rules *auth.Rules) {
	old := c.rules.Load()
	if rules.Passwords != nil {
		rules.Passwords.InheritCache(old.Passwords)
	}
	c.mu.Lock()
	c.rules.Store(rules)
	c.reloaded.Notify()
	clients := slices.Collect(maps.Keys(c.admitted))
	c.mu.Unlock()

	// Hashes and hooks may be slow, so the new ACL comes first, and then the clients that need neither.
	for _, r := range clients {
		r.setACL(rules)
	}
	var slow []*Rights
	check := &reload{rules: rules, old: old, tokensHold: rules.Tokens.Covers(old.Tokens), hasher: c.hasher, refused: map[[2]string]bool{}}
	for _, r := range clients {
		if r.provedBy == byHook || rules.Passwords.HashChanged(old.Passwords, r.username) {
			slow = append(slow, r)
		} else {
			r.recheck(ctx, check)
		}
	}
	for _, r := range slow {
		r.recheck(ctx, check)
	}
}

var errOtherUser = errors.New("they now stand for another user")

// recheck checks a client's credentials against new rules, and tells its connection the result.
func (r *Rights) recheck(ctx context.Context, check *reload) {
	expires, admitted := r.controller.expiryOf(r)
	if !admitted || r.Revoked() {
		return
	}
	var err error
	expires.certificate, err = r.checkCertificate(ctx, check.rules, check)
	// An outdated revocation list stops new logins, but says nothing against a client that is already admitted.
	if errors.Is(err, clientcert.ErrOutOfDate) {
		err = nil
	}
	if err == nil && !check.stillProves(r) {
		var current identity
		current, err = r.findUser(ctx, check.rules, check)
		r.provedBy, expires.token = current.provedBy, current.expires.token
		if err == nil && current.user != r.User {
			err = errOtherUser
		}
	}
	switch {
	case ctx.Err() != nil: // The node is stopping.
	case err != nil:
		r.revoke(codec.WithReason(packets.ErrNotAuthorized, "the credentials no longer hold: "+err.Error()))
	default:
		r.controller.mu.Lock()
		if r.controller.admitted[r] {
			r.setExpiry(expires)
		}
		r.controller.mu.Unlock()
		r.onRecheck(nil)
	}
}

func (c *Controller) expiryOf(r *Rights) (e expiry, admitted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.expiry != nil {
		e = r.expiry.expiry
	}
	return e, c.admitted[r]
}

// reload is the checker of one Reload, which checks one client at a time. A fleet with one password costs it one hash,
// and a removed user none. Those clients are already admitted, so they learn nothing from the time that it takes.
type reload struct {
	rules, old *auth.Rules
	// tokensHold means that the new rules accept every JWT that the old ones did.
	tokensHold bool
	hasher     *passwd.Hasher
	refused    map[[2]string]bool
}

// stillProves reports whether the rules that accepted a client's password are unchanged, so that it needs no new check.
func (c *reload) stillProves(r *Rights) bool {
	switch r.provedBy {
	case byToken:
		return c.tokensHold
	case byPasswordFile:
		return c.rules.Passwords.Has(r.username) && !c.rules.Passwords.HashChanged(c.old.Passwords, r.username)
	default:
		return false
	}
}

func (c *reload) password(ctx context.Context, f *passwd.File, name, password string) error {
	if !f.Has(name) || c.refused[[2]string{name, password}] {
		return passwd.ErrWrong
	}
	err := c.hasher.Check(ctx, f, name, password)
	if errors.Is(err, passwd.ErrWrong) {
		c.refused[[2]string{name, password}] = true
	}
	return err
}

func (*reload) signature(_ context.Context, verify func()) error {
	verify()
	return nil
}

// NextReload returns a channel that is closed at the next Reload.
func (c *Controller) NextReload() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reloaded.Changed()
}

// WatchRevocationLists logs each revocation list that is out of date or soon will be, until ctx ends.
func (c *Controller) WatchRevocationLists(ctx context.Context, logger *slog.Logger) {
	for {
		reloaded := c.NextReload()
		var due <-chan time.Time
		if lists := c.rules.Load().Certificates.DecidingLists(time.Now()); len(lists) > 0 {
			due = time.After(logLists(lists, time.Now(), logger))
		}
		select {
		case <-due:
		case <-reloaded:
		case <-ctx.Done():
			return
		}
	}
}

// logLists warns in the last quarter of a list's validity, and returns how long to wait before the next look.
func logLists(lists []*clientcert.List, now time.Time, logger *slog.Logger) time.Duration {
	wait := time.Hour // The log repeats itself this often until the list is renewed.
	for _, list := range lists {
		left := list.NextUpdate.Sub(now)
		notice := list.NextUpdate.Sub(list.ThisUpdate) / 4
		switch err := list.CheckDates(now); {
		case err != nil:
			logger.Error("an issuer's client certificates are refused: put a new list in --tls-crl-file, and reload", "error", err)
		case list.NextUpdate.IsZero():
		case left <= notice:
			logger.Warn("an issuer's client certificates will be refused once its revocation list runs out: put a new list in --tls-crl-file, and reload",
				"issuer", list.Issuer, "at", list.NextUpdate)
			wait = min(wait, left)
		default:
			wait = min(wait, left-notice)
		}
	}
	return wait
}
