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

// ErrOutOfDate means that the node cannot tell whether a certificate is revoked today.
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
	// signedBy holds, by public key, whether that key has signed the list. Without it each login
	// would hash the whole list. Only the keys of verified issuers get here.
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
	content.RevokedCertificates = nil // the signature is checked against the raw bytes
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

// CheckDates returns an ErrOutOfDate unless the list holds at this time.
func (l *List) CheckDates(now time.Time) error {
	switch {
	case now.Add(clockLeeway).Before(l.ThisUpdate):
		return fmt.Errorf("%w: that of %.200q starts only at %s", ErrOutOfDate, l.Issuer, l.ThisUpdate.UTC().Format(time.RFC3339))
	case !l.NextUpdate.IsZero() && !now.Before(l.NextUpdate):
		return fmt.Errorf("%w: that of %.200q ran out at %s", ErrOutOfDate, l.Issuer, l.NextUpdate.UTC().Format(time.RFC3339))
	}
	return nil
}

// decidingList picks, from lists of one issuer, the one in date that lasts longest, or else the newest.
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

// DecidingLists returns, for each issuer, the list by whose dates its certificates are now judged.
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

// checkRevocation judges a verified path. As in OpenSSL, the issuer of the client's own
// certificate must have a list, once there are any. Issuers further up need none, but a list
// in their name must be theirs and in date. A list that is out of date still revokes.
func (a Authority) checkRevocation(path []*x509.Certificate, now time.Time) (outOfDate error) {
	if len(a.lists) == 0 {
		return nil
	}
	for i, c := range path {
		name, isLast := c.Issuer.String(), i == len(path)-1
		named := a.lists[name]
		// The last certificate's issuer is not at hand, so any list in that name may revoke it.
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
