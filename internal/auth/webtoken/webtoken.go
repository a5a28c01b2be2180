// Package webtoken checks the JSON Web Tokens that clients give as their passwords. Start at Verifier.Verify.
package webtoken

import (
	"errors"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// clockLeeway allows for an issuer whose clock is ahead.
const clockLeeway = time.Minute

// ErrNotAToken means that the password is no JWT at all, so the caller may check it as an ordinary password.
var ErrNotAToken = errors.New("the password is not a signed JWT")

var algorithms = []jose.SignatureAlgorithm{
	jose.HS256, jose.HS384, jose.HS512, jose.RS256, jose.RS384, jose.RS512,
	jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Verifier accepts the tokens that are signed by one of its keys. An empty Issuer allows any issuer. An empty Audience
// allows only tokens that name no audience, since any other token is meant for another service (RFC 7519, 4.1.3).
type Verifier struct {
	Keys             []Key
	Issuer, Audience string
}

// Verify checks a token, and returns its subject and when it expires. No error quotes the token.
func (v Verifier) Verify(password string, now time.Time) (user string, expires time.Time, _ error) {
	token, err := jwt.ParseSigned(password, algorithms)
	if err != nil {
		return "", expires, ErrNotAToken
	}
	claims, err := v.verifiedClaims(token)
	switch {
	case err != nil:
	case claims.Subject == "" || claims.Expiry == nil:
		err = errors.New("the JWT needs the claims sub and exp")
	case !now.Before(claims.Expiry.Time()):
		err = errors.New("the JWT has expired")
	case claims.NotBefore != nil && now.Add(clockLeeway).Before(claims.NotBefore.Time()):
		err = errors.New("the JWT is not valid yet")
	case v.Issuer != "" && claims.Issuer != v.Issuer:
		err = errors.New("the JWT is from another issuer")
	case v.Audience == "" && len(claims.Audience) > 0:
		err = errors.New("the JWT names an audience, and this node has none: give it --jwt-audience")
	case v.Audience != "" && !claims.Audience.Contains(v.Audience):
		err = errors.New("the JWT is for another audience")
	default:
		return claims.Subject, claims.Expiry.Time(), nil
	}
	return "", expires, err
}

// Covers reports whether v accepts every token that old does.
func (v Verifier) Covers(old Verifier) bool {
	isGone := func(k Key) bool {
		return !slices.ContainsFunc(v.Keys, func(kept Key) bool { return sameKey(k, kept) })
	}
	return v.Issuer == old.Issuer && v.Audience == old.Audience && !slices.ContainsFunc(old.Keys, isGone)
}

func (v Verifier) verifiedClaims(token *jwt.JSONWebToken) (claims jwt.Claims, _ error) {
	header := token.Headers[0]
	for _, k := range v.Keys {
		ruledOut := k.KeyID != "" && header.KeyID != "" && k.KeyID != header.KeyID || k.Algorithm != "" && k.Algorithm != header.Algorithm
		if ruledOut || token.Claims(k.Key) != nil {
			continue
		}
		if token.UnsafeClaimsWithoutVerification(&claims) != nil { // token.Claims has just verified the signature.
			return claims, errors.New("a claim of the JWT has the wrong type")
		}
		return claims, nil
	}
	return claims, errors.New("the JWT is not signed by a key that this node trusts")
}
