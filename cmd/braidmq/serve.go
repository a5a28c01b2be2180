package main

import (
	"log/slog"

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
		Use:   "serve",
		Short: "Run a node",
		Long: `Run a node. With no flags it is a durable cluster of one, on loopback.

Every flag is also an environment variable (--node-id is BRAIDMQ_NODE_ID) and a
key in the YAML file given with --config. A flag beats the environment, and the
environment beats the file.`,
		Example: `  braidmq serve
  braidmq serve --node-id a --cluster 10.0.0.1:7883 --expect 3 \
      --join 10.0.0.1:7883,10.0.0.2:7883,10.0.0.3:7883`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := fillFlags(cmd.Flags()); err != nil {
				return err
			}
			if config.TLS, err = loadCertificate(cmd.Flags()); err != nil {
				return err
			}
			config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			n, err := node.Start(cmd.Context(), config)
			if err != nil {
				return err
			}
			return n.Wait()
		},
	}
	defineFlags(cmd.Flags(), &config, &level)
	return cmd
}

func defineFlags(flags *pflag.FlagSet, config *node.Config, level *slog.Level) {
	flags.SortFlags = false
	flags.String(configFlag, "", "YAML `file` with any of these flags as keys")
	flags.StringVar(&config.NodeID, "node-id", "", "the `name` that operators see (default: the name in --data, or the host name)")
	flags.Var((*directory)(&config.DataDir), "data", "where the node keeps its data; created if missing")
	flags.StringVar(&config.MQTT, "mqtt", config.MQTT, "`address` for MQTT clients; 0.0.0.0:1883 opens it to other machines")
	flags.StringVar(&config.MQTTS, "mqtts", "", "`address` for MQTT over TLS, such as 0.0.0.0:8883 (default: off)")
	flags.StringVar(&config.WS, "ws", "", "`address` for MQTT over WebSocket at /mqtt, such as 127.0.0.1:8083 (default: off)")
	flags.StringVar(&config.WSS, "wss", "", "`address` for MQTT over WebSocket with TLS at /mqtt, such as 0.0.0.0:8084 (default: off)")
	flags.String(certFlag, "", "PEM `file` with the certificate for --mqtts and --wss, followed by its chain")
	flags.String(keyFlag, "", "PEM `file` with the certificate's private key")
	flags.Var((*addressList)(&config.WSOrigins), "ws-origins", "other `origins` whose web pages may connect, comma-separated, such as https://app.example.com, or * for all")
	flags.StringVar(&config.HTTP, "http", config.HTTP, "`address` of the HTTP API")
	flags.StringVar(&config.Cluster, "cluster", config.Cluster, "`address` for Raft, forwarding and gossip")
	flags.StringVar(&config.Advertise, "advertise", "", "`address` at which peers reach --cluster; a DNS name is allowed (default: from --cluster)")
	flags.Var((*addressList)(&config.Join), "join", "peers' cluster `addresses`, comma-separated; may include this node")
	flags.Var((*count)(&config.Expect), "expect", "with --join: form a new cluster once this `number` of nodes have met")
	flags.StringVar((*string)(&config.Ack), "ack", string(config.Ack), "acknowledgement `mode`: quorum (on a majority's disks) or local (on this node's disk)")
	flags.Var(byteSize[int64]{&config.OriginLogSize}, "origin-log-size", "with --ack local: how much the node keeps unshipped before it stops acknowledging")
	flags.Var((*age)(&config.RetentionAge), "retention-age", "how long the log keeps a message; give every node the same")
	flags.Var(byteSize[int64]{&config.RetentionSize}, "retention-size", "how much the log keeps; give every node the same")
	flags.Var(byteSize[int]{&config.MaxPacketSize}, "max-packet-size", "the largest MQTT packet that is accepted")
	flags.Var((*seconds)(&config.MaxKeepalive), "max-keepalive", "the longest keepalive, such as 60s or 5m; applies to MQTT 5 clients, since earlier versions cannot be told (default: no limit)")
	flags.Var((*logLevel)(level), "log-level", "debug, info, warn or error")
}
