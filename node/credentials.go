package node

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/auth/webtoken"
)

// credentials are all that Reload reads again.
type credentials struct {
	rules       *auth.Rules
	adminTokens []string
	// mqttTLS and httpTLS are nil without a certificate file.
	mqttTLS, httpTLS *tls.Config
}

func (c Config) loadCredentials() (*credentials, error) {
	if c.CertificateLogin && c.TLSClientCAFile == "" {
		return nil, errors.New("--certificate-login needs --tls-client-ca-file, the issuers whose certificates may log in")
	}
	passwords, passwordsErr := textfile.Load("password-file", c.PasswordFile, passwd.Parse)
	rights, rightsErr := textfile.Load("acl-file", c.ACLFile, acl.Parse)
	keys, keysErr := textfile.Load("jwt-key-file", c.JWTKeyFile, webtoken.ParsePublicKeys)
	secrets, secretsErr := textfile.Load("jwt-secret-file", c.JWTSecretFile, webtoken.ParseSecrets)
	roots, rootsErr := textfile.Load("tls-client-ca-file", c.TLSClientCAFile, clientcert.ParseCertificates)
	lists, listsErr := textfile.Load("tls-crl-file", c.TLSCRLFile, clientcert.ParseLists)
	tokens, tokensErr := textfile.Load("admin-token-file", c.AdminTokenFile, secret.Parse)
	pairs, pairErr := textfile.KeyPair(c.TLSCertFile, c.TLSKeyFile)
	if err := cmp.Or(passwordsErr, rightsErr, keysErr, secretsErr, rootsErr, listsErr, tokensErr, pairErr); err != nil {
		return nil, err
	}
	authority, err := clientcert.NewAuthority(roots, lists)
	if err != nil {
		return nil, fmt.Errorf("--tls-crl-file %s: %w", c.TLSCRLFile, err)
	}
	c.warnOfUnusableLines(passwords)
	loaded := &credentials{adminTokens: tokens, rules: &auth.Rules{
		Passwords:         passwords,
		ACL:               rights,
		Tokens:            webtoken.Verifier{Keys: slices.Concat(keys, secrets), Issuer: c.JWTIssuer, Audience: c.JWTAudience},
		Certificates:      authority,
		CertificateLogin:  c.CertificateLogin,
		HooksCheckReplays: c.HooksCheckReplays,
		Anonymous:         c.AllowAnonymous,
	}}
	if pairs != nil {
		loaded.httpTLS = &tls.Config{Certificates: pairs, MinVersion: tls.VersionTLS12}
		loaded.mqttTLS = c.mqttTLSFrom(loaded.httpTLS, authority.Roots)
	}
	return loaded, nil
}

// warnOfUnusableLines gives line numbers and no names, since a damaged line may hold a password.
func (c Config) warnOfUnusableLines(passwords *passwd.File) {
	const maxWarnings = 20
	if passwords == nil {
		return
	}
	unusable := passwords.Unusable
	for _, cause := range unusable[:min(len(unusable), maxWarnings)] {
		c.Logger.Warn("a user of the password file cannot log in", "file", c.PasswordFile, "cause", cause, "such_lines", len(unusable))
	}
}
