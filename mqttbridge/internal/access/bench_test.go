package access_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/webtoken"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
)

// loginKind is one way to log in. load returns its rules anew, as a reload of unchanged files does.
type loginKind struct {
	name     string
	load     func() *auth.Rules
	socket   net.Conn
	password string
}

func (k loginKind) admit(b *testing.B, c *access.Controller, device int) {
	user := fmt.Sprint("dev", device)
	connect := &packets.Packet{Connect: packets.ConnectParams{Username: []byte(user), Password: []byte(k.password)}}
	_, err := c.Admit(b.Context(), access.Login{Socket: k.socket, Client: user, Connect: connect, OnRecheck: func(cause error) {
		if cause != nil {
			b.Error(cause)
		}
	}})
	if err != nil {
		b.Error(err)
	}
}

// withPasswords gives each of 100,000 users this hash of "secret", and three ACL rules.
func withPasswords(name, hash string) loginKind {
	var passwords, rules strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&passwords, "dev%d:%s\n", i, hash)
		fmt.Fprintf(&rules, "user dev%d\ntopic write fleet/dev%[1]d/state/#\ntopic read fleet/dev%[1]d/command/+\ntopic read fleet/all\n", i)
	}
	rules.WriteString("pattern read clients/%c/#\npattern read users/%u/#\n")
	socket, _ := net.Pipe()
	return loginKind{name: name, socket: socket, password: "secret", load: func() *auth.Rules {
		return &auth.Rules{Passwords: must(passwd.Parse(passwords.String())), ACL: must(acl.Parse(rules.String()))}
	}}
}

func withToken(algorithm jose.SignatureAlgorithm, private, public any) loginKind {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: private}, nil))
	token := must(jwt.Signed(signer).Claims(jwt.Claims{Subject: "dev", Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}).Serialize())
	socket, _ := net.Pipe()
	return loginKind{name: string(algorithm), socket: socket, password: token, load: func() *auth.Rules {
		return &auth.Rules{Tokens: webtoken.Verifier{Keys: []webtoken.Key{{Key: public}}}}
	}}
}

func withCertificate(b *testing.B) loginKind {
	issuer := mqtttest.NewAuthority(b)
	near, far := net.Pipe()
	server := tls.Server(near, &tls.Config{
		Certificates: []tls.Certificate{*issuer.Issue(b, "node")}, ClientAuth: tls.RequestClientCert, SessionTicketsDisabled: true,
	})
	client := tls.Client(far, issuer.Client(issuer.Issue(b, "dev")))
	var handshake sync.WaitGroup
	handshake.Go(func() { _ = client.Handshake() }) // The server's side reports a failure.
	if err := server.Handshake(); err != nil {
		b.Fatal(err)
	}
	handshake.Wait()
	return loginKind{name: "certificate", socket: server, load: func() *auth.Rules {
		lists := must(clientcert.ParseLists(issuer.Revoke(b, issuer.Issue(b, "stolen"))))
		return &auth.Rules{Certificates: must(clientcert.NewAuthority(must(clientcert.ParseCertificates(issuer.PEM())), lists))}
	}}
}

func signedLogins(b *testing.B) []loginKind {
	secret, rsaKey, ecKey := []byte(rand.Text()+rand.Text()), must(rsa.GenerateKey(rand.Reader, 2048)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	return []loginKind{
		withToken(jose.HS256, secret, secret), withToken(jose.RS256, rsaKey, rsaKey.Public()), withToken(jose.ES256, ecKey, ecKey.Public()), withCertificate(b),
	}
}

// BenchmarkAdmit admits 1,000 different clients at once, for the first time and then again.
func BenchmarkAdmit(b *testing.B) {
	const clients = 1000
	socket, _ := net.Pipe()
	open := loginKind{name: "open", socket: socket, load: func() *auth.Rules { return new(auth.Rules) }}
	for _, kind := range append(signedLogins(b), open, withPasswords("password", must(passwd.NewHash(passwd.PBKDF2, "secret")).Encode())) {
		b.Run(kind.name, func(b *testing.B) {
			c, rounds := access.New(kind.load(), new(access.Hooks)), 0
			var took [2]time.Duration
			for ; b.Loop(); rounds++ {
				for visit := range took {
					began := time.Now()
					var logins sync.WaitGroup
					for i := range clients {
						logins.Go(func() { kind.admit(b, c, (rounds*clients+i)%100_000) })
					}
					logins.Wait()
					took[visit] += time.Since(began)
				}
			}
			b.ReportMetric(float64(rounds*clients)/took[0].Seconds(), "first/s")
			b.ReportMetric(float64(rounds*clients)/took[1].Seconds(), "again/s")
		})
	}
}

// BenchmarkReload reads unchanged files again, with a new revocation list, and checks 15,000 clients against them.
func BenchmarkReload(b *testing.B) {
	// The scheme makes no difference to a reload, and this one admits the clients soonest.
	const sha512OfSecret = "$6$dHdlbHZlIGJ5dGVz$oVMYq+bpyGSukllfY8G/BwgLqTIAw9BrXgAOPSc8vg1V/thNI/ExEbZhTQHqP/DIk0w9bWIDUve2ZYQQLGvYUw=="
	for _, kind := range append(signedLogins(b), withPasswords("password", sha512OfSecret)) {
		b.Run(kind.name, func(b *testing.B) {
			c := access.New(kind.load(), new(access.Hooks))
			for i := range 15_000 {
				kind.admit(b, c, i)
			}
			for b.Loop() {
				c.Reload(b.Context(), kind.load())
			}
		})
	}
}
