package node

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"math"
	"net/netip"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// AckMode says what a PUBACK waits for.
type AckMode string

const (
	// AckQuorum waits until a majority of the voters has the message on disk.
	AckQuorum AckMode = "quorum"
	// AckLocal waits only for this node's disk, which has the only copy of the message until it
	// is shipped. A node that is cut off from its cluster keeps serving its clients, as an island.
	AckLocal AckMode = "local"
)

// Config sets up a node. A zero field means its default, so the zero Config is a durable cluster of one on
// loopback. An address with port 0 gets a free port.
//
// MQTT, MQTTS, WS, WSS, HTTP, HTTPS and Cluster each take one address, or several with commas between them.
type Config struct {
	// NodeID is the name that operators see. It defaults to the name that DataDir
	// was first used with, and for a new DataDir to the host name.
	NodeID string
	// DataDir defaults to ./braidmq-data. It is locked against a second node.
	DataDir string
	// MQTT is the address for clients. It defaults to 127.0.0.1:1883.
	MQTT string
	// MQTTS, WS and WSS are the addresses for clients over TLS, WebSocket, and
	// WebSocket over TLS. Each is off by default. WebSocket is served at any path.
	MQTTS, WS, WSS string
	// TLSCertFile and TLSKeyFile hold the certificate for MQTTS, WSS and HTTPS, in PEM.
	TLSCertFile, TLSKeyFile string
	// TLS may replace TLSCertFile and TLSKeyFile. Versions before TLS 1.2 are refused whatever its
	// MinVersion, and WSS and HTTPS ignore its NextProtos. Client certificates that it verifies log nobody in.
	TLS *tls.Config
	// TLSLegacyCiphers lets MQTTS and WSS also use the AES suites without forward secrecy, or with
	// CBC and SHA-256, which are all that some small devices have. It needs TLSCertFile.
	TLSLegacyCiphers bool
	// WSOrigins lists the other sites whose pages may connect to WS and WSS, such as
	// "https://app.example.com", "file://" or "null", or "*" for all. Pages from the node's own
	// host may always connect.
	WSOrigins []string
	// HTTP is the address of the API. It defaults to 127.0.0.1:8080.
	HTTP string
	// HTTPS is the address of the API over TLS. It is off by default.
	HTTPS string
	// Cluster is the address for peers. It defaults to 127.0.0.1:7883.
	Cluster string
	// Advertise is how peers reach Cluster, and may be a DNS name. It defaults to the
	// first address of Cluster, with the host name in place of a wildcard address.
	Advertise string
	// Join lists peers' cluster addresses, and may include this node's. Without it
	// a new node is a cluster of one, which others can join.
	Join []string
	// Expect forms a new cluster once this many nodes with the same Expect have met
	// through Join. It is ignored once a cluster exists.
	Expect int
	// Ack defaults to AckQuorum.
	Ack AckMode
	// OriginLogSize, in bytes, bounds the unshipped messages that AckLocal keeps on disk. At
	// that size the node stops acknowledging. It defaults to 4 GiB.
	OriginLogSize int64
	// RetentionAge and RetentionSize, in bytes, bound the history. They default to 72 hours and
	// 10 GiB. Only the size can drop messages that a session or a shared group has yet to receive.
	// The leader's values decide, so give every node the same.
	RetentionAge  time.Duration
	RetentionSize int64
	// MaxPacketSize is the largest MQTT packet or HTTP body accepted, in bytes. It defaults to 16 MiB.
	MaxPacketSize int
	// MaxKeepalive is the longest keepalive that an MQTT 5 client may use, in whole
	// seconds up to 65535. Earlier versions of MQTT cannot tell a client of this limit. It defaults to no limit.
	MaxKeepalive time.Duration

	// PasswordFile and ACLFile are in Mosquitto's formats.
	PasswordFile, ACLFile string
	// AllowAnonymous admits clients without credentials. A node that has no way to check
	// credentials admits everyone, and listens on other addresses than loopback only if this is set.
	AllowAnonymous bool
	// TLSClientCAFile holds the issuers of client certificates, and TLSCRLFile their revocation lists.
	// Both are PEM, and need TLSCertFile. A certificate's common name is the user name only
	// if the client logs in without a password: see CertificateLogin.
	TLSClientCAFile, TLSCRLFile string
	// RequireCertificate refuses a client on MQTTS or WSS that has no certificate, even if it has a password.
	RequireCertificate bool
	// CertificateLogin lets a client certificate log in without a password on a node that also
	// checks passwords. On a node that checks no passwords, a certificate always logs in.
	CertificateLogin bool
	// JWTKeyFile holds public keys, in PEM or as a JWK set, and JWTSecretFile shared secrets. A
	// password may then be a JWT that one of them has signed, whose subject is the user.
	JWTKeyFile, JWTSecretFile string
	// JWTIssuer and JWTAudience, if set, must match a JWT's claims. Without JWTAudience, a JWT that
	// names an audience is refused.
	JWTIssuer, JWTAudience string
	// Hooks are mochi hooks that provide any of OnConnect, OnConnectAuthenticate, OnACLCheck,
	// OnDisconnect, OnStarted and OnStopped, and nothing else. They are called concurrently.
	// A topic must be allowed both by ACLFile, if there is one, and by a hook, if any checks topics.
	Hooks []mqtt.HookLoadConfig
	// HooksCheckReplays says that the hooks' rules were written with replays in mind, and allow reading
	// "$replay/<topic>" only to clients that may have that topic's history. Where hooks check topics,
	// a replay needs either this or a rule in ACLFile.
	HooksCheckReplays bool
	// ClusterKeyFile holds the secret that all nodes share. It is required unless Cluster is on
	// loopback. Without it, a node that authenticates its clients uses braidmq/cluster.key in
	// os.UserConfigDir, and creates that file if it is missing.
	ClusterKeyFile string
	// AdminTokenFile holds the API's bearer token. It is required unless HTTP and HTTPS are on loopback.
	// Without it, a node that authenticates its clients creates a token, which Node.AdminToken returns.
	AdminTokenFile string
	// ProxyProtocol names the listeners whose connections start with a PROXY header, out of
	// "mqtt", "mqtts", "ws", "wss", "http" and "https". They need authentication even on loopback.
	ProxyProtocol []string
	// ProxyFrom lists the networks of the load balancers, and ProxyProtocol requires it. A connection
	// from any other address is treated as a direct client.
	ProxyFrom []netip.Prefix

	// MaxConnections bounds this node's MQTT clients. It defaults to 250,000, and the process's
	// limit on open files may lower it.
	MaxConnections int
	// MaxSessions bounds the cluster's sessions, connected or not. It defaults to 10,000,000.
	MaxSessions int
	// MaxSubscriptions bounds the subscriptions of one session. It defaults to 100,000.
	MaxSubscriptions int
	// MaxReplays bounds this node's MQTT connections with a replay under way. It defaults to 4,096.
	MaxReplays int
	// MaxTopicLength, in bytes, and MaxTopicLevels bound topics and filters. They default to
	// 65,535, which is MQTT's own limit, and to 256.
	MaxTopicLength, MaxTopicLevels int
	// MaxPublishRate is how many publishes a second are read from one connection. It defaults to no limit.
	MaxPublishRate int

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Defaults returns a Config that holds the default values.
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
	c.MaxConnections = cmp.Or(c.MaxConnections, 250_000)
	c.MaxSessions = cmp.Or(c.MaxSessions, 10_000_000)
	c.MaxSubscriptions = cmp.Or(c.MaxSubscriptions, 100_000)
	c.MaxReplays = cmp.Or(c.MaxReplays, 4096)
	c.MaxTopicLength = cmp.Or(c.MaxTopicLength, math.MaxUint16)
	c.MaxTopicLevels = cmp.Or(c.MaxTopicLevels, 256)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) retention() state.Policy {
	return state.Policy{Age: c.RetentionAge, Size: entry.Size(c.RetentionSize)}
}

func (c Config) topicLimit() topic.Limit {
	return topic.Limit{Bytes: c.MaxTopicLength, Levels: c.MaxTopicLevels}
}
