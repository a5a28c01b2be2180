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
	"github.com/spf13/pflag"

	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/node"
)

// operator is how a command reaches a node's HTTP API. It reads serve's variables and configuration
// file, so that its flags need not be given on the node's machine.
type operator struct {
	addr                          string
	tokenFile, caFile, configFile fileName
	// timeout is askTimeout if it is zero.
	timeout time.Duration

	base   string
	client api.Caller
}

const tokenFileFlag = "admin-token-file"

// attach gives cmd the flags, and reads the files that they name before it runs.
func (o *operator) attach(cmd *cobra.Command) *cobra.Command {
	o.tokenFile = fileName(fromEnvironment(tokenFileFlag))
	cmd.Flags().Var(&o.tokenFile, tokenFileFlag, "the node's admin token, also read from BRAIDMQ_ADMIN_TOKEN_FILE; one that a node on this machine has made is found without it")
	return o.attachWithoutToken(cmd)
}

func (o *operator) attachWithoutToken(cmd *cobra.Command) *cobra.Command {
	o.configFile = fileName(fromEnvironment(configFlag))
	cmd.Flags().StringVar(&o.addr, "http", cmp.Or(firstAddress(fromEnvironment("http")), node.Defaults().HTTP), "`address` or https:// URL of the node's HTTP API, also read from BRAIDMQ_HTTP")
	cmd.Flags().Var(&o.caFile, "tls-ca-file", "connect with TLS, and trust the certificates in this PEM `file`")
	cmd.Flags().Var(&o.configFile, configFlag, "the node's YAML `file`, for its http and admin-token-file; also read from BRAIDMQ_CONFIG")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := o.fillFromConfig(cmd.Flags()); err != nil {
			return fmt.Errorf("config file %s: %w", o.configFile, err)
		}
		return o.prepare()
	}
	return withJSON(cmd)
}

// firstAddress picks from the addresses that one node listens on, any of which would do.
func firstAddress(setting string) string {
	var addrs addressList
	_ = addrs.Set(setting) // Any text is a list.
	return cmp.Or(addrs...)
}

// fillFromConfig takes from the node's configuration file what no flag and no variable has given.
func (o *operator) fillFromConfig(flags *pflag.FlagSet) error {
	if o.configFile == "" {
		return nil
	}
	settings, err := readSettings(string(o.configFile))
	if err != nil {
		return err
	}
	addrs, addrsErr := settingInFile(settings, "http")
	if !flags.Changed("http") && fromEnvironment("http") == "" {
		o.addr = cmp.Or(firstAddress(addrs), o.addr)
	}
	tokenFile, tokenErr := settingInFile(settings, tokenFileFlag)
	if flags.Lookup(tokenFileFlag) != nil {
		o.tokenFile = cmp.Or(o.tokenFile, fileName(tokenFile))
	}
	return cmp.Or(addrsErr, tokenErr)
}

func (o *operator) prepare() (err error) {
	tokens, tokensErr := textfile.Load(tokenFileFlag, string(o.tokenFile), secret.Parse)
	if len(tokens) > 0 {
		o.client.Token = tokens[0]
	}
	scheme, transport := "http", http.DefaultTransport.(*http.Transport).Clone()
	roots, rootsErr := textfile.Load("tls-ca-file", string(o.caFile), clientcert.ParseRoots)
	if roots != nil {
		scheme, transport.TLSClientConfig = "https", &tls.Config{RootCAs: roots}
	}
	o.client.Client = &http.Client{Transport: localtoken.Transport{Base: transport}}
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
