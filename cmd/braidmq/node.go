package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

func nodeCommand() *cobra.Command {
	return parentCommand("node", "Remove a member; status lists them, and serve --join adds one", nodeRemoveCommand())
}

func nodeRemoveCommand() *cobra.Command {
	return withAPI(&cobra.Command{
		Use:        "remove NODE",
		SuggestFor: []string{"delete", "rm"},
		Short:      "Take a node out of the cluster",
		Long: `Take a node out of the cluster, unless the others would have no quorum without it.

A node that is running disconnects its clients, ships its log and exits. A node that is down loses
its seat once it is known to be dead. If it ran with --ack local, keep its disk: it may have messages that it
acknowledged and never shipped. Started with those, it is taken back.

To replace a node, do not remove it: start an empty one with its name.`,
		Example: "  braidmq node remove edge-3\n  braidmq node remove edge-3 --http 10.0.0.1:8080 --admin-token-file admin.token",
		Args:    oneArg,
	}, func(c *apiClient, args []string) error {
		isValid := func(r api.Removal) bool { return r.Node == args[0] }
		return callAndReport(c, http.MethodDelete, "/v1/member", url.Values{"node": args}, isValid, printRemoval)
	})
}

func printRemoval(w io.Writer, r api.Removal) {
	fmt.Fprintf(w, "removed %s; the members are %s\n", r.Node, quoteIfUnsafe(strings.Join(r.Members, ", ")))
	printIf(w, len(r.Members) < 3, "With fewer than three, the loss of a voter stops the cluster.\n")
}

func reloadCommand() *cobra.Command {
	return withAPI(&cobra.Command{
		Use:   "reload",
		Short: "Have a node read its passwords, ACLs, certificates and tokens again",
		Long: `Have one node read its passwords, ACLs, certificates, JWT keys and admin tokens again, as SIGHUP does,
and wait for the outcome. If a file is bad, the old rules stay in force, and this exits with 1 and the cause.

The node also takes an admin token that has just been put in its file.`,
		Example: "  braidmq reload\n  braidmq reload --config /etc/braidmq/braidmq.yaml",
		Args:    noArgs,
	}, func(c *apiClient, _ []string) error {
		isValid := func(r api.Reload) bool { return r.Node != "" }
		return callAndReport(c, http.MethodPost, "/v1/reload", nil, isValid, printReload)
	})
}

func printReload(w io.Writer, r api.Reload) { fmt.Fprintln(w, "reloaded", quoteIfUnsafe(r.Node)) }
