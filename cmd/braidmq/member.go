package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/api"
)

func nodeCommand() *cobra.Command {
	return family("node", "Change the cluster's members", nodeRemoveCommand())
}

func nodeRemoveCommand() *cobra.Command {
	var o operator
	return o.attach(&cobra.Command{
		Use:   "remove NODE",
		Short: "Take a node out of the cluster",
		Long: `Take a node out of the cluster, unless the others would have no quorum without it.

A node that is running disconnects its clients, ships its log and exits. A node that is down loses
its seat once it is known to be dead. If it ran with --ack local, keep its disk: it may have messages that it
acknowledged and never shipped. Started with those, it is taken back.

To replace a node, do not remove it: start an empty one with its name.`,
		Example: "  braidmq node remove edge-3\n  braidmq node remove edge-3 --http 10.0.0.1:8080 --admin-token-file admin.token",
		Args:    oneArg,
		RunE: func(cmd *cobra.Command, args []string) error {
			removal, err := ask[api.Removal](cmd, &o, http.MethodDelete, "/v1/member", url.Values{"node": args})
			switch {
			case err != nil:
				return err
			case removal.Node != args[0]:
				return errNotOurs
			case o.json:
				return printJSON(cmd.OutOrStdout(), removal)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "removed %s; the members are %s\n", removal.Node, inert(strings.Join(removal.Members, ", ")))
			if len(removal.Members) < 3 {
				fmt.Fprintln(cmd.OutOrStdout(), "With fewer than three, the loss of a voter stops the cluster.")
			}
			return nil
		},
	})
}
