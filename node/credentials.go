package node

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"
	"time"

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

// tlsFor gives each handshake what was loaded last, unless the embedder has its own.
func (n *Node) tlsFor(pick func(*credentials) *tls.Config) *tls.Config {
	if n.config.TLSCertFile == "" {
		return n.config.TLS
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return pick(n.credentials.Load()), nil }}
}

// Reload reads the node's files again, all but the cluster key, and asks hooks again about the
// clients that they admitted. It cuts off each client whose credentials no longer hold. If any
// file is bad, nothing changes. The braidmq command calls it on SIGHUP.
func (n *Node) Reload() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	began := time.Now()
	loaded, err := n.config.loadCredentials()
	if n.api.Reloaded(err); err != nil {
		n.config.Logger.Error("the reload has failed, and the old rules stay in force", "error", err)
		return fmt.Errorf("the old rules stay in force: %w", err)
	}
	n.credentials.Store(loaded)
	n.api.SetTokens(loaded.adminTokens)
	n.bridge.Reload(loaded.rules)
	n.config.Logger.Info("reloaded", "took", time.Since(began).Round(time.Millisecond))
	return nil
}
