package node

import (
	"cmp"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
)

// createLocalToken gives the API a token if the node checks its clients and was given none.
// Without it, any user or proxy on this machine could read and write every topic over HTTP.
func (n *Node) createLocalToken() (err error) {
	if n.config.AdminTokenFile != "" || !n.config.checksClients() {
		return nil
	}
	if n.localToken, err = localtoken.Create(n.config.DataDir); err != nil {
		return err
	}
	n.closers = append(n.closers, n.localToken.Remove)
	n.config.Logger.Info("the HTTP API and the dashboard need the token that is made at each start", "file", n.localToken.Path)
	return nil
}

// adminTokens returns the tokens that open the API now.
func (n *Node) adminTokens() []string {
	if n.localToken != nil {
		return []string{n.localToken.Secret}
	}
	return n.credentials.Load().adminTokens
}

// tokensAfterReload returns what the admin token file holds now, or nothing if it is bad.
func (n *Node) tokensAfterReload() []string {
	tokens, _ := textfile.Load("admin-token-file", n.config.AdminTokenFile, secret.Parse)
	return tokens
}

// AdminToken returns a bearer token for the HTTP API: the first in AdminTokenFile, or else the one
// that a node which checks its clients makes at its start. It is "" if the API needs none.
func (n *Node) AdminToken() string { return cmp.Or(n.adminTokens()...) }
