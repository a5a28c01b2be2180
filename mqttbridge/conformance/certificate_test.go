package conformance

import (
	"crypto/tls"
	"strings"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

var secureSchemes = []string{"mqtts", "wss"}

// openSecure is open over one of secureSchemes.
func (s *fixture) openSecure(n *node.Node, scheme string, config *tls.Config, o mqtttest.Options) *client {
	s.Helper()
	addr := map[string]string{"mqtts": n.MQTTSAddr(), "wss": n.WSSAddr()}[scheme]
	c := &client{mqtttest.NewClient(s.T, mqtttest.Dial(s.T, scheme, addr, config), o.Version), s, o}
	c.Queue(mqtttest.ConnectPacket(o))
	return c
}

// show opens a connection with a certificate, unless that is nil.
func (p authFixture) show(scheme string, own *tls.Certificate, o mqtttest.Options) *client {
	p.Helper()
	return p.openSecure(p.nodes[0], scheme, p.authority.Client(own), o)
}

func (c *client) admitted() *client {
	c.s.Helper()
	c.s.hasReason(c.Expect(packets.Connack), 0, "")
	return c
}

func TestAccess_CertificateLoginNamesTheUser(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		own := p.authority.Issue(p, p.user)
		for _, scheme := range secureSchemes {
			for _, o := range []mqtttest.Options{p.transient(), claiming(p.admin, "", p.transient())} {
				p.expectToBeUser(p.show(scheme, own, o).admitted())
			}
			p.show(scheme, own, claiming(p.user, "wrong", p.transient())).expectRefusal(0x86, 4)
			p.show(scheme, p.authority.Issue(p, ""), p.transient()).expectRefusal(0x87, 5)
			p.expectToBeUser(p.show(scheme, nil, as(p.user, p.transient())).admitted())
			p.show(scheme, nil, p.transient()).expectRefusal(0x87, 5)
		}
	})
}

func TestAccess_BadCertificateIsRefusedDespiteAPassword(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		revoked := p.authority.Issue(p, p.user)
		p.change(p.user, map[string]string{crlFile: p.authority.Revoke(p, revoked)})
		for _, bad := range []*tls.Certificate{revoked, mqtttest.NewAuthority(p).Issue(p, p.user), p.authority.IssueUntil(p, p.user, time.Now().Add(-time.Hour))} {
			for _, scheme := range secureSchemes {
				p.show(scheme, bad, as(p.user, p.transient())).expectRefusal(0x87, 5)
			}
		}
	})
}

func TestAccess_PasswordBesideACertificateMustHoldAndNamesTheUser(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	certificate, key := mqtttest.KeyPair(t, authority.Issue(t, "node"))
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), MQTTS: "127.0.0.1:0", RequireCertificate: true,
		TLSCertFile: mqtttest.TempFile(t, certificate), TLSKeyFile: mqtttest.TempFile(t, key), TLSClientCAFile: mqtttest.TempFile(t, authority.PEM()),
		PasswordFile: mqtttest.TempFile(t, passwordOf(t, "bob")+"locked:\n"), JWTSecretFile: mqtttest.TempFile(t, jwtSecret),
		Hooks:   []mqtt.HookLoadConfig{{Hook: new(tenantHook)}},
		ACLFile: mqtttest.TempFile(t, rules("ann", "#")+rules("bob", "+/in")+rules("tenant-cat", "+/in")),
	})
	inVersions(t, since311, func(s *fixture) {
		p := newAuthFixture(s, nil, "bob", "ann")
		for _, own := range []*tls.Certificate{authority.Issue(s, "ann"), authority.Issue(s, "")} {
			show := func(name, password string) *client {
				return s.openSecure(n, "mqtts", authority.Client(own), claiming(name, password, s.transient()))
			}
			for _, good := range [][2]string{{"bob", "bob-secret"}, {"ann", p.jwt(jwtSecret, time.Now().Add(time.Hour))}, {"cat", "open"}} {
				p.expectToBeUser(show(good[0], good[1]).admitted())
			}
			for _, bad := range [][2]string{{"bob", "wrong"}, {"bob", p.jwt(jwtSecret, time.Now())}, {"cat", "wrong"}, {"ann", ""}, {"locked", "open"}} {
				show(bad[0], bad[1]).expectRefusal(0x86, 4)
			}
			alone := show("", "")
			if alone.expectRefusal(0x87, 5); s.version == v5 {
				s.hasReason(alone.Connack, 0x87, "--certificate-login")
				show("", "a password without a name").expectRefusal(0x86, 0)
			}
		}
	})
}

// The node is the test's own, so that no reload can stand in for the timer.
func TestAccess_ConnectionEndsWithItsCertificate(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	certificate, key := mqtttest.KeyPair(t, authority.Issue(t, "node"))
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), MQTTS: "127.0.0.1:0", CertificateLogin: true, JWTSecretFile: mqtttest.TempFile(t, jwtSecret),
		TLSCertFile: mqtttest.TempFile(t, certificate), TLSKeyFile: mqtttest.TempFile(t, key), TLSClientCAFile: mqtttest.TempFile(t, authority.PEM()),
	})
	p := newAuthFixture(newFixture(t, v5), nil, "bob", "")
	for _, o := range []mqtttest.Options{p.transient(), claiming("", p.jwt(jwtSecret, time.Now().Add(time.Hour)), p.transient())} {
		var (
			c   *client
			own *tls.Certificate
		)
		// The certificate is good for under a second, which a slow machine may miss.
		eventually.Check(t, func() error {
			own = authority.IssueUntil(t, p.user, time.Now().Add(time.Second))
			c = p.openSecure(n, "mqtts", authority.Client(own), o)
			connack, err := c.Await(packets.Connack)
			if err == nil && connack.ReasonCode != 0 {
				err = packets.Code{Code: connack.ReasonCode, Reason: connack.Properties.ReasonString}
			}
			return err
		})
		c.expectReason(0xA0, "certificate")
		p.expectWaited(own.Leaf.NotAfter, 0)
	}
}

func TestAccess_RequiredCertificate(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	certificate, key := mqtttest.KeyPair(t, authority.Issue(t, "node"))
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), MQTTS: "127.0.0.1:0", WSS: "127.0.0.1:0", RequireCertificate: true, AllowAnonymous: true,
		TLSCertFile: mqtttest.TempFile(t, certificate), TLSKeyFile: mqtttest.TempFile(t, key), TLSClientCAFile: mqtttest.TempFile(t, authority.PEM()),
		ACLFile: mqtttest.TempFile(t, rules("ann", "#")),
	})
	s := newFixture(t, v5, n.MQTTAddr())
	for _, scheme := range secureSchemes {
		s.openSecure(n, scheme, authority.Client(authority.Issue(t, "ann")), s.transient()).admitted().send(1, "allowed")
		s.openSecure(n, scheme, authority.Client(mqtttest.NewAuthority(t).Issue(t, "ann")), s.transient()).expectRefusal(0x87, 0)
	}
	for _, addr := range []string{n.MQTTSAddr(), n.WSSAddr()} {
		// In TLS 1.3 the client's handshake has ended before it is refused.
		c := mqtttest.NewClient(t, mqtttest.Dial(t, "mqtts", addr, authority.Client(nil)), v5)
		if _, err := c.Read(); err == nil || !strings.Contains(err.Error(), "certificate required") {
			t.Errorf("without a certificate: got %v, want the handshake to fail", err)
		}
	}
	// Where there is no certificate to show, a name must not pass for one.
	s.connect(as("ann", s.transient())).expectDenied(message(s.topic, "denied", 1))
}
