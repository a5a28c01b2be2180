package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

const (
	staleUsage   = "answer from what this node has applied, without a quorum"
	clientIDHelp = `
A client id that holds spaces or control characters is printed in quotes, with escapes. In bash, give
it back as $'…'. Put -- before one that starts with a dash.`
)

func sessionCommand() *cobra.Command {
	return parentCommand("session", "List, show or delete the clients' sessions", sessionListCommand(), sessionShowCommand(), sessionDeleteCommand())
}

func sessionListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the cluster's sessions",
		Long:  "List the cluster's sessions, by client id. With --json each is one line.\n" + clientIDHelp,
		Example: `  braidmq session list --prefix truck- --offline
  braidmq session list --json | jq -r 'select(.lost > 0).client'`,
		Args: noArgs,
	}
	prefix := cmd.Flags().String("prefix", "", "only client ids that start with this `text`")
	connected := cmd.Flags().Bool("connected", false, "only sessions that have a connection")
	offline := cmd.Flags().Bool("offline", false, "only sessions that have none")
	stale := cmd.Flags().Bool("stale", false, staleUsage)
	return withAPI(cmd, func(c *apiClient, _ []string) error {
		query := url.Values{"prefix": {*prefix}, "stale": {strconv.FormatBool(*stale)}}
		switch {
		case *connected && *offline:
			return errors.New("--connected cannot go with --offline: give neither to list both")
		case *connected:
			query.Set("state", api.Connected)
		case *offline:
			query.Set("state", api.Offline)
		}
		return listSessions(cmd, c, query)
	})
}

// listSessions prints each page before it asks for the next.
func listSessions(cmd *cobra.Command, c *apiClient, query url.Values) error {
	for listed := 0; ; {
		page, err := call(cmd.Context(), c, http.MethodGet, "/v1/sessions", query, func(p api.Sessions) bool { return p.Sessions != nil })
		if err != nil {
			return c.explain(http.MethodGet, err)
		}
		if err := printSessions(cmd.OutOrStdout(), page.Sessions, wantsJSON(cmd), listed == 0); err != nil {
			return err
		}
		listed += len(page.Sessions)
		if page.Next == "" {
			if listed == 0 && !wantsJSON(cmd) {
				fmt.Fprintln(cmd.ErrOrStderr(), "no sessions")
			}
			return nil
		}
		query.Set("after", page.Next)
		query.Set("stale", "true") // the first page has made the node catch up
	}
}

func sessionShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show CLIENT",
		Short:   "Show where a client is, why it last left, what it is owed and what it has lost",
		Long:    "Show where a client is, why it last left, what it is owed and what it has lost.\n" + clientIDHelp,
		Example: "  braidmq session show truck-7\n  braidmq session show truck-7 --json",
		Args:    oneArg,
	}
	stale := cmd.Flags().Bool("stale", false, staleUsage)
	return withAPI(cmd, func(c *apiClient, args []string) error {
		query := url.Values{"client": args, "stale": {strconv.FormatBool(*stale)}}
		isValid := func(s api.Session) bool { return s.Born != "" }
		return callAndReport(c, http.MethodGet, "/v1/session", query, isValid, printSession)
	})
}

func sessionDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "delete CLIENT",
		SuggestFor: []string{"remove", "rm"},
		Short:      "End a session, and its connection on whichever node",
		Long: `End a session, as its expiry would: its subscriptions and all that it is owed are dropped, its
client id is free for any user, and a will that it still has is published at once. A connection is
closed on whichever node has it (DISCONNECT 0x98). This needs a quorum, and cannot be undone.

The client may connect again, with a new session. To keep it out, take away its credentials first.
` + clientIDHelp,
		Example: `  braidmq session delete truck-7
  braidmq session delete $'odd\tname'
  braidmq session delete truck-7 --born "$(braidmq session show truck-7 --json | jq -r .born)"`,
		Args: oneArg,
	}
	born := cmd.Flags().String("born", "", "only the session that \"session show\" gave this `stamp`, and not a later one")
	return withAPI(cmd, func(c *apiClient, args []string) error {
		query := url.Values{"client": args}
		if cmd.Flags().Changed("born") {
			query.Set("born", *born)
		}
		isValid := func(s api.SessionSummary) bool { return s.Born != "" }
		return callAndReport(c, http.MethodDelete, "/v1/session", query, isValid, printDeleted)
	})
}
