package mqtttest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"testing"
	"time"
)

// Certificate is a self-signed certificate for 127.0.0.1.
type Certificate struct {
	CertPEM, KeyPEM []byte
	// Server presents the certificate, and Client trusts it.
	Server, Client *tls.Config
}

// NewCertificate makes a Certificate with a new key.
func NewCertificate(t testing.TB) Certificate {
	t.Helper()
	own := Authority{}.sign(t, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)})
	certPEM, keyPEM := KeyPair(t, &own)
	return Certificate{
		CertPEM: []byte(certPEM), KeyPEM: []byte(keyPEM),
		Server: &tls.Config{Certificates: []tls.Certificate{own}}, Client: Authority{own}.Client(nil),
	}
}

// Authority issues and revokes certificates. All authorities have the same name, and differ only in their keys.
type Authority struct{ root tls.Certificate }

// NewAuthority makes an Authority with a new key.
func NewAuthority(t testing.TB) Authority {
	t.Helper()
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	return Authority{Authority{}.sign(t, root)}
}

// PEM returns the authority's own certificate.
func (a Authority) PEM() string { return encodePEM("CERTIFICATE", a.root.Leaf.Raw) }

// Issue makes a certificate with this common name, for a client or for a server at 127.0.0.1.
func (a Authority) Issue(t testing.TB, name string) *tls.Certificate {
	t.Helper()
	return new(a.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}))
}

// IssueUntil makes a client's certificate that expires at this time, rounded down to a second.
func (a Authority) IssueUntil(t testing.TB, name string, expires time.Time) *tls.Certificate {
	t.Helper()
	return new(a.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: expires}))
}

// sign issues a certificate with a new key. The zero Authority makes a self-signed one.
func (a Authority) sign(t testing.TB, template *x509.Certificate) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(24 * time.Hour)
	}
	signer := a.root
	if signer.Leaf == nil {
		signer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// Revoke returns a revocation list, in PEM, that names these certificates.
func (a Authority) Revoke(t testing.TB, revoked ...*tls.Certificate) string {
	t.Helper()
	return a.RevokeUntil(t, a.root.Leaf.NotAfter, revoked...)
}

// RevokeUntil is like Revoke, but the list expires at nextUpdate.
func (a Authority) RevokeUntil(t testing.TB, nextUpdate time.Time, revoked ...*tls.Certificate) string {
	t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now().Add(-time.Hour), NextUpdate: nextUpdate}
	for _, c := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: c.Leaf.SerialNumber, RevocationTime: time.Now()})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, a.root.Leaf, a.root.PrivateKey.(*ecdsa.PrivateKey))
	must(t, err)
	return encodePEM("X509 CRL", der)
}

// Client returns a configuration that trusts the authority's servers, and presents own unless that is nil.
func (a Authority) Client(own *tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(a.root.Leaf)
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	}
	return config
}

// KeyPair returns a certificate and its private key in PEM.
func KeyPair(t testing.TB, c *tls.Certificate) (certificate, key string) {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	must(t, err)
	return encodePEM("CERTIFICATE", c.Leaf.Raw), encodePEM("PRIVATE KEY", der)
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
