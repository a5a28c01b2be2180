package node

import (
	"cmp"
	"crypto/tls"
	"slices"

	"github.com/braidmq/braidmq/internal/access"
	"github.com/braidmq/braidmq/internal/acl"
	"github.com/braidmq/braidmq/internal/clientcert"
	"github.com/braidmq/braidmq/internal/passwd"
	"github.com/braidmq/braidmq/internal/secret"
	"github.com/braidmq/braidmq/internal/textfile"
	"github.com/braidmq/braidmq/internal/webtoken"
)

// credentials are all that Reload reads again.
type credentials struct {
	rules       *access.Rules
	adminTokens []string
	// mqttTLS and httpTLS are nil without a certificate file.
	mqttTLS, httpTLS *tls.Config
}

func (c Config) loadCredentials() (*credentials, error) {
	passwords, passwordsErr := textfile.Load("password-file", c.PasswordFile, passwd.Parse)
	rights, rightsErr := textfile.Load("acl-file", c.ACLFile, acl.Parse)
	keys, keysErr := textfile.Load("jwt-key-file", c.JWTKeyFile, webtoken.ParsePublicKeys)
	secrets, secretsErr := textfile.Load("jwt-secret-file", c.JWTSecretFile, webtoken.ParseSecrets)
	roots, rootsErr := textfile.Load("tls-client-ca-file", c.TLSClientCAFile, clientcert.ParseRoots)
	revoked, revokedErr := textfile.Load("tls-crl-file", c.TLSCRLFile, clientcert.ParseRevoked)
	tokens, tokensErr := textfile.Load("admin-token-file", c.AdminTokenFile, secret.Parse)
	pairs, pairErr := textfile.KeyPair(c.TLSCertFile, c.TLSKeyFile)
	if err := cmp.Or(passwordsErr, rightsErr, keysErr, secretsErr, rootsErr, revokedErr, tokensErr, pairErr); err != nil {
		return nil, err
	}
	loaded := &credentials{adminTokens: tokens, rules: &access.Rules{
		Passwords:    passwords,
		ACL:          rights,
		Tokens:       webtoken.Verifier{Keys: slices.Concat(keys, secrets), Issuer: c.JWTIssuer, Audience: c.JWTAudience},
		Certificates: clientcert.Authority{Roots: roots, Revoked: revoked},
		Anonymous:    c.AllowAnonymous,
	}}
	if pairs != nil {
		loaded.httpTLS = &tls.Config{Certificates: pairs, MinVersion: tls.VersionTLS12}
		loaded.mqttTLS = loaded.httpTLS.Clone()
		// The bridge verifies what the handshake has asked for.
		if loaded.mqttTLS.ClientCAs = roots; c.RequireCertificate {
			loaded.mqttTLS.ClientAuth = tls.RequireAnyClientCert
		} else if roots != nil {
			loaded.mqttTLS.ClientAuth = tls.RequestClientCert
		}
	}
	return loaded, nil
}
