// Package clientcert decides whose a client's certificate is. That is done here and not in the
// TLS handshake, so that a client can be told why, and a reload can decide again.
package clientcert

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/textfile"
)

// Authority is the trusted issuers, and what they have revoked.
type Authority struct {
	Roots   *x509.CertPool
	Revoked Revoked
}

// Revoked holds, for each certificate that a list names, that list.
type Revoked map[serial][]*x509.RevocationList

type serial struct{ issuer, number string }

// ParseRoots reads certificates in PEM.
func ParseRoots(text string) (*x509.CertPool, error) {
	certificates, err := parseAll(text, "CERTIFICATE", x509.ParseCertificate)
	roots := x509.NewCertPool()
	for _, c := range certificates {
		roots.AddCert(c)
	}
	return roots, err
}

// ParseRevoked reads revocation lists in PEM. The operator has put them there, so neither their
// signatures nor their dates are looked at: an old list still revokes.
func ParseRevoked(text string) (Revoked, error) {
	lists, err := parseAll(text, "X509 CRL", x509.ParseRevocationList)
	revoked := Revoked{}
	for _, list := range lists {
		for _, e := range list.RevokedCertificateEntries {
			s := serial{list.Issuer.String(), e.SerialNumber.String()}
			revoked[s] = append(revoked[s], list)
		}
	}
	return revoked, err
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

// User is the common name of the first certificate of a chain that a handshake has proved, or
// else its first DNS name.
func (a Authority) User(chain []*x509.Certificate, now time.Time) (string, error) {
	leaf, options := chain[0], x509.VerifyOptions{
		Roots: a.Roots, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, c := range chain[1:] {
		options.Intermediates.AddCert(c)
	}
	paths, err := leaf.Verify(options)
	switch {
	case err != nil:
		return "", fmt.Errorf("the client certificate is refused: %w", err)
	case slices.ContainsFunc(slices.Concat(paths...), a.Revoked.has):
		return "", errors.New("the client certificate is revoked")
	case leaf.Subject.CommonName != "":
		return leaf.Subject.CommonName, nil
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0], nil
	}
	return "", errors.New("the client certificate has neither a common name nor a DNS name")
}

// has tells two issuers of one name apart by their key ids, where both sides give one.
func (r Revoked) has(c *x509.Certificate) bool {
	return slices.ContainsFunc(r[serial{c.Issuer.String(), c.SerialNumber.String()}], func(list *x509.RevocationList) bool {
		return len(list.AuthorityKeyId) == 0 || len(c.AuthorityKeyId) == 0 || bytes.Equal(list.AuthorityKeyId, c.AuthorityKeyId)
	})
}
