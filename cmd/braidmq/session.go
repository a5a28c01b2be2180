package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/model/entry"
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
		return listSessions(c, query)
	})
}

// listSessions prints each page of sessions before it requests the next.
func listSessions(c *apiClient, query url.Values) error {
	cmd := c.cmd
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
			printIf(cmd.ErrOrStderr(), listed == 0 && !wantsJSON(cmd), "no sessions\n")
			return nil
		}
		query.Set("after", page.Next)
		query.Set("stale", "true") // The node caught up for the first page, so later pages need no quorum.
	}
}

// printSessions prints one page. The client id is the last column, where its length shifts no other.
func printSessions(w io.Writer, sessions []api.SessionSummary, asJSON, first bool) error {
	buffered := bufio.NewWriterSize(w, outputBufferBytes)
	table := newTable(buffered)
	// The minimum widths keep the columns of one page aligned with those of the next.
	const row = "%-9s\t%-8s\t%s\t%-16s\t%-4v\t%s\n"
	for i, s := range sessions {
		if asJSON {
			if err := printJSON(buffered, s); err != nil {
				return err
			}
			continue
		}
		if first && i == 0 {
			fmt.Fprintf(table, row, "STATE", "NODE", "SINCE", "LAST LEFT", "LOST", "CLIENT")
		}
		fmt.Fprintf(table, row, quoteCell(s.State), quoteCell(s.Node), s.Since.Format(time.RFC3339), quoteCell(cmp.Or(s.LastLeft, "-")), s.Lost, quoteCell(s.Client))
	}
	return cmp.Or(table.Flush(), buffered.Flush())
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

func printSession(w io.Writer, s api.Session) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintf(table, "client\t%s\nstate\t%s\n", quoteCell(s.Client), describeState(s.SessionSummary))
	printIf(table, s.LastLeft != "", "last left\t%s: %s\n", quoteCell(s.LastLeft), disconnectReasons[s.LastLeft])
	printIf(table, s.Owner != "", "owner\t%s\n", quoteCell(s.Owner))
	printIf(table, s.Producer != "", "producer\t%s\n", quoteCell(s.Producer))
	fmt.Fprintf(table, "born\t%s\nexpires\t%s\n", quoteCell(s.Born), describeExpiry(s.SessionSummary))
	printBacklog(table, s)
	if will := s.Will; will != nil {
		when := ""
		if !will.Due.IsZero() {
			when = ", due " + will.Due.Format(time.RFC3339)
		} else if will.DelaySeconds > 0 {
			when = ", after " + formatSeconds(will.DelaySeconds)
		}
		fmt.Fprintf(table, "will\t%s%s\n", quoteCell(will.Topic), when)
	}
	printIf(table, len(s.Subscriptions) > 0, "\nQOS\tSTART\tFILTER\n")
	for _, sub := range s.Subscriptions {
		fmt.Fprintf(table, "%d\t%d\t%s\n", sub.QoS, sub.Start, quoteCell(sub.Filter))
	}
}

func describeState(s api.SessionSummary) string {
	since := s.Since.Format(time.RFC3339)
	switch {
	case s.State == api.Offline:
		return fmt.Sprintf("offline since %s, last on node %s", since, quoteCell(s.Node))
	case s.NodeLost:
		return fmt.Sprintf("connected since %s, on node %s, which has fallen silent", since, quoteCell(s.Node))
	}
	return fmt.Sprintf("connected since %s, on node %s", since, quoteCell(s.Node))
}

var disconnectReasons = map[string]string{
	entry.Disconnected.String():    "it sent DISCONNECT",
	entry.Dropped.String():         "its connection closed without a DISCONNECT",
	entry.TimedOut.String():        "it was silent for longer than its keep-alive allows",
	entry.TakenOver.String():       "another connection came with its client id or its producer",
	entry.NotAllowed.String():      "its credentials or its rights no longer held",
	entry.OverLimit.String():       "it went over a limit, or retention overtook it",
	entry.Rejected.String():        "it broke the protocol or could not be served; that node's log has the cause",
	entry.NodeStopped.String():     "its node was stopped",
	entry.NodeUnavailable.String(): "its node turned it away, for want of a quorum for instance",
	entry.NodeLost.String():        "its node died or fell silent, or that origin was sealed",
}

func describeExpiry(s api.SessionSummary) string {
	switch {
	case s.ExpirySeconds == entry.Never:
		return "never"
	case s.ExpirySeconds == entry.WithConnection:
		return "with its connection"
	case s.State == api.Offline:
		return s.Expires.Format(time.RFC3339)
	}
	return formatSeconds(s.ExpirySeconds) + " after its connection ends"
}

func formatSeconds(e entry.Expiry) string { return (time.Duration(e) * time.Second).String() }

func printBacklog(w io.Writer, s api.Session) {
	if s.Cursor == nil || s.InFlight == nil || s.Owed == nil {
		fmt.Fprintf(w, "owed\tnot recorded, since the session cannot be resumed\n")
	} else {
		bound := map[bool]string{true: "at least "}[s.OwedMore]
		fmt.Fprintf(w, "cursor\t%d\nin flight\t%d\nowed\t%s%d\n", *s.Cursor, *s.InFlight, bound, *s.Owed)
	}
	printIf(w, s.Carried > 0, "carried\t%d beyond the log, %s\n", s.Carried, humanize.IBytes(s.CarriedBytes))
	printIf(w, s.Lost > 0, "lost\t%d to retention, which it has not yet been told\n", s.Lost)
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

func printDeleted(w io.Writer, was api.SessionSummary) {
	fmt.Fprintf(w, "deleted the session of %s, which was %s\n", quoteCell(was.Client), describeState(was))
}
