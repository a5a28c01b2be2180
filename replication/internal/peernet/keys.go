package peernet

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"net"
	"slices"
	"strings"
)

// These constants are part of the cluster protocol. The derivation is slow on purpose, because anyone who
// connects sees the public key and can test guesses against it.
const (
	keySalt       = "braidmq cluster key 1"
	keyIterations = 100_000
)

// ErrOtherKey means that a peer shares no cluster key with this node.
var ErrOtherKey = errors.New("it has another cluster key, or none")

// Keys holds the configuration for mutual TLS. Each cluster key yields one Ed25519 key pair, the same on every
// node, and each side must prove that it holds one of these. Nothing expires, or depends on a clock or a host
// name. A nil Keys means no TLS.
type Keys struct{ config *tls.Config }

// NewKeys returns Keys that present the first secret's key pair and accept those of all secrets, or nil for none.
func NewKeys(secrets []string) (*Keys, error) {
	if len(secrets) == 0 {
		return nil, nil
	}
	var pairs []ed25519.PrivateKey
	for _, secret := range secrets {
		seed, err := pbkdf2.Key(sha256.New, secret, []byte(keySalt), keyIterations, ed25519.SeedSize)
		if err != nil {
			return nil, fmt.Errorf("derive a key pair from the cluster key: %w", err)
		}
		pairs = append(pairs, ed25519.NewKeyFromSeed(seed))
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, pairs[0].Public(), pairs[0])
	if err != nil {
		return nil, fmt.Errorf("make the cluster's certificate: %w", err)
	}
	return &Keys{&tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: pairs[0]}},
		// There is no chain to verify. TLS still checks that the peer holds its certificate's key.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !slices.ContainsFunc(pairs, func(pair ed25519.PrivateKey) bool {
				return pair.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey)
			}) {
				return ErrOtherKey
			}
			return nil
		},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}}, nil
}

// wrap adds TLS to conn. side is tls.Client or tls.Server.
func (k *Keys) wrap(conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn) net.Conn {
	if k == nil {
		return conn
	}
	return tlsConn{side(conn, k.config)}
}

type tlsConn struct{ *tls.Conn }

// Close skips TLS's close_notify, whose write could block. Frames carry their lengths, so a truncation shows anyway.
func (s tlsConn) Close() error { return s.NetConn().Close() }

// asKeyError turns a TLS alert or a plain-text answer into ErrOtherKey. They come from a peer with another key, or
// none.
func asKeyError(err error) error {
	notTLS, _ := errors.AsType[tls.RecordHeaderError](err)
	start := string(notTLS.RecordHeader[:])
	op, ok := errors.AsType[*net.OpError](err)
	alerted := ok && op.Op == "remote error"
	if alerted || strings.HasPrefix(magic, start) || strings.HasPrefix(wrongKeyReply, start) || errors.Is(err, ErrOtherKey) {
		return ErrOtherKey
	}
	return err
}
