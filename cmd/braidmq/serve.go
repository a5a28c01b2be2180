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
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := fillFlags(cmd.Flags()); err != nil {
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
	flags.StringVar(&config.HTTP, "http", config.HTTP, "`address` of the HTTP API")
	flags.StringVar(&config.Cluster, "cluster", config.Cluster, "`address` for Raft, forwarding and gossip")
	flags.StringVar(&config.Advertise, "advertise", "", "`address` at which peers reach --cluster; a DNS name is allowed (default: from --cluster)")
	flags.Var((*addressList)(&config.Join), "join", "peers' cluster `addresses`, comma-separated; may include this node")
	flags.Var((*count)(&config.Expect), "expect", "with --join: form a new cluster once this `number` of nodes have met")
	flags.StringVar((*string)(&config.Ack), "ack", string(config.Ack), "acknowledgement `mode`: quorum (on a majority's disks) or local (on this node's disk)")
	flags.Var((*byteSize)(&config.MaxPacketSize), "max-packet-size", "the largest MQTT packet that is accepted")
	flags.Var((*logLevel)(level), "log-level", "debug, info, warn or error")
}
