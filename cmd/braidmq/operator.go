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

// apiClient is how a command reaches a node's HTTP API. It reads the same environment variables and
// configuration file as serve, so on the node's machine the command needs no flags.
type apiClient struct {
	cmd                           *cobra.Command
	addr                          string
	tokenFile, caFile, configFile fileName
	// timeout bounds each request. Zero means defaultAPITimeout.
	timeout time.Duration

	// prepare sets these from the flags.
	baseURL string
	caller  api.Caller
}

const tokenFileFlag = "admin-token-file"

// withAPI gives cmd the flags for reaching a node's HTTP API, and has it call run with a client that is ready for use.
func withAPI(cmd *cobra.Command, run func(c *apiClient, args []string) error) *cobra.Command {
	c := &apiClient{tokenFile: fileName(fromEnvironment(tokenFileFlag))}
	cmd.Flags().Var(&c.tokenFile, tokenFileFlag, "the node's admin token, also read from BRAIDMQ_ADMIN_TOKEN_FILE; one that a node on this machine has made is found without it")
	return c.attach(cmd, run)
}

// attach is withAPI without --admin-token-file.
func (c *apiClient) attach(cmd *cobra.Command, run func(c *apiClient, args []string) error) *cobra.Command {
	c.cmd, c.configFile = cmd, fileName(fromEnvironment(configFlag))
	cmd.Flags().StringVar(&c.addr, "http", cmp.Or(firstAddress(fromEnvironment("http")), node.Defaults().HTTP), "`address` or https:// URL of the node's HTTP API, also read from BRAIDMQ_HTTP")
	cmd.Flags().Var(&c.caFile, "tls-ca-file", "connect with TLS, and trust the certificates in this PEM `file`")
	cmd.Flags().Var(&c.configFile, configFlag, "the node's YAML `file`, for its http and admin-token-file; also read from BRAIDMQ_CONFIG")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := c.fillFromConfig(cmd.Flags()); err != nil {
			return fmt.Errorf("config file %s: %w", c.configFile, err)
		}
		if err := c.prepare(); err != nil {
			return err
		}
		return run(c, args)
	}
	return withJSON(cmd)
}

// firstAddress picks one of the addresses that a node listens on, any of which would do.
func firstAddress(setting string) string { return cmp.Or(splitList(setting)...) }

// fillFromConfig takes from the node's configuration file what no flag and no variable has given.
func (c *apiClient) fillFromConfig(flags *pflag.FlagSet) error {
	if c.configFile == "" {
		return nil
	}
	settings, err := readSettings(string(c.configFile))
	if err != nil {
		return err
	}
	addrs, addrsErr := settingInFile(settings, "http")
	if !flags.Changed("http") && fromEnvironment("http") == "" {
		c.addr = cmp.Or(firstAddress(addrs), c.addr)
	}
	tokenFile, tokenErr := settingInFile(settings, tokenFileFlag)
	if flags.Lookup(tokenFileFlag) != nil {
		c.tokenFile = cmp.Or(c.tokenFile, fileName(tokenFile))
	}
	return cmp.Or(addrsErr, tokenErr)
}

func (c *apiClient) prepare() (err error) {
	tokens, tokensErr := textfile.Load(tokenFileFlag, string(c.tokenFile), secret.Parse)
	if len(tokens) > 0 {
		c.caller.Token = tokens[0]
	}
	scheme, transport := "http", http.DefaultTransport.(*http.Transport).Clone()
	roots, rootsErr := textfile.Load("tls-ca-file", string(c.caFile), clientcert.ParseRoots)
	if roots != nil {
		scheme, transport.TLSClientConfig = "https", &tls.Config{RootCAs: roots}
	}
	c.caller.Client = &http.Client{Transport: localtoken.Transport{Base: transport}}
	c.baseURL, err = baseURL(scheme, c.addr)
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
