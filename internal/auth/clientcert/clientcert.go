// Package clientcert verifies client certificates, checks them against revocation lists, and finds the user that they
// name. Start at Authority.Verify. It runs after the TLS handshake and not inside it, so that a refused client can be
// told why, and so that a reload can check connected clients again.
package clientcert

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// Authority holds the trusted issuers and their revocation lists. It is safe for concurrent use.
type Authority struct {
	// Roots is nil if no issuer is trusted.
	Roots *x509.CertPool
	// trusted has the certificates of Roots by subject, and lists has the revocation lists by issuer.
	trusted map[string][]*x509.Certificate
	lists   map[string][]*List
}

// NewAuthority returns an Authority that trusts roots. It refuses a list that names one of those as its issuer but is
// not signed by it. The signature of any other list is verified when a client presents that issuer's certificate.
func NewAuthority(roots []*x509.Certificate, lists []*List) (Authority, error) {
	if len(roots) == 0 {
		return Authority{}, nil
	}
	a := Authority{Roots: poolOf(roots), trusted: map[string][]*x509.Certificate{}, lists: map[string][]*List{}}
	for _, c := range roots {
		name := c.Subject.String()
		a.trusted[name] = append(a.trusted[name], c)
	}
	for _, list := range lists {
		if named := a.trusted[list.Issuer]; len(named) > 0 {
			i := slices.IndexFunc(named, list.isSignedBy)
			if i < 0 {
				return Authority{}, fmt.Errorf("the list in the name of %.200q is not signed by that issuer's key, or that key may not sign lists: "+
					"get the list again from its issuer", list.Issuer)
			}
			list.signer = named[i]
		}
		a.lists[list.Issuer] = append(a.lists[list.Issuer], list)
	}
	return a, nil
}

// Chain is the certificates that a client has presented, its own first. It is not safe for concurrent use.
type Chain struct {
	Certificates []*x509.Certificate
	// paths lead from the client's certificate to one of roots. They are kept so that a reload need not verify the signatures again.
	paths [][]*x509.Certificate
	roots *x509.CertPool
}

// hasPaths reports whether the chain's paths were found for these roots, and none of them has expired since.
func (c *Chain) hasPaths(roots *x509.CertPool, now time.Time) bool {
	hasExpired := func(path []*x509.Certificate) bool { return !now.Before(pathExpiry(path)) }
	return len(c.paths) > 0 && roots.Equal(c.roots) && !slices.ContainsFunc(c.paths, hasExpired)
}

// Verify checks a client's certificate chain, and returns when it expires. The TLS handshake must have proved that the
// client holds the first certificate's key. If the only problem is a revocation list that is out of date, Verify
// returns the expiry together with an ErrOutOfDate.
func (a Authority) Verify(chain *Chain, now time.Time) (expires time.Time, _ error) {
	if !chain.hasPaths(a.Roots, now) {
		options := x509.VerifyOptions{
			Roots: a.Roots, Intermediates: poolOf(chain.Certificates[1:]), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}
		paths, err := chain.Certificates[0].Verify(options)
		if err != nil {
			return expires, fmt.Errorf("the client certificate is refused: %w", err)
		}
		chain.paths, chain.roots = paths, a.Roots
	}
	var outOfDate error
	for _, path := range chain.paths {
		if err := a.checkRevocation(a.withTrustedIssuers(path), now); errors.Is(err, ErrOutOfDate) {
			outOfDate = err
		} else if err != nil {
			return expires, err
		}
	}
	return Expiry(chain.paths), outOfDate
}

// withTrustedIssuers extends a path that ends at a trusted intermediate by that certificate's own trusted issuers,
// because one of them may have revoked it.
func (a Authority) withTrustedIssuers(path []*x509.Certificate) []*x509.Certificate {
	for len(a.lists) > 0 {
		last := path[len(path)-1]
		if bytes.Equal(last.RawIssuer, last.RawSubject) {
			break
		}
		named := a.trusted[last.Issuer.String()]
		i := slices.IndexFunc(named, func(c *x509.Certificate) bool {
			return !slices.ContainsFunc(path, c.Equal) && last.CheckSignatureFrom(c) == nil
		})
		if i < 0 {
			break
		}
		path = append(slices.Clip(path), named[i])
	}
	return path
}

// Expiry returns when the last of a certificate's verified paths expires. It returns zero if there are no paths.
func Expiry(paths [][]*x509.Certificate) (expires time.Time) {
	for _, path := range paths {
		if at := pathExpiry(path); at.After(expires) {
			expires = at
		}
	}
	return expires
}

func pathExpiry(path []*x509.Certificate) time.Time {
	return slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// User returns the user that a certificate names: its common name, or else its first DNS name.
func User(c *x509.Certificate) (string, error) {
	switch {
	case c.Subject.CommonName != "":
		return c.Subject.CommonName, nil
	case len(c.DNSNames) > 0:
		return c.DNSNames[0], nil
	}
	return "", errors.New("the client certificate has neither a common name nor a DNS name")
}

// ParseRoots reads certificates in PEM into a pool, with which a client verifies a node.
func ParseRoots(text string) (*x509.CertPool, error) {
	certificates, err := ParseCertificates(text)
	return poolOf(certificates), err
}

// ParseCertificates reads certificates in PEM.
func ParseCertificates(text string) ([]*x509.Certificate, error) {
	return parseAll(text, "CERTIFICATE", x509.ParseCertificate)
}

func parseAll[T any](text, kind string, parse func(der []byte) (T, error)) (all []T, _ error) {
	blocks, err := textfile.PEM(text)
	if err != nil {
		return nil, err
	}
	for i, block := range blocks {
		if block.Type != kind {
			continue
		}
		item, err := parse(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("block %d: %w", i+1, err)
		}
		all = append(all, item)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("it has no PEM block that starts with BEGIN %s", kind)
	}
	return all, nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}
