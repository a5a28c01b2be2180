package clientcert_test

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/auth/clientcert"
)

func TestListsMustBeSignedAndInDate(t *testing.T) {
	root, namesake := holder{}.issue("root", asIssuer), holder{}.issue("root", asIssuer)
	plant, forger := root.issue("plant", asIssuer), holder{}.issue("plant", asIssuer)
	ann, bob, other := []holder{root.issue("ann")}, []holder{plant.issue("bob"), plant}, root.issue("other")
	const day = 24 * time.Hour
	stale := func(h, revoked holder) string { return h.list(-2*day, -day, revoked) }
	for name, c := range map[string]struct {
		trusted, lists string
		chain          []holder
		refusal        string
	}{
		"in date":                     {root.pem(), root.revoke(other), ann, ""},
		"run out":                     {root.pem(), stale(root, other), ann, "ran out at 2029-12-31T00:00:00Z"},
		"runs out now":                {root.pem(), root.list(-day, 0, other), ann, "ran out"},
		"not yet in date":             {root.pem(), root.list(day, 2*day, other), ann, "starts only at 2030-01-02T00:00:00Z"},
		"from a clock a little ahead": {root.pem(), root.list(time.Second, day, other), ann, ""},
		"an old list beside the new":  {root.pem(), stale(root, other) + root.revoke(other) + root.list(day, 2*day, other), ann, ""},
		"an old list still revokes":   {root.pem(), stale(root, ann[0]) + root.revoke(other), ann, "is revoked"},
		"only a namesake's is new":    {root.pem() + namesake.pem(), stale(root, other) + namesake.revoke(other), ann, "ran out"},
		"only a namesake has one":     {root.pem() + namesake.pem(), namesake.revoke(other), ann, `no revocation list that is signed by "CN=root"`},
		"the intermediate's alone":    {root.pem(), plant.revoke(other), bob, ""},
		"the intermediate has none":   {root.pem(), root.revoke(other), bob, `no revocation list that is signed by "CN=plant"`},
		"the intermediate's is false": {root.pem(), forger.revoke(other), bob, `no revocation list that is signed by "CN=plant"`},
		"a false list revokes nobody": {root.pem(), forger.revoke(bob[0]) + plant.revoke(other), bob, ""},
		"the intermediate's ran out":  {root.pem(), root.revoke(other) + stale(plant, other), bob, `"CN=plant" ran out`},
		"the root's ran out":          {root.pem(), stale(root, other) + plant.revoke(other), bob, `"CN=root" ran out`},
		"a trusted one is revoked":    {root.pem() + plant.pem(), root.revoke(plant) + plant.revoke(other), bob[:1], "is revoked"},
		"and its root is not trusted": {plant.pem(), root.revoke(plant) + plant.revoke(other), bob[:1], "is revoked"},
		"a trusted one's root's list": {root.pem() + plant.pem(), stale(root, other) + plant.revoke(other), bob[:1], `"CN=root" ran out`},
	} {
		_, err := trust(c.trusted, c.lists).Verify(certificates(c.chain), now)
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
		if want := strings.Contains(c.refusal, "ran out") || strings.Contains(c.refusal, "starts"); errors.Is(err, clientcert.ErrOutOfDate) != want {
			t.Errorf("%s: got %v, and being out of date should be %t", name, err, want)
		}
	}
}

func TestListThatATrustedIssuerHasNotSignedIsABadFile(t *testing.T) {
	root, forger := holder{}.issue("root", asIssuer), holder{}.issue("root", asIssuer)
	tampered, _ := pem.Decode([]byte(root.revoke(forger)))
	tampered.Bytes[len(tampered.Bytes)-1] ^= 1
	unfit := holder{}.issue("root", asIssuer, func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCertSign })
	willing := holder{new(*unfit.Certificate), unfit.key}
	willing.KeyUsage |= x509.KeyUsageCRLSign
	for name, list := range map[string]string{
		"another key": forger.revoke(root), "tampered": block("X509 CRL", tampered.Bytes), "a key that may not sign lists": willing.revoke(root),
	} {
		_, err := clientcert.NewAuthority(certificates([]holder{root, unfit}).Certificates, must(clientcert.ParseLists(list)))
		if !strings.Contains(fmt.Sprint(err), `"CN=root" is not signed by that issuer's key`) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// files joins files of testdata. OpenSSL 3.0's "ca" command made them all, and with no crlnumber
// setting it writes lists of version 1. root has issued ann, stolen and plant, and plant bob and lost.
func files(names string) (text string) {
	for name := range strings.FieldsSeq(names) {
		text += string(must(os.ReadFile("testdata/" + name)))
	}
	return text
}

func TestVersion1ListsOfOpenSSL(t *testing.T) {
	for _, c := range []struct {
		lists, chain string
		revoked      bool
	}{
		{"empty.crl", "stolen.pem", false},
		{"root.crl", "stolen.pem", true},
		{"root.crl", "ann.pem", false},
		{"root.crl plant.crl", "bob.pem plant.pem", false},
		{"root.crl plant.crl", "lost.pem plant.pem", true},
	} {
		_, err := trust(files("root.pem"), files(c.lists)).Verify(&clientcert.Chain{Certificates: must(clientcert.ParseCertificates(files(c.chain)))}, now)
		if (err != nil) != c.revoked || c.revoked && !strings.Contains(err.Error(), "is revoked") {
			t.Errorf("%s under %s: got %v", c.chain, c.lists, err)
		}
	}
}

// No change to a list that revokes a certificate may let that certificate in.
func FuzzChangedListAdmitsNobody(f *testing.F) {
	list, _ := pem.Decode([]byte(files("root.crl")))
	f.Add(list.Bytes)
	roots, stolen := must(clientcert.ParseCertificates(files("root.pem"))), must(clientcert.ParseCertificates(files("stolen.pem")))
	f.Fuzz(func(t *testing.T, der []byte) {
		lists, err := clientcert.ParseLists(block("X509 CRL", der))
		if err != nil {
			return
		}
		authority, err := clientcert.NewAuthority(roots, lists)
		if err != nil {
			return
		}
		if _, err := authority.Verify(&clientcert.Chain{Certificates: stolen}, now); err == nil {
			t.Fatal("the stolen certificate is admitted")
		}
	})
}
