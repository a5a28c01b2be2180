package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/clientcert"
	"github.com/braidmq/braidmq/internal/secret"
	"github.com/braidmq/braidmq/internal/textfile"
	"github.com/braidmq/braidmq/node"
)

// adminFlags are how a command reaches a node's HTTP API. They read serve's variables, so that
// they need not be given inside its container.
type adminFlags struct {
	addr              string
	tokenFile, caFile fileName
}

func (f *adminFlags) define(cmd *cobra.Command) {
	f.tokenFile = fileName(strings.TrimSpace(os.Getenv("BRAIDMQ_ADMIN_TOKEN_FILE")))
	cmd.Flags().StringVar(&f.addr, "http", cmp.Or(strings.TrimSpace(os.Getenv("BRAIDMQ_HTTP")), node.Defaults().HTTP), "`address` or https:// URL of the node's HTTP API, also read from BRAIDMQ_HTTP")
	cmd.Flags().Var(&f.tokenFile, "admin-token-file", "the node's admin token, also read from BRAIDMQ_ADMIN_TOKEN_FILE")
	cmd.Flags().Var(&f.caFile, "tls-ca-file", "connect with TLS, and trust the certificates in this PEM `file`")
}

func (f *adminFlags) caller() (base string, caller api.Caller, _ error) {
	tokens, tokensErr := textfile.Load("admin-token-file", string(f.tokenFile), secret.Parse)
	if len(tokens) > 0 {
		caller.Token = tokens[0]
	}
	scheme := "http"
	roots, rootsErr := textfile.Load("tls-ca-file", string(f.caFile), clientcert.ParseRoots)
	if roots != nil {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
		scheme, caller.Client = "https", &http.Client{Transport: transport}
	}
	base, err := baseURL(scheme, f.addr)
	return base, caller, cmp.Or(err, tokensErr, rootsErr)
}

// baseURL takes a URL, or an address as serve does. A wildcard, as in a
// container's BRAIDMQ_HTTP, means this machine and must not go to an HTTP proxy.
func baseURL(scheme, addr string) (string, error) {
	if strings.Contains(addr, "://") {
		return strings.TrimSuffix(addr, "/"), nil
	}
	host, port, err := net.SplitHostPort(strings.TrimSuffix(addr, "/"))
	if err != nil {
		return "", fmt.Errorf("--http %q: want host:port, such as %s, or a URL", addr, node.Defaults().HTTP)
	}
	if isWildcard(host) {
		host = "127.0.0.1"
	}
	return scheme + "://" + net.JoinHostPort(host, port), nil
}

// hint is what to look at after a request has failed.
func hint(err error) string {
	if errors.Is(err, api.ErrUnauthorized) {
		return "give the node's --admin-token-file"
	}
	return "is a node running, with this --http address?"
}
