package main

import (
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/cmd/braidmq/internal/demo"
	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/platform/host"
)

func demoCommand() *cobra.Command {
	var config demo.Config
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run three local nodes with sample devices, to kill and cut off from a dashboard",
		Long: `Run three nodes with sample devices on this machine, until Ctrl-C.

From the dashboard you can kill a node, and watch its devices resume their sessions
on the others. Or cut one off, and watch its messages arrive late when it is healed,
while their record keeps the newer value.

The nodes use --ack local, and listen on loopback. Their data is deleted at the end.`,
		Example: `  braidmq demo
  braidmq demo --port 9000`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if last := math.MaxUint16 - demo.Ports + 1; config.Port == 0 || int(config.Port) > last {
				return fmt.Errorf("--port must be from 1 to %d, since the demo takes %d ports in a row", last, demo.Ports)
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			config.NodeCommand = []string{self, "demo", "node"}
			config.Started = func(addresses demo.Addresses) error { return report(cmd, addresses, printDemo) }
			ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGHUP) // Closing the terminal must clean up too.
			defer restore()
			return demo.Run(ctx, config)
		},
	}
	cmd.Flags().Uint16Var(&config.Port, "port", 18830, "the dashboard's `port`; the nodes take the next nine")
	cmd.AddCommand(demoNodeCommand())
	return withJSON(cmd)
}

func printDemo(w io.Writer, a demo.Addresses) {
	fmt.Fprintf(w, "Three nodes are running, with sample devices. Open the dashboard, and kill one or cut it off:\n\n  %s\n\n", a.Dashboard)
	for _, n := range a.Nodes {
		fmt.Fprintf(w, "  %s   MQTT %s   HTTP %s\n", n.Node, n.MQTT, n.HTTP)
	}
	first := a.Nodes[0]
	_, port, _ := net.SplitHostPort(first.MQTT) // The demo built this address, so it is valid.
	fmt.Fprintf(w, `
Any MQTT client can join in:

  mosquitto_sub -p %s -t 'fleet/+/status' -v
  braidmq sub --mqtt %s 'yard/#' --from 1m
  braidmq session show meter-1 --http %s

Ctrl-C ends the demo and deletes %s, which has the nodes' data and logs.
`, port, first.MQTT, first.HTTP, quoteIfUnsafe(a.Data))
}

// demoNodeCommand is serve for the demo and for tests. It reads the network and clock faults to inject from its standard
// input, and exits when that closes, so it cannot outlive its parent.
func demoNodeCommand() *cobra.Command {
	cmd := serveCommand()
	cmd.Use, cmd.Hidden, cmd.GroupID = "node", true, ""
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		injector, first := faults.NewInjector(), make(chan struct{})
		go func() {
			injector.Follow(cmd.InOrStdin(), cmd.OutOrStdout(), first)
			os.Exit(1)
		}()
		<-first
		cmd.SetContext(host.With(cmd.Context(), injector.Host()))
	}
	return cmd
}
