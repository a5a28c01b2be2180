package webtoken_test

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/braidmq/braidmq/internal/auth/webtoken"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func publicPEM(key any) string { return block("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key))) }

func set(keys ...webtoken.Key) string {
	return string(must(json.Marshal(jose.JSONWebKeySet{Keys: keys})))
}

func TestSetTiesKeysToTheirIDsAlgorithmsAndUses(t *testing.T) {
	a, b, sealing := ecKey(), ecKey(), ecKey()
	file := set(
		webtoken.Key{Key: a.Public(), KeyID: "a"},
		webtoken.Key{Key: b.Public(), KeyID: "b", Use: "sig"},
		webtoken.Key{Key: sealing.Public(), Use: "enc"},
		webtoken.Key{Key: rsaKey().Public(), Algorithm: "RS256"},
	)
	// An issuer's set may hold kinds of key that are of no use here (RFC 7517, section 5).
	file = strings.Replace(file, "[", `[{"kty":"OKP","crv":"X25519","use":"enc","x":"`+encode([]byte(shared))+`"},{"kty":"AKP"},`, 1)
	keys, err := webtoken.ParsePublicKeys("\r\n " + file)
	if err != nil {
		t.Fatal(err)
	}
	for token, refusal := range map[string]string{
		sign(jose.ES256, b, "b"):       "",
		sign(jose.ES256, b, ""):        "",
		sign(jose.ES256, b, "a"):       untrusted,
		sign(jose.ES256, sealing, ""):  untrusted,
		sign(jose.RS256, rsaKey(), ""): "",
		sign(jose.PS256, rsaKey(), ""): untrusted,
	} {
		expect(t, webtoken.Verifier{Keys: keys}, token, refusal)
	}
}

func TestKeysInCertificatesAndPKCS1(t *testing.T) {
	c := mqtttest.NewCertificate(t)
	v := webtoken.Verifier{Keys: must(webtoken.ParsePublicKeys(string(c.CertPEM) + block("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&rsaKey().PublicKey))))}
	expect(t, v, sign(jose.ES256, c.Server.Certificates[0].PrivateKey, ""), "")
	expect(t, v, sign(jose.RS256, rsaKey(), ""), "")
}

func TestUnfitKeysAreRefused(t *testing.T) {
	fit := ecKey().Public()
	weak := &rsa.PublicKey{N: new(big.Int).Lsh(big.NewInt(1), 2046), E: 65537}
	keys, secrets := webtoken.ParsePublicKeys, webtoken.ParseSecrets
	for _, c := range []struct {
		parse      func(string) ([]webtoken.Key, error)
		text, want string
	}{
		{keys, shared, "a shared secret goes in --jwt-secret-file"},
		{keys, set(), "it has no public key"},
		{keys, `{"keys":[`, "not a JWK set"},
		{keys, `{"keys":[{"kty":"RSA"}]}`, "key 1: "},
		{keys, set(webtoken.Key{Key: []byte(shared)}), "key 1 is not a public"},
		{keys, set(webtoken.Key{Key: ecKey()}), "key 1 is not a public"},
		{keys, string(mqtttest.NewCertificate(t).KeyPEM), `not "PRIVATE KEY"`},
		{keys, publicPEM(fit) + publicPEM(weak), "key 2 has fewer than 2048 bits"},
		{keys, publicPEM(fit) + block("PUBLIC KEY", []byte(shared)), "key 2: "},
		{keys, publicPEM(fit)[:60], "cut short"},
		{secrets, shared + "\n" + shared[1:], "secret 2 has fewer than 32"},
		// Anyone could sign with these.
		{secrets, publicPEM(fit), "not PEM"},
		{secrets, set(webtoken.Key{Key: fit}), "not PEM or JSON"},
	} {
		if _, err := c.parse(c.text); !strings.Contains(fmt.Sprint(err), c.want) || strings.Contains(err.Error(), shared[1:]) {
			t.Errorf("%s: got %v, want %q", c.text, err, c.want)
		}
	}
}
