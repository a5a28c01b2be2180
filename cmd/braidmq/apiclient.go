package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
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

const tokenFileFlag = "admin-token-file"

// defaultAPITimeout is longer than the node's own timeouts, so that the node gets to say what is wrong.
const defaultAPITimeout = 40 * time.Second

// apiClient is how a command reaches a node's HTTP API. It reads the same environment variables and
// configuration file as serve, so on the node's machine the command needs no flags.
type apiClient struct {
	cmd                           *cobra.Command
	addr                          string
	tokenFile, caFile, configFile string
	// timeout is defaultAPITimeout if it is zero.
	timeout time.Duration

	// prepare sets these from the flags.
	baseURL string
	caller  api.Caller
}

// withAPI gives cmd the flags for reaching a node, and has it call run with a prepared client.
func withAPI(cmd *cobra.Command, run func(c *apiClient, args []string) error) *cobra.Command {
	c := &apiClient{tokenFile: fromEnvironment(tokenFileFlag)}
	cmd.Flags().Var(fileName(&c.tokenFile), tokenFileFlag, "the node's admin token, also read from BRAIDMQ_ADMIN_TOKEN_FILE; one that a node on this machine has made is found without it")
	return c.attach(cmd, run)
}

// attach is withAPI without --admin-token-file.
func (c *apiClient) attach(cmd *cobra.Command, run func(c *apiClient, args []string) error) *cobra.Command {
	c.cmd, c.configFile = cmd, fromEnvironment(configFlag)
	cmd.Flags().StringVar(&c.addr, "http", cmp.Or(firstAddress(fromEnvironment("http")), node.Defaults().HTTP), "`address` or https:// URL of the node's HTTP API, also read from BRAIDMQ_HTTP")
	cmd.Flags().Var(fileName(&c.caFile), "tls-ca-file", "connect with TLS, and trust the certificates in this PEM `file`")
	cmd.Flags().Var(fileName(&c.configFile), configFlag, "the node's YAML `file`, for its http and admin-token-file; also read from BRAIDMQ_CONFIG")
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

// fillFromConfig takes from the node's configuration file what no flag or environment variable has set.
func (c *apiClient) fillFromConfig(flags *pflag.FlagSet) error {
	if c.configFile == "" {
		return nil
	}
	settings, err := readSettings(c.configFile)
	if err != nil {
		return err
	}
	addrs, addrsErr := settingInFile(settings, "http")
	if !flags.Changed("http") && fromEnvironment("http") == "" {
		c.addr = cmp.Or(firstAddress(addrs), c.addr)
	}
	tokenFile, tokenErr := settingInFile(settings, tokenFileFlag)
	if flags.Lookup(tokenFileFlag) != nil {
		c.tokenFile = cmp.Or(c.tokenFile, tokenFile)
	}
	return cmp.Or(addrsErr, tokenErr)
}

// firstAddress picks one of the addresses that a node listens on, any of which would do.
func firstAddress(setting string) string { return cmp.Or(splitList(setting)...) }

func (c *apiClient) prepare() (err error) {
	tokens, tokensErr := textfile.Load(tokenFileFlag, c.tokenFile, secret.Parse)
	c.caller.Token = cmp.Or(tokens...)
	scheme, transport := "http", http.DefaultTransport.(*http.Transport).Clone()
	roots, rootsErr := textfile.Load("tls-ca-file", c.caFile, clientcert.ParseRoots)
	if roots != nil {
		scheme, transport.TLSClientConfig = "https", &tls.Config{RootCAs: roots}
	}
	c.caller.Client = &http.Client{Transport: localtoken.Transport{Base: transport}}
	c.baseURL, err = baseURL(scheme, c.addr)
	return cmp.Or(err, tokensErr, rootsErr)
}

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

// dialable replaces a wildcard host such as 0.0.0.0 with loopback. A container's settings for serve often have one, and
// a request to that host could be routed to an HTTP proxy.
func dialable(addr string) string {
	if host, port, err := net.SplitHostPort(addr); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}

func callAndReport[T any](c *apiClient, method, path string, query url.Values, isValid func(T) bool, printText func(io.Writer, T)) error {
	answer, err := call(c.cmd.Context(), c, method, path, query, isValid)
	if err != nil {
		return c.explain(method, err)
	}
	return report(c.cmd, answer, printText)
}

// call decodes a node's answer. isValid tells that from another program's JSON, since many use the default HTTP port.
func call[T any](ctx context.Context, c *apiClient, method, path string, query url.Values, isValid func(T) bool) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, defaultAPITimeout))
	defer cancel()
	answer, err := api.Call[T](ctx, c.caller, method, strings.TrimSuffix(c.baseURL+path+"?"+query.Encode(), "?"))
	if err == nil && !isValid(answer) {
		err = errors.New("the answer is not BraidMQ's")
	}
	return answer, err
}

// explain turns a request's error into one that says what to do next, and prints what --force would cost.
func (c *apiClient) explain(method string, err error) error {
	refusal, refused := errors.AsType[*api.StatusError](err)
	switch {
	case !refused || refusal.Body.Cause == "":
		return explainNoAnswer(c.addr, err)
	case len(refusal.Body.Costs) > 0:
		printCosts(c.cmd.ErrOrStderr(), "This would have a cost:", refusal.Body.Costs)
		return errors.New("nothing was done: give --force to accept that")
	case refusal.Status != http.StatusServiceUnavailable:
		return errors.New(quoteIfUnsafe(refusal.Body.Cause))
	case method == http.MethodGet:
		return fmt.Errorf("%s; --stale gives what this node last knew, without a quorum", quoteIfUnsafe(refusal.Body.Cause))
	}
	return fmt.Errorf("%s; this needs a quorum, and braidmq status shows who is missing", quoteIfUnsafe(refusal.Body.Cause))
}

func explainNoAnswer(addr string, err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // The URL would only clutter the message.
	}
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	refusal, isRefusal := errors.AsType[*api.StatusError](err)
	switch {
	case errors.Is(err, api.ErrUnauthorized):
		return fmt.Errorf("%s says that %w: give the node's --admin-token-file", addr, api.ErrUnauthorized)
	case errors.Is(err, localtoken.ErrUnusable):
		return fmt.Errorf("%s needs a token, and %w", addr, err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens at %s: is a node running? Start one with braidmq serve, or give its --http address", addr)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%s hung up without an answer: give --http the node's HTTP port (8080 by default), not its MQTT or cluster port", addr)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s did not answer in time: the node may still be starting, or --http may be wrong", addr)
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s has no TLS: give the node's --https address, or leave out https:// and --tls-ca-file", addr)
	case isUntrusted:
		return fmt.Errorf("cannot trust %s (give its issuer with --tls-ca-file, and a name that the certificate has with --http): %w", addr, err)
	case isRefusal && refusal.Status == http.StatusBadRequest:
		return fmt.Errorf("%s answers with status 400: if that is the node's --https address, put https:// before it", addr)
	}
	return fmt.Errorf("cannot ask %s (is a node running, with this --http address?): %w", addr, err)
}

func printCosts(w io.Writer, heading string, costs []string) {
	printIf(w, len(costs) > 0, "%s\n", heading)
	for _, cost := range costs {
		fmt.Fprintln(w, "  -", quoteIfUnsafe(cost))
	}
}
