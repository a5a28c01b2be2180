package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/faults"
	"github.com/braidmq/braidmq/internal/host"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "demo", Hidden: true}
	cmd.AddCommand(demoNodeCommand())
	return cmd
}

// demoNodeCommand is serve for a parent, the demo or a test, that orders faults on its
// standard input. It ends with that input, so it cannot outlive the parent.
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
