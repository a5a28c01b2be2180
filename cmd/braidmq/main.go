// Command braidmq is an MQTT broker that runs as one node or as a cluster.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/release"
)

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand(stdout)
	root.SetArgs(args)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return refuseRepeats(cmd, args) }
	root.SetIn(stdin)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "braidmq:", errorLine(err))
		return 1
	}
	return 0
}

func rootCommand(stdout io.Writer) *cobra.Command {
	root := parentCommand("braidmq", "An MQTT broker that runs as one node or as a cluster, and keeps what it acknowledges")
	root.Example = `  braidmq demo                               # three nodes with sample devices, and a dashboard
  braidmq serve                              # a durable cluster of one, on loopback
  braidmq pub fleet/truck7 'on the road'
  braidmq sub 'fleet/#' --from 10m
  braidmq status`
	root.Version, root.SilenceErrors, root.SilenceUsage = release.Version(), true, true
	root.SetVersionTemplate(thisBuild().String() + "\n")
	root.SetFlagErrorFunc(explainFlagError)
	root.SetOut(stdout) // cobra's completion commands keep the writer that they are made with

	addGroup(root, "Run a broker:", serveCommand(), demoCommand(), passwdCommand(), keygenCommand())
	addGroup(root, "Send and receive messages:", pubCommand(), subCommand(), benchCommand())
	addGroup(root, "Operate a cluster:", statusCommand(), healthCommand(), reloadCommand(), nodeCommand(), sessionCommand(), originCommand())
	addGroup(root, "Back up and recover:", backupCommand(), restoreCommand(), recoverCommand())
	root.AddCommand(versionCommand())
	addCompletion(root)
	addHelp(root)
	return root
}
