package node

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/internal/weborigin"
)

// AckMode says what a PUBACK waits for.
type AckMode string

// The acknowledgement modes.
const (
	// AckQuorum waits until a majority of the voters has the message on disk.
	AckQuorum AckMode = "quorum"
	// AckLocal waits for this node's disk alone. Until the message is shipped, that
	// disk is the only place where it is. A node that is cut off goes on as an island.
	AckLocal AckMode = "local"
)

// Config sets up a node. A zero field means its default, so the zero Config is a
// durable cluster of one on loopback. An address with port 0 gets a free port.
type Config struct {
	// NodeID is the name that operators see. It defaults to the name that DataDir
	// was first used with, and for a new DataDir to the host name.
	NodeID string
	// DataDir defaults to ./braidmq-data. It is locked against a second node.
	DataDir string
	// MQTT is the address for clients. It defaults to 127.0.0.1:1883.
	MQTT string
	// MQTTS, WS and WSS are the addresses for clients over TLS, WebSocket, and
	// WebSocket over TLS. Each is off by default. WebSocket is served at /mqtt.
	MQTTS, WS, WSS string
	// TLS holds the certificate for MQTTS and WSS. Versions before TLS 1.2 are
	// refused whatever its MinVersion, and WSS ignores its NextProtos.
	TLS *tls.Config
	// WSOrigins lists the other sites whose pages may connect to WS and WSS, such as
	// "https://app.example.com", or "*" for all. Pages from the node's own host may.
	WSOrigins []string
	// HTTP is the address of the API. It defaults to 127.0.0.1:8080.
	HTTP string
	// Cluster is the address for peers. It defaults to 127.0.0.1:7883.
	Cluster string
	// Advertise is how peers reach Cluster, and may be a DNS name. It defaults to
	// Cluster, with the host name in place of a wildcard address.
	Advertise string
	// Join lists peers' cluster addresses, and may include this node's. Without it
	// a new node is a cluster of one, which others can join.
	Join []string
	// Expect forms a new cluster once this many nodes with the same Expect have met
	// through Join. It is ignored once a cluster exists.
	Expect int
	// Ack defaults to AckQuorum.
	Ack AckMode
	// OriginLogSize, in bytes, bounds what AckLocal keeps on disk until it is shipped. At
	// that size the node stops acknowledging. It defaults to 4 GiB.
	OriginLogSize int64
	// RetentionAge and RetentionSize, in bytes, bound the log that replays and offline
	// sessions read. They default to 72 hours and 10 GiB. The leader's values decide,
	// so give every node the same.
	RetentionAge  time.Duration
	RetentionSize int64
	// MaxPacketSize is the largest MQTT packet or HTTP body accepted, in bytes. It
	// defaults to 16 MiB.
	MaxPacketSize int
	// MaxKeepalive is the longest keepalive that an MQTT 5 client may use, in whole
	// seconds up to 65535. Earlier versions cannot be told. It defaults to no limit.
	MaxKeepalive time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Defaults returns the Config that the zero Config stands for.
func Defaults() Config { return Config{}.withDefaults() }

func (c Config) withDefaults() Config {
	c.DataDir = cmp.Or(c.DataDir, "./braidmq-data")
	c.MQTT = cmp.Or(c.MQTT, "127.0.0.1:1883")
	c.HTTP = cmp.Or(c.HTTP, "127.0.0.1:8080")
	c.Cluster = cmp.Or(c.Cluster, "127.0.0.1:7883")
	c.Ack = cmp.Or(c.Ack, AckQuorum)
	c.OriginLogSize = cmp.Or(c.OriginLogSize, 4*limits.GiB)
	c.RetentionAge = cmp.Or(c.RetentionAge, 72*time.Hour)
	c.RetentionSize = cmp.Or(c.RetentionSize, 10*limits.GiB)
	c.MaxPacketSize = cmp.Or(c.MaxPacketSize, 16*limits.MiB)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// MQTT's own bounds on a packet, give or take its header.
const (
	minPacketSize = 128
	maxPacketSize = 256 * limits.MiB
)

// maxKeepalive is the most that a CONNACK can say.
const maxKeepalive = math.MaxUint16 * time.Second

func (c Config) check() error {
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
	for _, p := range c.ports() {
		if _, _, ok := splitAddr(p.addr); !ok {
			return fmt.Errorf("--%s %q: want host:port, where the host is 127.0.0.1 for this machine only or 0.0.0.0 for all interfaces", p.name, p.addr)
		}
		if p.secure && !hasCertificate(c.TLS) {
			return fmt.Errorf("--%s needs a certificate: give --tls-cert and --tls-key", p.name)
		}
	}
	for _, origin := range c.WSOrigins {
		if err := weborigin.Check(origin); err != nil {
			return fmt.Errorf("--ws-origins %q: %w", origin, err)
		}
	}
	if c.NodeID != "" {
		if err := member.CheckName(c.NodeID); err != nil {
			return err
		}
	}
	if c.Advertise != "" {
		if err := checkPeerAddr(c.Advertise); err != nil {
			return fmt.Errorf("--advertise %q: %w", c.Advertise, err)
		}
	}
	for _, addr := range c.Join {
		if err := checkPeerAddr(addr); err != nil {
			return fmt.Errorf("--join %q: %w", addr, err)
		}
	}
	return nil
}

func hasCertificate(c *tls.Config) bool {
	return c != nil && (len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetConfigForClient != nil)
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
