package webtoken_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/braidmq/braidmq/internal/auth/webtoken"
)

const (
	shared    = "thirty-two characters, no fewer."
	hs256     = `{"alg":"HS256"}`
	good      = `{"sub":"ann","exp":1001}`
	untrusted = "not signed by a key that this node trusts"
)

var (
	now    = time.Unix(1000, 0)
	encode = base64.RawURLEncoding.EncodeToString
	rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ecKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// mac makes a token without the library, which would refuse to make some of them.
func mac(header, claims, key string) string {
	signed, h := encode([]byte(header))+"."+encode([]byte(claims)), hmac.New(sha256.New, []byte(key))
	h.Write([]byte(signed))
	return signed + "." + encode(h.Sum(nil))
}

func sign(algorithm jose.SignatureAlgorithm, key any, id string) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: key, KeyID: id}}, nil))
	return must(must(signer.Sign([]byte(good))).CompactSerialize())
}

// expect checks for a refusal with this text, or else for ann, until 1001.
func expect(t *testing.T, v webtoken.Verifier, token, refusal string) {
	t.Helper()
	user, expires, err := v.Verify(token, now)
	if refusal == "" && (err != nil || user != "ann" || expires.Unix() != 1001) ||
		refusal != "" && (user != "" || !strings.Contains(fmt.Sprint(err), refusal) || strings.Contains(err.Error(), "eyJ")) {
		t.Errorf("%s: got %q until %d, %v; want the refusal %q", token, user, expires.Unix(), err, refusal)
	}
}

func TestClaims(t *testing.T) {
	keys := must(webtoken.ParseSecrets(shared))
	for claims, refusal := range map[string]string{
		good:                                      "",
		`{"sub":"ann","exp":1001.5}`:              "",
		`{"sub":"ann","exp":1000}`:                "has expired",
		`{"sub":"ann","exp":0}`:                   "has expired",
		`{"sub":"ann"}`:                           "needs the claims sub and exp",
		`{"sub":"","exp":1001}`:                   "needs the claims sub and exp",
		`{"sub":"ann","exp":"1001"}`:              "wrong type",
		`{"sub":7,"exp":1001}`:                    "wrong type",
		`{"sub":"ann","exp":1001,"nbf":1060}`:     "",
		`{"sub":"ann","exp":1001,"nbf":1061}`:     "not valid yet",
		`{"sub":"ann","exp":1001,"aud":"x"}`:      "give it --jwt-audience",
		`{"sub":"ann","exp":1001,"aud":["x"]}`:    "give it --jwt-audience",
		`{"sub":"ann","exp":1001,"aud":["","x"]}`: "give it --jwt-audience",
		`{"sub":"ann","exp":1001,"aud":{"x":1}}`:  "wrong type",
		`{"sub":"ann","exp":1001,"aud":[]}`:       "",
	} {
		expect(t, webtoken.Verifier{Keys: keys}, mac(hs256, claims, shared), refusal)
	}
	for more, refusal := range map[string]string{
		`"iss":"idp","aud":"mqtt"`:         "",
		`"iss":"idp","aud":["web","mqtt"]`: "",
		`"iss":"idp","aud":["web"]`:        "another audience",
		`"iss":"idp"`:                      "another audience",
		`"iss":"idp2","aud":"mqtt"`:        "another issuer",
		`"aud":"mqtt"`:                     "another issuer",
	} {
		token := mac(hs256, `{"sub":"ann","exp":1001,`+more+"}", shared)
		expect(t, webtoken.Verifier{Keys: keys, Issuer: "idp", Audience: "mqtt"}, token, refusal)
	}
}

func TestOnlyATrustedKeysSignatureCounts(t *testing.T) {
	ec, ed := ecKey(), ed25519.NewKeyFromSeed([]byte(shared))
	file := publicPEM(rsaKey().Public()) + publicPEM(ec.Public()) + publicPEM(ed.Public())
	v := webtoken.Verifier{Keys: append(must(webtoken.ParsePublicKeys(file)), must(webtoken.ParseSecrets(shared+"new\n"+shared))...)}
	genuine, notAToken := strings.Split(mac(hs256, good, shared), "."), webtoken.ErrNotAToken.Error()
	for token, refusal := range map[string]string{
		sign(jose.RS256, rsaKey(), ""): "",
		sign(jose.PS512, rsaKey(), ""): "",
		sign(jose.ES256, ec, "any"):    "",
		sign(jose.EdDSA, ed, ""):       "",
		mac(hs256, good, shared):       "",
		mac(hs256, good, shared+"new"): "",

		sign(jose.ES256, ecKey(), ""):                                                     untrusted,
		mac(hs256, good, shared+"other"):                                                  untrusted,
		mac(`{"alg":"RS256"}`, good, shared):                                              untrusted,
		genuine[0] + "." + genuine[1] + ".":                                               untrusted,
		genuine[0] + "." + encode([]byte(`{"sub":"root","exp":1001}`)) + "." + genuine[2]: untrusted,

		// A public key must not serve as a shared secret, in any form.
		mac(hs256, good, publicPEM(rsaKey().Public())):                               untrusted,
		mac(hs256, good, string(must(x509.MarshalPKIXPublicKey(rsaKey().Public())))): untrusted,
		mac(hs256, good, string(ed.Public().(ed25519.PublicKey))):                    untrusted,

		encode([]byte(`{"alg":"none"}`)) + "." + genuine[1] + ".": notAToken,
		"my.plain.password": notAToken,
		"":                  notAToken,
	} {
		expect(t, v, token, refusal)
	}
}

func TestVerifierCoversOneWhoseKeysAndClaimsItKeeps(t *testing.T) {
	public, secret := ecKey().Public(), webtoken.Key{Key: []byte(shared)}
	with := func(keys ...webtoken.Key) webtoken.Verifier { return webtoken.Verifier{Keys: keys} }
	old := with(webtoken.Key{Key: public}, secret)
	reread := must(webtoken.ParsePublicKeys(publicPEM(public)))[0]
	if !with(webtoken.Key{Key: []byte(shared)}, webtoken.Key{Key: ecKey().Public()}, reread).Covers(old) {
		t.Error("the same keys and one more do not cover the old ones")
	}
	for name, v := range map[string]webtoken.Verifier{
		"no keys":          with(),
		"another key":      with(webtoken.Key{Key: ecKey().Public()}, secret),
		"another secret":   with(reread, webtoken.Key{Key: []byte(shared + "!")}),
		"a key id":         with(webtoken.Key{Key: public, KeyID: "k"}, secret),
		"an algorithm":     with(reread, webtoken.Key{Key: secret.Key, Algorithm: "HS512"}),
		"another issuer":   {Keys: old.Keys, Issuer: "i"},
		"another audience": {Keys: old.Keys, Audience: "a"},
	} {
		if v.Covers(old) {
			t.Errorf("%s: the old verifier is covered", name)
		}
	}
}
