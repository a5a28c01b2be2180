package main

import (
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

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
