package clientcert_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/auth/clientcert"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type holder struct {
	*x509.Certificate
	key ed25519.PrivateKey
}

func asIssuer(c *x509.Certificate) {
	c.IsCA, c.BasicConstraintsValid, c.KeyUsage = true, true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
}

// issue makes a certificate, which the zero holder leaves to sign itself.
func (h holder) issue(name string, changes ...func(*x509.Certificate)) holder {
	_, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(time.Hour)}
	for _, change := range changes {
		change(template)
	}
	if h.key == nil {
		h = holder{template, key}
	}
	return holder{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, h.Certificate, key.Public(), h.key)))), key}
}

func (h holder) pem() string { return block("CERTIFICATE", h.Raw) }

// revoke makes a list that is in date.
func (h holder) revoke(other holder) string { return h.list(-time.Hour, time.Hour, other) }

// list makes a list whose dates are this far from now.
func (h holder) list(from, until time.Duration, other holder) string {
	return block("X509 CRL", must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: other.SerialNumber, ThisUpdate: now.Add(from), NextUpdate: now.Add(until),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: other.SerialNumber, RevocationTime: now.Add(from)}},
	}, h.Certificate, h.key)))
}

func trust(roots, lists string) clientcert.Authority {
	return must(clientcert.NewAuthority(must(clientcert.ParseCertificates(roots)), must(clientcert.ParseLists(lists))))
}

func certificates(holders []holder) *clientcert.Chain {
	chain := new(clientcert.Chain)
	for _, h := range holders {
		chain.Certificates = append(chain.Certificates, h.Certificate)
	}
	return chain
}

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func TestWhoseAChainIs(t *testing.T) {
	root, namesake, foreign := holder{}.issue("root", asIssuer), holder{}.issue("root", asIssuer), holder{}.issue("root", asIssuer)
	plant, closed := root.issue("plant", asIssuer), root.issue("closed", asIssuer)
	ann, stolen, lost := root.issue("ann"), root.issue("stolen"), plant.issue("lost")
	// Both kinds may share a file.
	file := root.pem() + root.revoke(stolen) + root.revoke(closed) + plant.revoke(lost) + namesake.pem() + namesake.revoke(foreign) + closed.revoke(foreign)
	authority := trust(file, file)

	hosts := func(c *x509.Certificate) { c.DNSNames = []string{"a.example", "b.example"} }
	stolenNumber := func(c *x509.Certificate) { c.SerialNumber = stolen.SerialNumber }
	expired := func(c *x509.Certificate) { c.NotAfter = now.Add(-time.Second) }
	usage := func(u x509.ExtKeyUsage) func(*x509.Certificate) {
		return func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{u} }
	}
	old := root.issue("old", asIssuer, expired)
	for name, c := range map[string]struct {
		chain         []holder
		user, refusal string
	}{
		"common name":              {[]holder{root.issue("Zoë van Dam", hosts)}, "Zoë van Dam", ""},
		"DNS name":                 {[]holder{root.issue("", hosts)}, "a.example", ""},
		"no name":                  {[]holder{root.issue("")}, "", "neither a common name nor a DNS name"},
		"intermediate":             {[]holder{plant.issue("bob"), plant}, "bob", ""},
		"intermediate left out":    {[]holder{plant.issue("bob")}, "", "unknown authority"},
		"a root of its own":        {[]holder{foreign.issue("ann"), foreign}, "", "unknown authority"},
		"another's behind its own": {[]holder{holder{}.issue("ann"), ann}, "", "unknown authority"},
		"issued by a client":       {[]holder{ann.issue("admin"), ann}, "", "is refused"},
		"expired":                  {[]holder{root.issue("bob", expired)}, "", "expired"},
		"expired intermediate":     {[]holder{old.issue("bob"), old}, "", "expired"},
		"not valid yet":            {[]holder{root.issue("bob", func(c *x509.Certificate) { c.NotBefore = now.Add(time.Second) })}, "", "not yet valid"},
		"for clients":              {[]holder{root.issue("bob", usage(x509.ExtKeyUsageClientAuth))}, "bob", ""},
		"for servers":              {[]holder{root.issue("bob", usage(x509.ExtKeyUsageServerAuth))}, "", "key usage"},
		"revoked":                  {[]holder{stolen}, "", "is revoked"},
		"revoked by intermediate":  {[]holder{lost, plant}, "", "is revoked"},
		"revoked intermediate":     {[]holder{closed.issue("bob"), closed}, "", "is revoked"},
		"another issuer's number":  {[]holder{plant.issue("bob", stolenNumber), plant}, "bob", ""},
		"a namesake's number":      {[]holder{namesake.issue("bob", stolenNumber)}, "bob", ""},
	} {
		var user string
		_, err := authority.Verify(certificates(c.chain), now)
		if err == nil {
			user, err = clientcert.User(c.chain[0].Certificate)
		}
		if user != c.user || (err != nil) != (c.user == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %q, %v", name, user, err)
		}
	}
}

