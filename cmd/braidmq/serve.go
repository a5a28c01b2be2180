package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/braidmq/braidmq/node"
)

func serveCommand() *cobra.Command {
	var (
		config = node.Defaults()
		level  slog.Level
	)
	cmd := &cobra.Command{
		Use:        "serve",
		SuggestFor: []string{"run", "start"},
		Short:      "Run a node",
		Long: `Run a node. With no flags it is a durable cluster of one, on loopback.

Every flag is also an environment variable (--node-id is BRAIDMQ_NODE_ID) and a
key in the YAML file given with --config. A flag beats the environment, and the
environment beats the file. A flag for addresses takes several: repeat it, or put
commas between them.

A listener that other machines can reach needs authentication. "braidmq reload" or
SIGHUP reads passwords, ACLs, certificates, JWT keys and the admin token again.`,
		Example: `  braidmq serve
  braidmq serve --mqtt 0.0.0.0:1883 --password-file passwords.txt --acl-file acl.txt
  braidmq serve --node-id a --cluster 10.0.0.1:7883 --expect 3 --cluster-key-file cluster.key \
      --join 10.0.0.1:7883,10.0.0.2:7883,10.0.0.3:7883`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			if err := fillFlags(cmd.Flags()); err != nil {
				return err
			}
			config.Logger = newLogger(cmd, level)
			n, err := node.Start(cmd.Context(), config)
			if err != nil {
				return err
			}
			tuning, stopTuning := context.WithCancel(cmd.Context())
			var tuner sync.WaitGroup
			tuner.Go(func() { tuneGC(tuning) })
			defer tuner.Wait()
			defer stopTuning()
			return reloadUntilStopped(n, hangups)
		},
	}
	defineFlags(cmd.Flags(), &config, &level)
	return cmd
}

func reloadUntilStopped(n *node.Node, hangups <-chan os.Signal) error {
	stopped := make(chan error, 1)
	go func() { stopped <- n.Wait() }()
	for {
		select {
		case <-hangups:
			_ = n.Reload() // The node logs the outcome.
		case err := <-stopped:
			return err
		}
	}
}

func defineFlags(flags *pflag.FlagSet, config *node.Config, level *slog.Level) {
	flags.SortFlags = false
	flags.String(configFlag, "", "YAML `file` with any of these flags as keys")
	flags.StringVar(&config.NodeID, "node-id", "", "the `name` that operators see (default: the name in --data, or the host name)")
	flags.Var(directory(&config.DataDir), "data", "where the node keeps its data; created if missing")
	flags.Var(listenOn(&config.MQTT), "mqtt", "`addresses` for MQTT clients; 0.0.0.0:1883 opens it to other machines")
	flags.Var(listenOn(&config.MQTTS), "mqtts", "`addresses` for MQTT over TLS, such as 0.0.0.0:8883 (default: off)")
	flags.Var(listenOn(&config.WS), "ws", "`addresses` for MQTT over WebSocket, such as 127.0.0.1:8083 (default: off)")
	flags.Var(listenOn(&config.WSS), "wss", "`addresses` for MQTT over WebSocket with TLS, such as 0.0.0.0:8084 (default: off)")
	flags.Var(fileName(&config.TLSCertFile), "tls-cert", "PEM `file` with the certificate for --mqtts, --wss and --https, followed by its chain")
	flags.Var(fileName(&config.TLSKeyFile), "tls-key", "PEM `file` with the certificate's private key")
	defineYesNo(flags, &config.TLSLegacyCiphers, "tls-legacy-ciphers", "on --mqtts and --wss, also admit the older AES suites of devices such as the ESP8266")
	flags.Var(addressList(&config.WSOrigins), "ws-origins", "other `origins` whose web pages may connect, comma-separated, such as https://app.example.com, file:// or null, or * for all")
	flags.Var(listenOn(&config.HTTP), "http", "`addresses` of the HTTP API")
	flags.Var(listenOn(&config.HTTPS), "https", "`addresses` of the HTTP API over TLS, such as 0.0.0.0:8443 (default: off)")
	flags.Var(listenOn(&config.Cluster), "cluster", "`addresses` for Raft, forwarding and gossip")
	flags.StringVar(&config.Advertise, "advertise", "", "`address` at which peers reach --cluster; a DNS name is allowed (default: from the first of --cluster)")
	flags.Var(addressList(&config.Join), "join", "peers' cluster `addresses`, comma-separated; may include this node")
	flags.Var(count(&config.Expect), "expect", "with --join: form a new cluster once this `number` of nodes have met")
	flags.StringVar((*string)(&config.Ack), "ack", string(config.Ack), "acknowledgement `mode`: quorum (on a majority's disks) or local (on this node's disk)")
	flags.Var(byteSize(&config.OriginLogSize), "origin-log-size", "with --ack local: how much the node keeps unshipped before it stops acknowledging")
	flags.Var(durationWithUnit(&config.RetentionAge), "retention-age", "how far back history goes; what a subscriber is owed is kept longer; give every node the same")
	flags.Var(byteSize(&config.RetentionSize), "retention-size", "how much the log keeps; give every node the same")
	defineSecurityFlags(flags, config)
	defineLimitFlags(flags, config)
	flags.Var(logLevel(level), "log-level", "debug, info, warn or error")
}

