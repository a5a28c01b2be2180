package main

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/clientcert"
	"github.com/braidmq/braidmq/internal/secret"
	"github.com/braidmq/braidmq/internal/textfile"
	"github.com/braidmq/braidmq/node"
)

// operator is how a command reaches a node's HTTP API. It reads serve's variables, so that
// its flags need not be given inside the node's container.
type operator struct {
	addr              string
	tokenFile, caFile fileName
	// timeout is askTimeout if it is zero.
	timeout time.Duration

	base   string
	client api.Caller
}

// attach gives cmd the flags, and reads the files that they name before it runs.
func (o *operator) attach(cmd *cobra.Command) *cobra.Command {
	o.tokenFile = fileName(fromEnvironment("admin-token-file"))
	cmd.Flags().Var(&o.tokenFile, "admin-token-file", "the node's admin token, also read from BRAIDMQ_ADMIN_TOKEN_FILE")
	return o.attachWithoutToken(cmd)
}

func (o *operator) attachWithoutToken(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&o.addr, "http", cmp.Or(fromEnvironment("http"), node.Defaults().HTTP), "`address` or https:// URL of the node's HTTP API, also read from BRAIDMQ_HTTP")
	cmd.Flags().Var(&o.caFile, "tls-ca-file", "connect with TLS, and trust the certificates in this PEM `file`")
	cmd.PreRunE = func(*cobra.Command, []string) error { return o.prepare() }
	return withJSON(cmd)
}

func (o *operator) prepare() (err error) {
	tokens, tokensErr := textfile.Load("admin-token-file", string(o.tokenFile), secret.Parse)
	if len(tokens) > 0 {
		o.client.Token = tokens[0]
	}
	scheme := "http"
	roots, rootsErr := textfile.Load("tls-ca-file", string(o.caFile), clientcert.ParseRoots)
	if roots != nil {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
		scheme, o.client.Client = "https", &http.Client{Transport: transport}
	}
	o.base, err = baseURL(scheme, o.addr)
	return cmp.Or(err, tokensErr, rootsErr)
}

// baseURL takes a URL, or an address as serve does.
func baseURL(scheme, addr string) (string, error) {
	trimmed := strings.TrimSuffix(addr, "/")
	if strings.Contains(addr, "://") {
		return trimmed, nil
	}
	if _, _, err := net.SplitHostPort(trimmed); err != nil {
		return "", fmt.Errorf("--http %q: want host:port, such as %s, or a URL", addr, node.Defaults().HTTP)
	}
	return scheme + "://" + dialable(trimmed), nil
}

// dialable takes a wildcard, as in a container's settings for serve, to mean this machine.
// As it stands, it could be sent to an HTTP proxy.
func dialable(addr string) string {
	if host, port, err := net.SplitHostPort(addr); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}
