package conformance

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/mqtttest"
	"github.com/braidmq/braidmq/node"
)

var secureSchemes = []string{"mqtts", "wss"}

// openSecure is open over one of secureSchemes.
func (s *scene) openSecure(n *node.Node, scheme string, config *tls.Config, o mqtttest.Options) *client {
	s.Helper()
	addr := map[string]string{"mqtts": n.MQTTSAddr(), "wss": n.WSSAddr()}[scheme]
	c := &client{mqtttest.Over(s.T, mqtttest.Dial(s.T, scheme, addr, config), o.Version), s, o}
	c.Queue(mqtttest.ConnectPacket(o))
	return c
}

// show opens a connection with a certificate, unless that is nil.
func (p post) show(scheme string, own *tls.Certificate, o mqtttest.Options) *client {
	p.Helper()
	return p.openSecure(p.nodes[0], scheme, p.authority.Client(own), o)
}

func (c *client) admitted() *client {
	c.s.Helper()
	c.s.hasReason(c.Expect(packets.Connack), 0, "")
	return c
}

func TestAccess_CertificateNamesTheUser(t *testing.T) {
	guarded(t, since311, func(p post) {
		own := p.authority.Issue(p, p.user)
		for _, scheme := range secureSchemes {
			for _, o := range []mqtttest.Options{p.visitor(), as(p.admin, p.visitor()), claiming(p.admin, "wrong", p.visitor())} {
				p.expectToBeUser(p.show(scheme, own, o).admitted())
			}
			p.expectToBeUser(p.show(scheme, nil, as(p.user, p.visitor())).admitted())
			p.show(scheme, nil, p.visitor()).expectRefusal(0x87, 5)
		}
	})
}

func TestAccess_BadCertificateIsRefusedDespiteAPassword(t *testing.T) {
	guarded(t, since311, func(p post) {
		revoked := p.authority.Issue(p, p.user)
		p.change(p.user, map[string]string{crlFile: p.authority.Revoke(p, revoked)})
		for _, bad := range []*tls.Certificate{revoked, mqtttest.NewAuthority(p).Issue(p, p.user), p.authority.Issue(p, "")} {
			for _, scheme := range secureSchemes {
				p.show(scheme, bad, as(p.user, p.visitor())).expectRefusal(0x87, 5)
			}
		}
	})
}

func TestAccess_RequiredCertificate(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	certificate, key := mqtttest.KeyPair(t, authority.Issue(t, "node"))
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), MQTTS: "127.0.0.1:0", WSS: "127.0.0.1:0", RequireCertificate: true, AllowAnonymous: true,
		TLSCertFile: mqtttest.File(t, certificate), TLSKeyFile: mqtttest.File(t, key), TLSClientCAFile: mqtttest.File(t, authority.PEM()),
		ACLFile: mqtttest.File(t, rules("ann", "#")),
	})
	s := newScene(t, v5, n.MQTTAddr())
	for _, scheme := range secureSchemes {
		s.openSecure(n, scheme, authority.Client(authority.Issue(t, "ann")), s.visitor()).admitted().send(1, "allowed")
		s.openSecure(n, scheme, authority.Client(mqtttest.NewAuthority(t).Issue(t, "ann")), s.visitor()).expectRefusal(0x87, 0)
	}
	for _, addr := range []string{n.MQTTSAddr(), n.WSSAddr()} {
		// In TLS 1.3 the client's handshake has ended before it is refused.
		c := mqtttest.Over(t, mqtttest.Dial(t, "mqtts", addr, authority.Client(nil)), v5)
		if _, err := c.Read(); err == nil || !strings.Contains(err.Error(), "certificate required") {
			t.Errorf("without a certificate: got %v, want the handshake to fail", err)
		}
	}
	// Where there is no certificate to show, a name must not pass for one.
	s.connect(as("ann", s.visitor())).expectDenied(message(s.topic, "denied", 1))
}