func defineSecurityFlags(flags *pflag.FlagSet, config *node.Config) {
	flags.Var(fileName(&config.PasswordFile), "password-file", "users and their hashed passwords, from braidmq passwd or mosquitto_passwd")
	flags.Var(fileName(&config.ACLFile), "acl-file", "who may read and write which topics, in Mosquitto's format (default: everyone, all)")
	defineYesNo(flags, &config.AllowAnonymous, "allow-anonymous", "admit MQTT clients that have no credentials")
	flags.Var(fileName(&config.TLSClientCAFile), "tls-client-ca-file", "PEM `file` with the issuers of client certificates; one that logs in alone names the user")
	flags.Var(fileName(&config.TLSCRLFile), "tls-crl-file", "PEM `file` with their revocation lists")
	defineYesNo(flags, &config.RequireCertificate, "require-certificate", "on --mqtts and --wss, take nothing in place of a client certificate")
	defineYesNo(flags, &config.CertificateLogin, "certificate-login", "where passwords are checked too, let a client certificate log in without one")
	flags.Var(fileName(&config.JWTKeyFile), "jwt-key-file", "public keys, in PEM or as a JWK set; a password may then be a JWT, whose subject is the user")
	flags.Var(fileName(&config.JWTSecretFile), "jwt-secret-file", "the same for a shared secret (HS256)")
	flags.Var(jwtClaim(&config.JWTIssuer), "jwt-issuer", "the `issuer` that a JWT must name (default: any)")
	flags.Var(jwtClaim(&config.JWTAudience), "jwt-audience", "the `audience` that a JWT must name (default: it must name none)")
	flags.Var(fileName(&config.ClusterKeyFile), "cluster-key-file", "the secret that all nodes share, from braidmq keygen; encrypts --cluster (default: if clients are checked, one that this user's nodes share)")
	flags.Var(fileName(&config.AdminTokenFile), "admin-token-file", "the HTTP API's bearer token, from braidmq keygen (default: if clients are checked, a new one in --data at each start)")
	flags.Var(addressList(&config.ProxyProtocol), "proxy-protocol", "`listeners` behind a load balancer that sends a PROXY header, such as mqtt,mqtts")
	flags.Var(networkList(&config.ProxyFrom), "proxy-from", "with --proxy-protocol: the balancers' addresses or `networks`, such as 10.0.0.0/24; others are direct clients")
}

func defineLimitFlags(flags *pflag.FlagSet, config *node.Config) {
	flags.Var(byteSize(&config.MaxPacketSize), "max-packet-size", "the largest MQTT packet that is accepted")
	flags.Var(seconds(&config.MaxKeepalive), "max-keepalive", "the longest keepalive, such as 60s or 5m; applies to MQTT 5 clients, since earlier versions cannot be told (default: no limit)")
	flags.Var(positive(&config.MaxConnections), "max-connections", "the most MQTT clients on this node; the limit on open files may lower it")
	flags.Var(positive(&config.MaxSessions), "max-sessions", "the most sessions in the cluster, connected or not; give every node the same")
	flags.Var(positive(&config.MaxSubscriptions), "max-subscriptions", "the most subscriptions of one session")
	flags.Var(positive(&config.MaxReplays), "max-replays", "the most MQTT clients of this node that are in a replay at once")
	flags.Var(positive(&config.MaxTopicLength), "max-topic-length", "the most bytes in a topic or a filter")
	flags.Var(positive(&config.MaxTopicLevels), "max-topic-levels", "the most levels in a topic or a filter")
	flags.Var(count(&config.MaxPublishRate), "max-publish-rate", "how many publishes a second are read from one client; a faster one is slowed down (default: no limit)")
}
