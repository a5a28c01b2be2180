package weborigin

import (
	"errors"
	"fmt"
	"net/http"
)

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
