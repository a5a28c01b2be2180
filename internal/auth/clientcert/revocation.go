package clientcert

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// clockLeeway allows for an issuer whose clock is ahead.
const clockLeeway = time.Minute

// ErrOutOfDate means that the issuer has no list that is valid now, so the node cannot tell what it has revoked.
var ErrOutOfDate = errors.New("the node has no revocation list that is in date")

// List is one certificate revocation list.
type List struct {
	Issuer string
	// NextUpdate is zero in a list that never goes out of date.
	ThisUpdate, NextUpdate time.Time

	serials map[string]bool
	signed  *pkix.CertificateList
	// signer is nil unless a trusted issuer has signed the list.
	signer *x509.Certificate
	// signedBy caches, for each public key, whether that key has signed the list. Without it each login would hash the
	// whole list. It stays small, since only the keys of verified issuers are added.
	signedBy sync.Map
}

// ParseLists reads revocation lists of versions 1 and 2, in PEM.
func ParseLists(text string) ([]*List, error) { return parseAll(text, "X509 CRL", parseList) }

func parseList(der []byte) (*List, error) {
	signed, err := x509.ParseDERCRL(der) //nolint:staticcheck // its successor refuses version 1, which "openssl ca -gencrl" writes
	if err != nil {
		return nil, errors.New("it is not a valid revocation list")
	}
	content := &signed.TBSCertList
	var issuer pkix.Name
	issuer.FillFromRDNSequence(&content.Issuer)
	list := &List{Issuer: issuer.String(), ThisUpdate: content.ThisUpdate, NextUpdate: content.NextUpdate, serials: map[string]bool{}, signed: signed}
	for _, revoked := range content.RevokedCertificates {
		list.serials[revoked.SerialNumber.String()] = true
	}
	content.RevokedCertificates = nil // This frees memory. The signature is checked against the raw bytes.
	return list, nil
}

func (l *List) isSignedBy(issuer *x509.Certificate) bool {
	if issuer.KeyUsage != 0 && issuer.KeyUsage&x509.KeyUsageCRLSign == 0 {
		return false
	}
	key := string(issuer.RawSubjectPublicKeyInfo)
	signed, known := l.signedBy.Load(key)
	if !known {
		signed = issuer.CheckCRLSignature(l.signed) == nil //nolint:staticcheck // see parseList
		l.signedBy.Store(key, signed)
	}
	return signed == true
}

// CheckDates returns an ErrOutOfDate unless the list is valid at the given time.
func (l *List) CheckDates(now time.Time) error {
	switch {
	case now.Add(clockLeeway).Before(l.ThisUpdate):
		return fmt.Errorf("%w: that of %.200q starts only at %s", ErrOutOfDate, l.Issuer, l.ThisUpdate.UTC().Format(time.RFC3339))
	case !l.NextUpdate.IsZero() && !now.Before(l.NextUpdate):
		return fmt.Errorf("%w: that of %.200q ran out at %s", ErrOutOfDate, l.Issuer, l.NextUpdate.UTC().Format(time.RFC3339))
	}
	return nil
}

// decidingList picks one of an issuer's lists. It prefers those that are valid now, and then the latest NextUpdate.
func decidingList(lists []*List, now time.Time) *List {
	return slices.MaxFunc(lists, func(a, b *List) int {
		switch aInDate, bInDate := a.CheckDates(now) == nil, b.CheckDates(now) == nil; {
		case aInDate && (!bInDate || a.NextUpdate.IsZero()):
			return 1
		case bInDate && (!aInDate || b.NextUpdate.IsZero()):
			return -1
		}
		return a.NextUpdate.Compare(b.NextUpdate)
	})
}

// DecidingLists returns, for each issuer, the list whose dates Verify would check now.
func (a Authority) DecidingLists(now time.Time) (deciding []*List) {
	for _, named := range a.lists {
		bySigner := map[*x509.Certificate][]*List{}
		for _, list := range named {
			bySigner[list.signer] = append(bySigner[list.signer], list)
		}
		for _, lists := range bySigner {
			deciding = append(deciding, decidingList(lists, now))
		}
	}
	return deciding
}

// checkRevocation checks a verified path against the revocation lists, if there are any. As in OpenSSL, the issuer of
// the client's own certificate must then have a list. Higher issuers need none, but a list in their name must be signed
// by them and be valid now. A list that is out of date still revokes the certificates on it.
func (a Authority) checkRevocation(path []*x509.Certificate, now time.Time) (outOfDate error) {
	if len(a.lists) == 0 {
		return nil
	}
	for i, c := range path {
		name, isLast := c.Issuer.String(), i == len(path)-1
		named := a.lists[name]
		// The last certificate's issuer is not in the path to check a signature, so any list in its name counts.
		lists := slices.DeleteFunc(slices.Clone(named), func(l *List) bool { return !isLast && !l.isSignedBy(path[i+1]) })
		switch {
		case slices.ContainsFunc(lists, func(l *List) bool { return l.serials[c.SerialNumber.String()] }):
			return errors.New("the client certificate is revoked")
		case isLast:
		case len(lists) > 0:
			if err := decidingList(lists, now).CheckDates(now); err != nil {
				outOfDate = err
			}
		case i == 0 || len(named) > 0:
			return fmt.Errorf("the node has no revocation list that is signed by %.200q: add one to --tls-crl-file", name)
		}
	}
	return outOfDate
}
