package conformance

import (
	"crypto/tls"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestAccess_ReloadCutsOffAPasswordThatNoLongerHolds(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, o := p.connectAdmin(), as(p.user, p.device())
		c := p.connect(o, filter(p.in, 1))
		p.change(p.user, map[string]string{passwordFile: passwordOf(p, p.user)}) // only the salt is new
		c.expectQuiet()

		p.change(p.user, map[string]string{passwordFile: mqtttest.PasswordLine(p, p.user, "new")})
		c.ExpectEnd(0x87)
		p.open(o).expectRefusal(0x86, 4)
		admin.Publish(message(p.in, "backlog", 1))
		c = p.resume(claiming(p.user, "new", o))
		c.ExpectPayloads("backlog")
		c.Ping()

		p.change(p.user, map[string]string{passwordFile: ""})
		c.ExpectEnd(0x87)
		p.open(c.options).expectRefusal(0x86, 4)
		admin.expectQuiet()
	})
}

func TestAccess_ReloadCutsOffARevokedCertificateOrKey(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		other, secret := mqtttest.NewAuthority(p), p.user+jwtSecret
		p.change(p.user, map[string]string{caFile: other.PEM(), crlFile: other.Revoke(p), secretFile: secret + "\n"})
		revoked, later := p.authority.Issue(p, p.user), time.Now().Add(time.Hour)
		cut := []*client{
			p.show("mqtts", revoked, p.transient()).admitted(),
			p.show("wss", revoked, as(p.user, p.transient())).admitted(),
			p.show("mqtts", other.Issue(p, p.user), p.transient()).admitted(),
			p.connect(claiming(p.user, p.jwt(secret, later), p.transient())),
		}
		staying := []*client{
			p.show("mqtts", p.authority.Issue(p, p.user), p.transient()).admitted(),
			p.connect(claiming(p.user, p.jwt(jwtSecret, later), p.transient())),
		}
		p.change(p.user, map[string]string{caFile: "", secretFile: "", crlFile: p.authority.Revoke(p, revoked)})
		for _, c := range cut {
			c.ExpectEnd(0x87)
		}
		for _, c := range staying {
			p.expectToBeUser(c)
		}
	})
}

func TestAccess_ReloadJudgesThePasswordBesideACertificate(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		own := p.authority.Issue(p, p.user)
		both, alone := p.show("mqtts", own, as(p.user, p.transient())).admitted(), p.show("mqtts", own, p.transient()).admitted()
		p.change(p.user, map[string]string{passwordFile: p.user + ":\n"})
		both.ExpectEnd(0x87)
		p.expectToBeUser(alone)
	})
}

func TestAccess_ReloadChangesTheRightsOfLiveConnections(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, c := p.connectAdmin(), p.connect(as(p.user, p.transient()))
		p.expectToBeUser(c)
		p.allow(p.out)
		c.expectDenied(message(p.in, "denied", 1))
		admin.Publish(message(p.in, "withheld", 1))
		c.Publish(message(p.out, "allowed", 1))
		c.ExpectPayloads("allowed")
	})
}

func TestAccess_ReloadServesTheNewCertificate(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		before := p.show("mqtts", nil, as(p.user, p.transient())).admitted()
		certificate, key := mqtttest.KeyPair(p, p.authority.Issue(p, p.topic))
		p.change("", map[string]string{certFile: certificate, keyFile: key})
		for _, scheme := range secureSchemes {
			var served string
			config := p.authority.Client(nil)
			config.VerifyConnection = func(state tls.ConnectionState) error {
				served = state.PeerCertificates[0].Subject.CommonName
				return nil
			}
			p.openSecure(p.nodes[0], scheme, config, as(p.user, p.transient())).admitted()
			p.equal("the name served over "+scheme, served, p.topic)
		}
		before.expectQuiet()
	})
}

func TestAccess_ReloadWithOneBadFileChangesNothing(t *testing.T) {
	withAuth(t, only5, func(p authFixture) {
		c := p.connect(as(p.user, p.transient()))
		// No other test's reload may put the rules right before they are looked at.
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, bad := range []string{passwordFile, aclFile, secretFile, caFile, crlFile, certFile, keyFile} {
			texts := map[string]string{passwordFile: "", aclFile: rules(p.user, p.out)}
			texts[bad] = "nonsense\n"
			for file, text := range texts {
				p.must(os.WriteFile(p.path(file), []byte(text), 0o600))
			}
			err := p.reload()
			for file := range texts {
				p.must(p.save(file))
			}
			if err == nil || !strings.Contains(err.Error(), p.path(bad)) {
				p.Fatalf("got %v, want an error that names the file %q", err, bad)
			}
			p.expectToBeUser(c)
		}
		p.expectToBeUser(p.show("mqtts", nil, as(p.user, p.transient())).admitted())
	})
}
