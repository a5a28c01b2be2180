package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

func originCommand() *cobra.Command {
	return parentCommand("origin", "List or seal origins: what each run of each node has written", originListCommand(), originSealCommand())
}

func originListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show what the cluster has applied from each origin",
		Long: `Show what the cluster has applied from each origin, as the node that is asked knows it.

An origin is one run of one node, and is listed once it has written something. It is alive, silent
(its node is not heard from) or sealed (ended). Those with gaps come first, then those that are
silent or have lost entries. Those that were sealed with nothing lost need --all or --json.`,
		Example: "  braidmq origin list\n  braidmq origin list --json --http node2:8080",
		Args:    noArgs,
	}
	all := cmd.Flags().Bool("all", false, "also show the origins that were sealed with nothing lost")
	return withAPI(cmd, func(c *apiClient, _ []string) error {
		isValid := func(a api.Origins) bool { return a.Origins != nil }
		printText := func(w io.Writer, a api.Origins) { printOrigins(w, a.Origins, *all) }
		return callAndReport(c, http.MethodGet, "/v1/origins", nil, isValid, printText)
	})
}

// urgency is lowest for the origins that need an operator soonest.
type urgency int

const (
	blockedOrigin urgency = iota
	silentOrigin
	lossyOrigin
	runningOrigin
	endedOrigin
)

func urgencyOf(o api.Origin) urgency {
	switch {
	case len(o.Gaps) > 0:
		return blockedOrigin
	case !o.Sealed && !o.Alive:
		return silentOrigin
	case len(o.Lost) > 0:
		return lossyOrigin
	case o.Alive:
		return runningOrigin
	}
	return endedOrigin
}

func printOrigins(w io.Writer, origins []api.Origin, all bool) {
	slices.SortStableFunc(origins, func(a, b api.Origin) int { return cmp.Compare(urgencyOf(a), urgencyOf(b)) })
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "ORIGIN\tSTATE\tAPPLIED\tDUPLICATES\tHELD\tGAPS\tLOST")
	for i, o := range origins {
		if urgencyOf(o) == endedOrigin && !all {
			fmt.Fprintf(table, "and %d sealed with nothing lost (--all)\n", len(origins)-i)
			break
		}
		state := "silent"
		if o.Sealed {
			state = "sealed"
		} else if o.Alive {
			state = "alive"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\t%s\n", quoteCell(o.Name()), state, o.Applied, o.Duplicates, o.Held,
			cmp.Or(api.RangesText(o.Gaps), "-"), cmp.Or(api.RangesText(o.Lost), "-"))
	}
}

func originSealCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "seal ORIGIN",
		Short: "End an origin whose node is gone for good, or that is stuck behind a gap",
		Long: `End an origin for good. A node seals its own when it stops or starts, so this is for one whose
node is gone, or that holds entries behind a gap. ORIGIN is NODE/INCARNATION, from "origin list".

The seal ends the origin's connections and publishes their wills. It records the entries in its gaps
as lost, and applies those that were held behind them. It needs a quorum, and cannot be undone.

If the node is alive, the origin has gaps, or the node may have run with --ack local, the command
says what that would cost, and does nothing without --force. A node that comes back with its disk
goes on as a new origin, and ships under that the publishes which it had acknowledged.`,
		Example: "  braidmq origin seal edge-3/9f2c41d07be85a16\n  braidmq origin seal edge-3/9f2c41d07be85a16 --force",
		Args:    oneArg,
	}
	force := cmd.Flags().Bool("force", false, "accept the cost")
	return withAPI(cmd, func(c *apiClient, args []string) error {
		query := url.Values{"origin": args, "force": {strconv.FormatBool(*force)}}
		isValid := func(s api.Seal) bool { return s.Origin.Sealed }
		return callAndReport(c, http.MethodPost, "/v1/origins/seal", query, isValid, printSeal)
	})
}

func printSeal(w io.Writer, seal api.Seal) {
	outcome := "is sealed"
	if seal.Already {
		outcome = "was sealed already,"
	}
	fmt.Fprintf(w, "%s %s at entry %d; recorded as lost: %s\n",
		quoteCell(seal.Origin.Name()), outcome, seal.Origin.Applied, cmp.Or(api.RangesText(seal.Origin.Lost), "none"))
	printCosts(w, "The cost:", seal.Costs)
}
