package link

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

// These are part of the cluster protocol. Anyone who connects sees the public key, and can test
// guesses against it, so the derivation is made slow.
const (
	keySalt       = "braidmq cluster key 1"
	keyIterations = 100_000
)

// ErrOtherKey is a peer that does not share a cluster key with this node.
var ErrOtherKey = errors.New("it has another cluster key, or none")

// Keys turn cluster keys into mutual TLS. Each gives one Ed25519 key pair, the same on every node,
// and each side must prove one of those. Nothing in that expires, or depends on a clock or a name.
// Nil Keys leave connections as they are.
type Keys struct{ config *tls.Config }

// NewKeys proves the first secret and accepts them all. It returns nil for none.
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

// wrap puts TLS on conn, as tls.Client or tls.Server. The first read or write shakes hands.
func (k *Keys) wrap(conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn) net.Conn {
	if k == nil {
		return conn
	}
	return tlsConn{side(conn, k.config)}
}

type tlsConn struct{ *tls.Conn }

// Close does without TLS's farewell, which could wait for a dead link. Frames have their lengths.
func (s tlsConn) Close() error { return s.NetConn().Close() }

// asKeyError names the key as the cause of a greeting's failure, where it is.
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
