package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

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
		Args: cobra.NoArgs,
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
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.String(configFlag, "", "YAML `file` with any of these flags as keys")
	flags.StringVar(&config.NodeID, "node-id", "", "the `name` that operators see (default: the name in --data, or the host name)")
	flags.StringVar(&config.DataDir, "data", config.DataDir, "data `directory`")
	flags.StringVar(&config.MQTT, "mqtt", config.MQTT, "`address` for MQTT clients")
	flags.StringVar(&config.HTTP, "http", config.HTTP, "`address` of the HTTP API")
	flags.StringVar(&config.Cluster, "cluster", config.Cluster, "`address` for Raft, forwarding and gossip")
	flags.StringVar(&config.Advertise, "advertise", "", "`address` at which peers reach --cluster; a DNS name is allowed (default: from --cluster)")
	flags.Var((*addressList)(&config.Join), "join", "peers' cluster `addresses`, comma-separated; may include this node")
	flags.IntVar(&config.Expect, "expect", 0, "with --join: form a new cluster once this `number` of nodes have met")
	flags.StringVar((*string)(&config.Ack), "ack", string(config.Ack), "`mode`: acknowledge after the fsync of a quorum, or only the local one")
	flags.Var((*byteSize)(&config.MaxPacketSize), "max-packet-size", "the largest MQTT packet that is accepted")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	return cmd
}

type addressList []string

func (l *addressList) String() string { return strings.Join(*l, ",") }
func (*addressList) Type() string     { return "addresses" }

func (l *addressList) Set(text string) error {
	*l = append(*l, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
	return nil
}

type byteSize int

func (s *byteSize) String() string {
	return strings.ReplaceAll(humanize.IBytes(uint64(*s)), " ", "")
}

func (*byteSize) Type() string { return "size" }

func (s *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	// The parser drops commas, which would read a decimal "1,5MiB" as 15MiB.
	if err != nil || size == 0 || strings.Contains(text, ",") {
		return errors.New("want a size such as 16MiB or 262144")
	}
	if size > math.MaxInt32 {
		return fmt.Errorf("%s is too large", text)
	}
	*s = byteSize(size)
	return nil
}
