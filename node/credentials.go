package node

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/auth/webtoken"
)

// credentials holds everything that Reload reads again.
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
	accessList, accessListErr := textfile.Load("acl-file", c.ACLFile, acl.Parse)
	keys, keysErr := textfile.Load("jwt-key-file", c.JWTKeyFile, webtoken.ParsePublicKeys)
	secrets, secretsErr := textfile.Load("jwt-secret-file", c.JWTSecretFile, webtoken.ParseSecrets)
	roots, rootsErr := textfile.Load("tls-client-ca-file", c.TLSClientCAFile, clientcert.ParseCertificates)
	lists, listsErr := textfile.Load("tls-crl-file", c.TLSCRLFile, clientcert.ParseLists)
	tokens, tokensErr := textfile.Load("admin-token-file", c.AdminTokenFile, secret.Parse)
	pairs, pairErr := textfile.KeyPair(c.TLSCertFile, c.TLSKeyFile)
	if err := cmp.Or(passwordsErr, accessListErr, keysErr, secretsErr, rootsErr, listsErr, tokensErr, pairErr); err != nil {
		return nil, err
	}
	authority, err := clientcert.NewAuthority(roots, lists)
	if err != nil {
		return nil, fmt.Errorf("--tls-crl-file %s: %w", c.TLSCRLFile, err)
	}
	c.warnOfUnusableLines(passwords)
	loaded := &credentials{adminTokens: tokens, rules: &auth.Rules{
		Passwords:         passwords,
		ACL:               accessList,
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

// warnOfUnusableLines logs line numbers but no user names, because a damaged line may hold a password.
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

// Reload reads all of the node's credential files again, except the cluster key. It also asks the hooks again
// about the clients that they admitted, and disconnects each client whose credentials are no longer valid. If
// any file is bad, nothing changes. POST /v1/reload calls Reload, and so does braidmq serve on SIGHUP.
func (n *Node) Reload() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	began := time.Now()
	loaded, err := n.config.loadCredentials()
	n.api.Reloaded(err)
	if err != nil {
		n.config.Logger.Error("the reload has failed, and the old rules stay in force", "error", err)
		return fmt.Errorf("the old rules stay in force: %w", err)
	}
	n.credentials.Store(loaded)
	n.api.SetTokens(n.adminTokens())
	n.bridge.Reload(loaded.rules)
	n.config.Logger.Info("reloaded", "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// createLocalToken creates an admin token if the node authenticates its clients and was given no token. Without
// one, any user or proxy on this machine could read and write every topic over HTTP.
func (n *Node) createLocalToken() (err error) {
	if n.config.AdminTokenFile != "" || !n.config.authenticatesClients() {
		return nil
	}
	if n.localToken, err = localtoken.Create(n.config.DataDir); err != nil {
		return err
	}
	n.closers = append(n.closers, n.localToken.Remove)
	n.config.Logger.Info("the HTTP API and the dashboard need the token that is made at each start", "file", n.localToken.Path)
	return nil
}

func (n *Node) adminTokens() []string {
	if n.localToken != nil {
		return []string{n.localToken.Secret}
	}
	return n.credentials.Load().adminTokens
}

func (n *Node) tokensAfterReload() []string {
	tokens, _ := textfile.Load("admin-token-file", n.config.AdminTokenFile, secret.Parse)
	return tokens
}

// AdminToken returns a bearer token for the HTTP API, or "" if the API needs none. It is the first token in
// AdminTokenFile. Without that file, it is the token that a node which authenticates its clients creates at each start.
func (n *Node) AdminToken() string { return cmp.Or(n.adminTokens()...) }

// clusterKeys returns the keys that guard the cluster port, or none if that port stays open. A node that authenticates
// its clients always has a key, because otherwise any local user could join it and receive every message.
func (c Config) clusterKeys() ([]string, error) {
	if c.ClusterKeyFile != "" || !c.authenticatesClients() {
		return textfile.Load("cluster-key-file", c.ClusterKeyFile, secret.Parse)
	}
	path, err := userKeyFile()
	switch {
	case err == nil:
		c.Logger.Info("the cluster port takes only peers that have this user's key", "file", path)
		return textfile.Load("cluster-key-file", path, secret.Parse)
	case len(c.Join) > 0:
		return nil, fmt.Errorf("a node that checks its clients needs a cluster key, and cannot use one of this user's (%s): %s", err.Error(), clusterKeyRemedy)
	}
	c.Logger.Info("no peer can join this node: to allow that, give every node the same --cluster-key-file", "cause", err)
	return []string{secret.New()}, nil
}

// userKeyFile returns the path of the key that this OS user's nodes share, and creates it if it is missing. It is outside
// the data directories, so that a wiped node can still join its peers.
func userKeyFile() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "braidmq", "cluster.key")
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return path, createSharedKey(path)
	}
	if err == nil && info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
		err = fmt.Errorf("other users have access to %s, so delete it", path)
	}
	return path, err
}

// createSharedKey hard-links a finished file to path. Of nodes that start at once the first wins, and none reads half a key.
func createSharedKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := path + "." + rand.Text()
	if err := secret.CreateFile(draft, []byte(secret.New()+"\n")); err != nil {
		return err
	}
	err := os.Link(draft, path)
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return errors.Join(err, os.Remove(draft))
}
