// Package weborigin decides which web pages may use a node. A browser lets any page send requests and open WebSockets
// to any address, so the server must check the Origin header itself. Policy does that for MQTT over WebSocket, and
// CheckLocal for an HTTP API that has no admin token.
package weborigin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	anyOrigin = "*"
	// opaqueOrigin is what browsers send for any site's sandboxed frame, and some for a local file.
	opaqueOrigin = "null"
)

// Policy admits requests that have no Origin, an Origin with the request's own host, or a listed one.
type Policy struct {
	// Listed are origins that have passed Check.
	Listed []string
	// LocalOnly is for a loopback listener without TLS. Any site can point its own name at 127.0.0.1 (DNS rebinding), which makes its
	// Origin equal the Host. So with LocalOnly that equality counts only for localhost and IP addresses.
	LocalOnly bool
}

// Allows reports whether a request with these Origin and Host headers is admitted.
func (p Policy) Allows(origin, host string) bool {
	if origin == "" || slices.ContainsFunc(p.Listed, func(listed string) bool { return covers(listed, origin) }) {
		return true
	}
	// The scheme and the port are ignored, since clients other than browsers make them up.
	_, site, ok := strings.Cut(origin, "://")
	page, asked := hostname(site), hostname(host)
	sameHost := page == asked && (isIPOrLocalhost(asked) || !p.LocalOnly)
	return ok && (sameHost || isLoopback(page) && isLoopback(asked))
}

// Check returns an error for an entry of Policy.Listed that could match nothing that a browser sends.
func Check(origin string) error {
	if origin == anyOrigin || origin == opaqueOrigin || schemeOf(origin) != "" {
		return nil
	}
	u, err := url.Parse(origin)
	if err != nil || u.Hostname() == "" || strings.Contains(origin, anyOrigin) ||
		!strings.EqualFold(strings.TrimSuffix(origin, "/"), u.Scheme+"://"+u.Host) {
		return errors.New("want a scheme and a host without a path, such as https://app.example.com or http://10.0.0.5:3000; an app's scheme, such as file://; null; or * alone")
	}
	return nil
}

// CheckLocal refuses a request that a web page of another origin may have sent. It protects an API that listens on
// loopback without a token, which every page in a browser on this machine can reach.
func CheckLocal(r *http.Request) error {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	switch {
	case !isIPOrLocalhost(r.Host):
		return fmt.Errorf("without --admin-token-file this node answers only to localhost and IP addresses, not to %.200q", r.Host)
	case site != "" && site != "same-origin" && site != "none", origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host:
		return errors.New("a web page of another origin may not use this node")
	}
	return nil
}

func covers(listed, origin string) bool {
	if scheme := schemeOf(listed); scheme != "" {
		return strings.HasPrefix(strings.ToLower(origin), scheme+"://")
	}
	return listed == anyOrigin || canonical(listed) == canonical(origin)
}

// wholeScheme matches an entry such as file:// or capacitor://, which stands for every origin of its scheme.
var wholeScheme = regexp.MustCompile(`^([a-z][a-z0-9+.-]*):///?$`)

// schemeOf returns the scheme of such an entry, or "". It refuses http:// and https://, which would admit every site.
func schemeOf(listed string) string {
	match := wholeScheme.FindStringSubmatch(strings.ToLower(listed))
	if match == nil || match[1] == "http" || match[1] == "https" {
		return ""
	}
	return match[1]
}

// isIPOrLocalhost reports whether a Host header is an IP address or localhost. DNS rebinding cannot produce those.
func isIPOrLocalhost(host string) bool {
	name := hostname(host)
	_, err := netip.ParseAddr(name)
	return err == nil || isLoopback(name)
}

// canonical returns an origin as a browser writes it: in lower case, without a default port or a trailing slash.
func canonical(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(origin), "/")
	switch scheme, _, _ := strings.Cut(origin, "://"); scheme {
	case "http":
		return strings.TrimSuffix(origin, ":80")
	case "https":
		return strings.TrimSuffix(origin, ":443")
	}
	return origin
}

func hostname(hostport string) string {
	if host, _, err := net.SplitHostPort(hostport); err == nil {
		hostport = host
	}
	return strings.ToLower(strings.Trim(hostport, "[]"))
}

func isLoopback(host string) bool {
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}
