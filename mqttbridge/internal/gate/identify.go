package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/access"
	"github.com/braidmq/braidmq/internal/clientcert"
	"github.com/braidmq/braidmq/internal/passwd"
	"github.com/braidmq/braidmq/internal/webtoken"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

var (
	errAnonymous        = codec.Because(packets.ErrNotAuthorized, "this node admits no client without credentials")
	errCertificateAlone = codec.Because(packets.ErrNotAuthorized,
		"this node checks passwords, so a certificate alone does not log in: send a password too, or give the node --certificate-login")
)

type identity struct {
	// User is "" for an anonymous client.
	User string
	// Unchecked means that the node has no rules at all, and so knows no users.
	Unchecked bool
	// These follow each reload, and once the client is admitted only a reload reads them.
	expires            expiry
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

// identify checks every credential of a client that is logging in.
func (p *Pass) identify(ctx context.Context, rules *access.Rules, check checker) (identity, error) {
	expires, err := p.checkCertificate(rules)
	if err != nil {
		return identity{}, notAuthorized(err)
	}
	id, err := p.findUser(ctx, rules, check)
	id.expires.certificate = expires
	return id, err
}

func notAuthorized(cause error) error { return codec.Because(packets.ErrNotAuthorized, cause.Error()) }

func (p *Pass) showsCertificate(rules *access.Rules) bool {
	return rules.ChecksCertificates() && len(p.chain) > 0
}

// checkCertificate returns when the client's certificate expires, or zero if it has none that counts.
func (p *Pass) checkCertificate(rules *access.Rules) (time.Time, error) {
	if !p.showsCertificate(rules) {
		return p.handshakeExpires, nil
	}
	return rules.Certificates.Verify(p.chain, time.Now())
}

// findUser goes by the password wherever the node checks passwords, and by the certificate's
// name only where it may do without one. The certificate has been verified.
func (p *Pass) findUser(ctx context.Context, rules *access.Rules, check checker) (identity, error) {
	checksPasswords := p.gate.checksPasswords(rules)
	switch {
	case p.showsCertificate(rules) && (!checksPasswords || rules.CertificateLogin && p.password == ""):
		user, err := clientcert.User(p.chain[0])
		if err != nil {
			return identity{}, notAuthorized(err)
		}
		return identity{User: user}, nil
	case checksPasswords:
		return p.checkPassword(ctx, rules, check)
	case rules.ChecksCertificates(): // a name that nothing proves must not pass for a certificate's
		return anonymous(rules)
	case rules.ACL != nil || p.gate.hooks.authorizes:
		return identity{User: p.name}, nil // as Mosquitto does without a password file
	}
	return identity{Unchecked: true}, nil
}

// checkPassword goes by the first that applies of: token, password file, hooks.
func (p *Pass) checkPassword(ctx context.Context, rules *access.Rules, check checker) (identity, error) {
	var badToken error
	if len(rules.Tokens.Keys) > 0 {
		user, expires, err := rules.Tokens.Verify(p.password, time.Now())
		if err == nil {
			return identity{User: user, expires: expiry{token: expires}}, nil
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
	certified := p.showsCertificate(rules)
	hasCredentials := p.name != "" || badToken != nil || certified && p.password != ""
	switch {
	case !hasCredentials && certified && !rules.Anonymous:
		return identity{}, errCertificateAlone
	case !hasCredentials:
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