// openssl x509 -req gives a certificate no key id unless it is asked to.
func TestCertificateWithoutAKeyIDIsRevokedByItsIssuersName(t *testing.T) {
	root := holder{}.issue("root", asIssuer)
	bare := holder{new(*root.Certificate), root.key}
	bare.SubjectKeyId = nil
	stolen := bare.issue("stolen")
	if _, err := trust(root.pem(), root.revoke(stolen)).Verify(certificates([]holder{stolen}), now); !strings.Contains(fmt.Sprint(err), "is revoked") {
		t.Errorf("got %v", err)
	}
}

func TestChainExpiresWithItsFirstCertificateToDoSo(t *testing.T) {
	soon := now.Add(time.Minute)
	for first := range 3 {
		lasting := func(i int) func(*x509.Certificate) {
			return func(c *x509.Certificate) {
				if i == first {
					c.NotAfter = soon
				}
			}
		}
		root := holder{}.issue("root", asIssuer, lasting(2))
		plant := root.issue("plant", asIssuer, lasting(1))
		authority := must(clientcert.NewAuthority(certificates([]holder{root}).Certificates, nil))
		if got, err := authority.Verify(certificates([]holder{plant.issue("bob", lasting(0)), plant}), now); !got.Equal(soon) || err != nil {
			t.Errorf("certificate %d: got %v, %v", first, got, err)
		}
	}
}

func TestBadFileIsRefused(t *testing.T) {
	root := holder{}.issue("root", asIssuer)
	certificate, list := block("CERTIFICATE", root.Raw), root.revoke(root)
	errorOf := func(_ any, err error) string { return fmt.Sprint(err) }
	for _, c := range [][2]string{
		{errorOf(clientcert.ParseCertificates(list)), "no PEM block that starts with BEGIN CERTIFICATE"},
		{errorOf(clientcert.ParseCertificates(certificate + block("CERTIFICATE", root.Raw[1:]))), "block 2: "},
		{errorOf(clientcert.ParseLists(certificate)), "no PEM block that starts with BEGIN X509 CRL"},
		{errorOf(clientcert.ParseLists(list + list[:80])), "cut short"},
	} {
		if !strings.Contains(c[0], c[1]) {
			t.Errorf("got %s, want %q", c[0], c[1])
		}
	}
}

func TestVerifiedChainIsJudgedAnewByLaterRootsListsAndTimes(t *testing.T) {
	root, other := holder{}.issue("root", asIssuer), holder{}.issue("other", asIssuer)
	ann, bob := root.issue("ann"), root.issue("bob")
	for name, c := range map[string]struct {
		authority clientcert.Authority
		at        time.Time
		want      string
	}{
		"the same files":  {trust(root.pem(), root.revoke(bob)), now, "<nil>"},
		"a new list":      {trust(root.pem(), root.revoke(ann)), now, "is revoked"},
		"another root":    {trust(other.pem(), root.revoke(bob)), now, "unknown authority"},
		"past its expiry": {trust(root.pem(), root.revoke(bob)), now.Add(2 * time.Hour), "has expired"},
	} {
		chain := certificates([]holder{ann})
		must(trust(root.pem(), root.revoke(bob)).Verify(chain, now))
		if _, err := c.authority.Verify(chain, c.at); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestPathThatHasExpiredSinceTheLoginNoLongerCounts(t *testing.T) {
	root := holder{}.issue("root", asIssuer)
	renewed := root.issue("plant", asIssuer)
	template := *renewed.Certificate
	template.SerialNumber, template.NotAfter = nil, now.Add(time.Minute)
	der := must(x509.CreateCertificate(rand.Reader, &template, root.Certificate, renewed.key.Public(), root.key))
	retired := holder{must(x509.ParseCertificate(der)), renewed.key}

	chain := certificates([]holder{renewed.issue("ann"), retired, renewed})
	plantsList := renewed.revoke(renewed.issue("bob"))
	must(trust(root.pem(), plantsList+root.revoke(root.issue("bob"))).Verify(chain, now))
	if _, err := trust(root.pem(), plantsList+root.revoke(retired)).Verify(chain, now.Add(2*time.Minute)); err != nil {
		t.Errorf("a reload refuses a client that could log in: %v", err)
	}
}
