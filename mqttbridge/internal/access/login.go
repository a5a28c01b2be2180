package access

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

// identity is the result of checking a client's credentials. Rights explains its fields.
type identity struct {
	user      string
	unchecked bool
	provedBy  proof
	expires   expiry
}

// proof is what has accepted a client's password. It is zero if the password was not checked.
type proof uint8

const (
	byToken proof = iota + 1
	byHook
	byPasswordFile
)

func (r *Rights) identify(ctx context.Context, rules *auth.Rules, check checker) (identity, error) {
	expires, err := r.checkCertificate(ctx, rules, check)
	if err != nil {
		// A check that got no turn says nothing about the certificate.
		if errors.Is(err, accept.ErrBusy) || errors.Is(err, accept.ErrGone) || ctx.Err() != nil {
			return identity{}, err
		}
		return identity{}, notAuthorized(err)
	}
	id, err := r.findUser(ctx, rules, check)
	id.expires.certificate = expires
	return id, err
}

func notAuthorized(cause error) error {
	return codec.WithReason(packets.ErrNotAuthorized, cause.Error())
}

func (r *Rights) hasCertificate(rules *auth.Rules) bool {
	return rules.ChecksCertificates() && r.certificate != nil
}

// checkCertificate verifies the client's certificate. It returns when that expires, or zero if no certificate counts.
func (r *Rights) checkCertificate(ctx context.Context, rules *auth.Rules, check checker) (expires time.Time, _ error) {
	if r.certificate == nil {
		return expires, nil
	} else if !rules.ChecksCertificates() {
		return r.certificate.handshakeExpires, nil
	}
	return r.certificate.verify(ctx, rules.Certificates, check)
}

func (c *certificate) verify(ctx context.Context, authority clientcert.Authority, check checker) (expires time.Time, invalid error) {
	err := check.signature(ctx, func() { expires, invalid = authority.Verify(&c.chain, time.Now()) })
	return expires, cmp.Or(err, invalid)
}

// findUser decides who the client is, once its certificate is verified. A node that checks passwords goes by the
// password, and takes the certificate's name only if the rules allow a login without one.
func (r *Rights) findUser(ctx context.Context, rules *auth.Rules, check checker) (identity, error) {
	checksPasswords := r.controller.checksPasswords(rules)
	switch {
	case r.hasCertificate(rules) && (!checksPasswords || rules.CertificateLogin && r.password == ""):
		user, err := clientcert.User(r.certificate.chain.Certificates[0])
		if err != nil {
			return identity{}, notAuthorized(err)
		}
		return identity{user: user}, nil
	case checksPasswords:
		return r.checkPassword(ctx, rules, check)
	case rules.ChecksCertificates() && !rules.Anonymous:
		return identity{}, errAnonymous
	case rules.ChecksCertificates(): // A name that nothing proves must not be taken for a certificate's.
		return identity{}, nil
	case rules.ACL != nil || r.controller.hooks.authorizes:
		return identity{user: r.username}, nil // Mosquitto too trusts the name if it has no password file.
	}
	return identity{unchecked: true}, nil
}

// checkPassword tries the password as a JWT, then the hooks unless the password file has the user, and then the file.
func (r *Rights) checkPassword(ctx context.Context, rules *auth.Rules, check checker) (identity, error) {
	var badToken error
	if len(rules.Tokens.Keys) > 0 {
		id := identity{provedBy: byToken}
		verify := func() { id.user, id.expires.token, badToken = rules.Tokens.Verify(r.password, time.Now()) }
		if err := check.signature(ctx, verify); err != nil || badToken == nil {
			return id, err
		} else if errors.Is(badToken, webtoken.ErrNotAToken) {
			badToken = nil
		}
	}
	if !rules.Passwords.Has(r.username) {
		if user, ok := r.hookClient.authenticate(); ok {
			return identity{user: user, provedBy: byHook}, nil
		}
	}
	certified := r.hasCertificate(rules)
	switch hasCredentials := r.username != "" || badToken != nil || certified && r.password != ""; {
	case hasCredentials:
	case rules.Anonymous:
		return identity{}, nil
	case certified:
		return identity{}, errCertificateAlone
	default:
		return identity{}, errAnonymous
	}
	err := check.password(ctx, rules.Passwords, r.username, r.password)
	if errors.Is(err, passwd.ErrWrong) {
		err = codec.WithReason(packets.ErrBadUsernameOrPassword, cmp.Or(badToken, err).Error())
	}
	return identity{user: r.username, provedBy: byPasswordFile}, err
}

// checker runs the checks that cost much processor time. A login and a reload limit them in different ways.
type checker interface {
	password(ctx context.Context, f *passwd.File, name, password string) error
	// signature either calls verify or returns an error.
	signature(ctx context.Context, verify func()) error
}

// loginChecker makes a client take turns with the others that are logging in.
type loginChecker struct {
	controller *Controller
	login      Login
}

func (c loginChecker) password(ctx context.Context, f *passwd.File, name, password string) error {
	if f.WasAccepted(name, password) {
		return nil
	}
	turn, err := c.controller.passwords.Wait(ctx, accept.Request{From: c.login.Socket.RemoteAddr(), Gone: c.login.Gone})
	if err != nil {
		return err
	}
	defer turn.End()
	return c.controller.hasher.Check(ctx, f, name, password)
}

func (c loginChecker) signature(ctx context.Context, verify func()) error {
	turn, err := accept.SignatureTurn(ctx, c.login.Socket, c.login.Gone)
	if err != nil {
		return err
	}
	defer turn.End()
	verify()
	return nil
}
