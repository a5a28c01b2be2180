package gate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/webtoken"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

var (
	errAnonymous        = codec.WithReason(packets.ErrNotAuthorized, "this node admits no client without credentials")
	errCertificateAlone = codec.WithReason(packets.ErrNotAuthorized,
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

// identify checks every credential of a client that is logging in.
func (p *Rights) identify(ctx context.Context, rules *auth.Rules, check checker) (identity, error) {
	expires, err := p.checkCertificate(ctx, rules, check)
	if err != nil {
		// A check that got no turn says nothing about the certificate.
		if errors.Is(err, accept.ErrBusy) || errors.Is(err, accept.ErrGone) || ctx.Err() != nil {
			return identity{}, err
		}
		return identity{}, notAuthorized(err)
	}
	id, err := p.findUser(ctx, rules, check)
	id.expires.certificate = expires
	return id, err
}

func notAuthorized(cause error) error {
	return codec.WithReason(packets.ErrNotAuthorized, cause.Error())
}

func (p *Rights) showsCertificate(rules *auth.Rules) bool {
	return rules.ChecksCertificates() && len(p.chain) > 0
}

// checkCertificate returns when the client's certificate expires, or zero if it has none that counts.
func (p *Rights) checkCertificate(ctx context.Context, rules *auth.Rules, check checker) (expires time.Time, verdict error) {
	if !p.showsCertificate(rules) {
		return p.handshakeExpires, nil
	}
	err := check.signature(ctx, func() { expires, verdict = rules.Certificates.Verify(p.chain, time.Now()) })
	return expires, cmp.Or(err, verdict)
}

// findUser goes by the password wherever the node checks passwords, and by the certificate's
// name only where it may do without one. The certificate has been verified.
func (p *Rights) findUser(ctx context.Context, rules *auth.Rules, check checker) (identity, error) {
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
	case rules.ChecksCertificates() && !rules.Anonymous:
		return identity{}, errAnonymous
	case rules.ChecksCertificates(): // A name that nothing proves must not be taken for a certificate's.
		return identity{}, nil
	case rules.ACL != nil || p.gate.hooks.authorizes:
		return identity{User: p.name}, nil // as Mosquitto does without a password file
	}
	return identity{Unchecked: true}, nil
}

// checkPassword goes by the first that applies of: token, password file, hooks.
func (p *Rights) checkPassword(ctx context.Context, rules *auth.Rules, check checker) (identity, error) {
	var badToken error
	if len(rules.Tokens.Keys) > 0 {
		var id identity
		verify := func() { id.User, id.expires.token, badToken = rules.Tokens.Verify(p.password, time.Now()) }
		if err := check.signature(ctx, verify); err != nil || badToken == nil {
			return id, err
		} else if errors.Is(badToken, webtoken.ErrNotAToken) {
			badToken = nil
		}
	}
	// A hook cannot overrule the file on one of the file's users.
	if !rules.Passwords.Has(p.name) {
		if user, ok := p.hooked.authenticate(); ok {
			return identity{User: user, byHook: true}, nil
		}
	}
	certified := p.showsCertificate(rules)
	switch hasCredentials := p.name != "" || badToken != nil || certified && p.password != ""; {
	case hasCredentials:
	case rules.Anonymous:
		return identity{}, nil
	case certified:
		return identity{}, errCertificateAlone
	default:
		return identity{}, errAnonymous
	}
	err := check.password(ctx, rules.Passwords, p.name, p.password)
	if errors.Is(err, passwd.ErrWrong) {
		err = codec.WithReason(packets.ErrBadUsernameOrPassword, cmp.Or(badToken, err).Error())
	}
	return identity{User: p.name, byPassword: true}, err
}
