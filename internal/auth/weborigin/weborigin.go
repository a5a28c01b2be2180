// Package weborigin decides which web pages may connect. A browser lets any page
// open a WebSocket to any address, and only names the page's site in Origin.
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
	// opaqueOrigin is the origin of a local file in some browsers, and of any site's sandboxed frame.
	opaqueOrigin = "null"
)

// Policy admits requests without an origin, pages from the host that they ask for,
// and the listed origins.
type Policy struct {
	// Listed are origins that have passed Check.
	Listed []string
	// LocalOnly is for a loopback listener without TLS. Any site can point its own
	// name at 127.0.0.1 and so be the host that it asks for, so no name but
	// localhost is believed.
	LocalOnly bool
}

// Allows judges a request by its Origin and Host headers.
func (p Policy) Allows(origin, host string) bool {
	if origin == "" || slices.ContainsFunc(p.Listed, func(listed string) bool { return covers(listed, origin) }) {
		return true
	}
	// Scheme and port are ignored: clients that are no browser make them up.
	_, site, ok := strings.Cut(origin, "://")
	page, asked := hostname(site), hostname(host)
	sameHost := page == asked && (isIPOrLocalhost(asked) || !p.LocalOnly)
	return ok && (sameHost || isLoopback(page) && isLoopback(asked))
}

// Check refuses an entry for Listed that no browser would send.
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

// CheckLocal stands in for a token on loopback, which every page in a browser here can reach.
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

// schemeOf returns the scheme that an entry stands for, or "". The web's own schemes cannot be named whole.
func schemeOf(listed string) string {
	match := wholeScheme.FindStringSubmatch(strings.ToLower(listed))
	if match == nil || match[1] == "http" || match[1] == "https" {
		return ""
	}
	return match[1]
}

// isIPOrLocalhost reports whether a Host header is an IP address or localhost, which no site can claim as its own.
func isIPOrLocalhost(host string) bool {
	name := hostname(host)
	_, err := netip.ParseAddr(name)
	return err == nil || isLoopback(name)
}

// canonical spells an origin as a browser does.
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
