package webtoken

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// Key is a public key or a shared secret that verifies signatures. go-jose ties each kind of key to its own algorithms,
// so a public key is never used as a shared secret.
type Key = jose.JSONWebKey

func sameKey(a, b Key) bool {
	if a.KeyID != b.KeyID || a.Algorithm != b.Algorithm {
		return false
	}
	if public, ok := a.Key.(interface{ Equal(crypto.PublicKey) bool }); ok {
		return public.Equal(b.Key)
	}
	aSecret, _ := a.Key.([]byte)
	bSecret, _ := b.Key.([]byte)
	return len(aSecret) > 0 && bytes.Equal(aSecret, bSecret)
}

// These are the smallest key sizes that RFC 7518 allows.
const (
	minSecretBytes = 32
	minRSABits     = 2048
)

// ParseSecrets reads shared secrets, one on each line.
func ParseSecrets(text string) (keys []Key, _ error) {
	secrets, err := secret.Parse(text)
	for i, s := range secrets {
		if len(s) < minSecretBytes {
			return nil, fmt.Errorf("secret %d has fewer than %d characters (braidmq keygen FILE makes one)", i+1, minSecretBytes)
		}
		keys = append(keys, Key{Key: []byte(s)})
	}
	return keys, err
}

// ParsePublicKeys reads a JWK set, or public keys and certificates in PEM.
func ParsePublicKeys(text string) (keys []Key, err error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		keys, err = parseJWKSet(text)
	} else {
		keys, err = parsePEM(text)
	}
	if err != nil {
		return nil, err
	}
	for i, k := range keys {
		switch public := k.Key.(type) {
		case *ecdsa.PublicKey, ed25519.PublicKey:
		case *rsa.PublicKey:
			if public.N.BitLen() < minRSABits {
				return nil, fmt.Errorf("key %d has fewer than %d bits", i+1, minRSABits)
			}
		default:
			return nil, fmt.Errorf("key %d is not a public RSA, ECDSA or Ed25519 key", i+1)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no public key in PEM or in a JWK set (a shared secret goes in --jwt-secret-file)")
	}
	return keys, nil
}

// parseJWKSet skips encryption keys and, as RFC 7517 asks, the kinds of key that go-jose does not know.
func parseJWKSet(text string) (keys []Key, _ error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal([]byte(text), &set); err != nil {
		return nil, fmt.Errorf("it is not a JWK set: %w", err)
	}
	for i, raw := range set.Keys {
		var k Key
		switch err := k.UnmarshalJSON(raw); {
		case errors.Is(err, jose.ErrUnsupportedKeyType):
		case err != nil:
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		case k.Use != "enc":
			keys = append(keys, k)
		}
	}
	return keys, nil
}

func parsePEM(text string) ([]Key, error) {
	blocks, err := textfile.PEM(text)
	keys := make([]Key, len(blocks))
	for i, block := range blocks {
		if keys[i], err = parseBlock(block); err != nil {
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		}
	}
	return keys, err
}

func parseBlock(block *pem.Block) (k Key, err error) {
	switch block.Type {
	case "PUBLIC KEY":
		k.Key, err = x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		k.Key, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		var certificate *x509.Certificate
		if certificate, err = x509.ParseCertificate(block.Bytes); err == nil {
			k.Key = certificate.PublicKey
		}
	default:
		err = fmt.Errorf("want a public key or a certificate, not %.40q", block.Type)
	}
	return k, err
}
