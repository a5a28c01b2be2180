package node

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	minPacketSize = 128
	// maxPacketSize is about the largest packet that MQTT allows, and maxKeepalive the most that a CONNACK can carry.
	maxPacketSize = 256 * limits.MiB
	maxKeepalive  = math.MaxUint16 * time.Second
)

// check expects a Config that has its defaults, and reads no file.
func (c Config) check() error {
	if err := cmp.Or(c.checkValues(), c.checkAddresses(), c.checkLimits(), c.checkAuthentication(), c.checkProxies()); err != nil {
		return err
	}
	return c.checkExposure()
}

func (c Config) checkValues() error {
	switch {
	case c.Ack != AckQuorum && c.Ack != AckLocal:
		return fmt.Errorf("--ack must be quorum or local, not %q", c.Ack)
	case c.MaxPacketSize < minPacketSize || c.MaxPacketSize > maxPacketSize:
		return fmt.Errorf("--max-packet-size must be between 128 bytes and 256MiB, not %d bytes", c.MaxPacketSize)
	case c.MaxKeepalive < 0 || c.MaxKeepalive > maxKeepalive || c.MaxKeepalive%time.Second != 0:
		return fmt.Errorf("--max-keepalive must be whole seconds up to 65535, or 0 for no limit, not %s", c.MaxKeepalive)
	case c.OriginLogSize < limits.MiB:
		return fmt.Errorf("--origin-log-size must be at least 1MiB, not %d bytes", c.OriginLogSize)
	case c.RetentionAge < time.Second:
		return fmt.Errorf("--retention-age must be at least 1s, not %s", c.RetentionAge)
	case c.RetentionSize < limits.MiB:
		return fmt.Errorf("--retention-size must be at least 1MiB, not %d bytes", c.RetentionSize)
	case c.Expect < 0:
		return fmt.Errorf("--expect must be a number of nodes, not %d", c.Expect)
	case c.Expect > 1 && len(c.Join) == 0:
		return errors.New("--expect needs --join, to find the other founders")
	}
	return nil
}

func (c Config) checkAddresses() error {
	for _, p := range c.listenAddrs() {
		if _, _, ok := splitAddr(p.addr); !ok {
			return fmt.Errorf("--%s %q: want host:port, where the host is 127.0.0.1 for this machine only or 0.0.0.0 for all interfaces", p.name, p.addr)
		}
		if p.secure && !c.hasCertificate() {
			return fmt.Errorf("--%s needs a certificate: give --tls-cert and --tls-key", p.name)
		}
	}
	for _, origin := range c.WSOrigins {
		if err := weborigin.Check(origin); err != nil {
			return fmt.Errorf("--ws-origins %q: %w", origin, err)
		}
	}
	if err := member.CheckName(c.NodeID); c.NodeID != "" && err != nil {
		return err
	}
	if err := checkPeerAddr(c.Advertise); c.Advertise != "" && err != nil {
		return fmt.Errorf("--advertise %q: %w", c.Advertise, err)
	}
	for _, addr := range c.Join {
		if err := checkPeerAddr(addr); err != nil {
			return fmt.Errorf("--join %q: %w", addr, err)
		}
	}
	return nil
}

func (c Config) checkLimits() error {
	switch {
	case min(c.MaxConnections, c.MaxSessions, c.MaxSubscriptions, c.MaxReplays, c.MaxTopicLength, c.MaxTopicLevels, c.MaxPublishRate) < 0:
		return errors.New("a limit cannot be negative")
	case c.MaxTopicLength > math.MaxUint16:
		return fmt.Errorf("--max-topic-length cannot be over MQTT's 65535, as %d is", c.MaxTopicLength)
	}
	return nil
}

// checkAuthentication refuses settings that conflict, or that would have no effect without another.
func (c Config) checkAuthentication() error {
	switch {
	case c.TLS != nil && c.TLSCertFile+c.TLSKeyFile != "":
		return errors.New("give either TLS, or TLSCertFile and TLSKeyFile")
	case c.TLSClientCAFile != "" && (c.TLSCertFile == "" || c.MQTTS+c.WSS == ""):
		return errors.New("--tls-client-ca-file needs --mqtts or --wss, with --tls-cert and --tls-key")
	case c.TLSLegacyCiphers && (c.TLSCertFile == "" || c.MQTTS+c.WSS == ""):
		return errors.New("--tls-legacy-ciphers needs --mqtts or --wss, with --tls-cert and --tls-key")
	case c.TLSClientCAFile == "" && (c.TLSCRLFile != "" || c.RequireCertificate):
		return errors.New("--tls-crl-file and --require-certificate need --tls-client-ca-file")
	case c.JWTKeyFile+c.JWTSecretFile == "" && c.JWTIssuer+c.JWTAudience != "":
		return errors.New("--jwt-issuer and --jwt-audience need --jwt-key-file or --jwt-secret-file")
	case slices.ContainsFunc(c.Hooks, func(h mqtt.HookLoadConfig) bool { return h.Hook == nil }):
		return errors.New("one of Hooks has no Hook")
	}
	return nil
}

func (c Config) checkProxies() error {
	for _, name := range c.ProxyProtocol {
		if !slices.ContainsFunc(c.listenAddrs(), func(p listenAddr) bool { return p.name == name && p.serves != peers }) {
			return fmt.Errorf("--proxy-protocol %q: want a listener that is on, out of mqtt, mqtts, ws, wss, http and https", name)
		}
	}
	switch {
	case len(c.ProxyFrom) > 0 && len(c.ProxyProtocol) == 0:
		return errors.New("--proxy-from needs --proxy-protocol")
	case len(c.ProxyFrom) == 0 && len(c.ProxyProtocol) > 0:
		return errors.New("--proxy-protocol needs --proxy-from with the balancers' addresses, such as 10.0.0.0/24, or any client could claim any address")
	}
	for _, network := range c.ProxyFrom {
		if network.Bits() <= 0 {
			return fmt.Errorf("--proxy-from %s: want the balancers' own addresses or networks, or any client could claim any address", network)
		}
	}
	return nil
}

func (c Config) hasCertificate() bool {
	t := c.TLS
	return c.TLSCertFile+c.TLSKeyFile != "" || t != nil && (len(t.Certificates) > 0 || t.GetCertificate != nil || t.GetConfigForClient != nil)
}

func splitAddr(addr string) (host string, port uint64, ok bool) {
	host, digits, err := net.SplitHostPort(addr)
	if err == nil {
		port, err = strconv.ParseUint(digits, 10, 16)
	}
	return host, port, err == nil
}

func checkPeerAddr(addr string) error {
	host, port, ok := splitAddr(addr)
	if !ok || port == 0 {
		return errors.New("want host:port, such as 10.0.0.2:7883")
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return errors.New("peers cannot dial a wildcard address")
	}
	return nil
}
