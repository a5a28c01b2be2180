package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/access"
	"github.com/braidmq/braidmq/internal/passwd"
	"github.com/braidmq/braidmq/internal/webtoken"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

var errAnonymous = codec.Because(packets.ErrNotAuthorized, "this node admits no client without credentials")

type identity struct {
	// User is "" for an anonymous client.
	User string
	// Unchecked means that the node has no rules at all, and so knows no users.
	Unchecked bool
	// expires is zero unless a token has proved it.
	expires time.Time
	// These follow each reload, and only a reload reads them.
	byPassword, byHook bool
}

// checker is passwd.Hasher.Check, or stands in for it.
type checker func(ctx context.Context, f *passwd.File, name, password string) error

// rechecker is for one reload. A fleet with one password costs it one hash, and a user who is
// gone none: those clients learn nothing from the time that it takes.
func (g *Gate) rechecker() checker {
	refused := map[[2]string]bool{}
	return func(ctx context.Context, f *passwd.File, name, password string) error {
		if !f.Has(name) || refused[[2]string{name, password}] {
			return passwd.ErrWrong
		}
		err := g.hasher.Check(ctx, f, name, password)
		if errors.Is(err, passwd.ErrWrong) {
			refused[[2]string{name, password}] = true
		}
		return err
	}
}

func wrong(cause error) error { return codec.Because(packets.ErrBadUsernameOrPassword, cause.Error()) }

// identify goes by the first that applies of: certificate, token, password file, hooks.
func (p *Pass) identify(ctx context.Context, rules *access.Rules, check checker) (identity, error) {
	switch {
	case rules.ChecksCertificates() && len(p.chain) > 0:
		user, err := rules.Certificates.User(p.chain, time.Now())
		if err != nil {
			return identity{}, codec.Because(packets.ErrNotAuthorized, err.Error())
		}
		return identity{User: user}, nil
	case rules.ChecksPasswords() || p.gate.hooks.authenticates:
		return p.checkPassword(ctx, rules, check)
	case rules.ChecksCertificates(): // a name that nothing proves must not pass for a certificate's
		return anonymous(rules)
	case rules.ACL != nil || p.gate.hooks.authorizes:
		return identity{User: p.name}, nil // as Mosquitto does without a password file
	}
	return identity{Unchecked: true}, nil
}

func (p *Pass) checkPassword(ctx context.Context, rules *access.Rules, check checker) (identity, error) {
	var badToken error
	if len(rules.Tokens.Keys) > 0 {
		user, expires, err := rules.Tokens.Verify(p.password, time.Now())
		if err == nil {
			return identity{User: user, expires: expires}, nil
		} else if !errors.Is(err, webtoken.ErrNotAToken) {
			badToken = err
		}
	}
	// A hook cannot overrule the file on one of the file's users.
	if !rules.Passwords.Has(p.name) {
		if user, ok := p.hooked.authenticate(); ok {
			return identity{User: user, byHook: true}, nil
		}
	}
	if p.name == "" && badToken == nil {
		return anonymous(rules)
	}
	err := check(ctx, rules.Passwords, p.name, p.password)
	if errors.Is(err, passwd.ErrWrong) {
		err = wrong(cmp.Or(badToken, err))
	}
	return identity{User: p.name, byPassword: true}, err
}

func anonymous(rules *access.Rules) (identity, error) {
	if !rules.Anonymous {
		return identity{}, errAnonymous
	}
	return identity{}, nil
}
