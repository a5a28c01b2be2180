package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"syscall"
)

// Target says how to reach a broker.
type Target struct {
	// Nodes are each host:port, or an mqtt:// or mqtts:// URL. Clients are spread over them.
	Nodes []string
	// TLS, if not nil, is used for every node but those given as mqtt://.
	TLS                *tls.Config
	Username, Password string
}

var errOpenFiles = errors.New("too few open files are allowed: raise the limit with ulimit -n, or use fewer clients")

type endpoint struct {
	address string
	tls     *tls.Config
}

func (t Target) endpoints() ([]endpoint, error) {
	switch {
	case len(t.Nodes) == 0:
		return nil, errors.New("no node is given: name at least one, such as 127.0.0.1:1883")
	case max(len(t.Username), len(t.Password)) > math.MaxUint16:
		return nil, errors.New("MQTT allows a name or a password 65,535 bytes at most")
	}
	endpoints := make([]endpoint, len(t.Nodes))
	for i, text := range t.Nodes {
		e := endpoint{text, t.TLS}
		if rest, ok := strings.CutPrefix(text, "mqtt://"); ok {
			e = endpoint{withPort(rest, "1883"), nil}
		} else if rest, ok := strings.CutPrefix(text, "mqtts://"); ok {
			e = endpoint{withPort(rest, "8883"), cmp.Or(t.TLS, new(tls.Config))}
		}
		host, port, _ := net.SplitHostPort(e.address) // both are empty if it fails
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" || strings.ContainsAny(host, "/@") {
			return nil, fmt.Errorf("node %.80q: want host:port, or an mqtt:// or mqtts:// URL", text)
		}
		endpoints[i] = e
	}
	return endpoints, nil
}

func withPort(address, port string) string {
	address = strings.TrimSuffix(address, "/")
	if strings.HasSuffix(address, "]") || !strings.Contains(address, ":") {
		return address + ":" + port
	}
	return address
}

func (e endpoint) dial(ctx context.Context) (socket net.Conn, err error) {
	plain := &net.Dialer{KeepAlive: -1}
	if e.tls != nil {
		socket, err = (&tls.Dialer{NetDialer: plain, Config: e.tls}).DialContext(ctx, "tcp", e.address)
	} else {
		socket, err = plain.DialContext(ctx, "tcp", e.address)
	}
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return nil, errOpenFiles
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, errors.New("the connection is refused (is a broker running at this address?)")
	}
	return socket, err
}
