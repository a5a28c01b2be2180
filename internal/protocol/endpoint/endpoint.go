// Package endpoint parses the addresses of MQTT listeners that users give to the Go client and to the commands.
package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// Endpoint is where one node listens.
type Endpoint struct {
	Address string
	TLS     bool
}

// Parse parses a list of at least one node. Each is host:port, or an mqtt:// or mqtts:// URL. secure says
// whether a plain host:port uses TLS.
func Parse(nodes []string, secure bool) ([]Endpoint, error) {
	if len(nodes) == 0 {
		return nil, errors.New("no node is given: name at least one, such as 127.0.0.1:1883")
	}
	endpoints := make([]Endpoint, len(nodes))
	for i, text := range nodes {
		var err error
		if endpoints[i], err = parse(text, secure); err != nil {
			return nil, err
		}
	}
	return endpoints, nil
}

func parse(text string, secure bool) (Endpoint, error) {
	address := strings.TrimSpace(text)
	if bare := !strings.Contains(address, "://"); bare && secure {
		address = "mqtts://" + address
	} else if bare {
		address = "mqtt://" + address
	}
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		return Endpoint{}, fmt.Errorf("node %.80q: give the user name and password apart from the address", address[at+1:])
	}
	u, err := url.Parse(address)
	if err == nil && hasHost(u) && strings.TrimSuffix(u.RequestURI(), "/")+u.Fragment == "" {
		standard, known := map[string]string{"mqtt": "1883", "mqtts": "8883"}[u.Scheme]
		port := cmp.Or(u.Port(), standard)
		if n, err := strconv.ParseUint(port, 10, 16); known && err == nil && n > 0 {
			return Endpoint{Address: net.JoinHostPort(u.Hostname(), port), TLS: u.Scheme == "mqtts"}, nil
		}
	}
	return Endpoint{}, fmt.Errorf("node %.80q: want host:port, mqtt://host:port or mqtts://host:port", text)
}

// hasHost refuses an IPv6 address without brackets and a list of nodes, both of which package url accepts.
func hasHost(u *url.URL) bool {
	return u.Hostname() != "" && (u.Host[0] == '[' || !strings.ContainsAny(u.Hostname(), ":,"))
}
