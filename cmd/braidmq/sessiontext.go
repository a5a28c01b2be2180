package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// printSessions has the client id last, where its length shifts no other column.
func printSessions(w io.Writer, sessions []api.SessionSummary, asJSON, first bool) error {
	table := newTable(w)
	// The widths keep one page in line with the next.
	const row = "%-9s\t%-8s\t%s\t%-16s\t%-4v\t%s\n"
	for i, s := range sessions {
		if asJSON {
			if err := printJSON(w, s); err != nil {
				return err
			}
			continue
		}
		if first && i == 0 {
			fmt.Fprintf(table, row, "STATE", "NODE", "SINCE", "LAST LEFT", "LOST", "CLIENT")
		}
		fmt.Fprintf(table, row, quoteCell(s.State), quoteCell(s.Node), s.Since.Format(time.RFC3339), quoteCell(cmp.Or(s.LastLeft, "-")), s.Lost, quoteCell(s.Client))
	}
	return table.Flush()
}

func printDeleted(w io.Writer, was api.SessionSummary) {
	fmt.Fprintf(w, "deleted the session of %s, which was %s\n", quoteCell(was.Client), describeState(was))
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

// printSession leaves out what the session does not have.
func printSession(w io.Writer, s api.Session) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintf(table, "client\t%s\nstate\t%s\n", quoteCell(s.Client), describeState(s.SessionSummary))
	if s.LastLeft != "" {
		fmt.Fprintf(table, "last left\t%s: %s\n", quoteCell(s.LastLeft), disconnectReasons[s.LastLeft])
	}
	if s.Owner != "" {
		fmt.Fprintf(table, "owner\t%s\n", quoteCell(s.Owner))
	}
	if s.Producer != "" {
		fmt.Fprintf(table, "producer\t%s\n", quoteCell(s.Producer))
	}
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
	if len(s.Subscriptions) > 0 {
		fmt.Fprintf(table, "\nQOS\tSTART\tFILTER\n")
	}
	for _, sub := range s.Subscriptions {
		fmt.Fprintf(table, "%d\t%d\t%s\n", sub.QoS, sub.Start, quoteCell(sub.Filter))
	}
}

func printBacklog(w io.Writer, s api.Session) {
	if s.Cursor == nil || s.InFlight == nil || s.Owed == nil {
		fmt.Fprintf(w, "owed\tnot recorded, since the session cannot be resumed\n")
	} else {
		bound := map[bool]string{true: "at least "}[s.OwedMore]
		fmt.Fprintf(w, "cursor\t%d\nin flight\t%d\nowed\t%s%d\n", *s.Cursor, *s.InFlight, bound, *s.Owed)
	}
	if s.Carried > 0 {
		fmt.Fprintf(w, "carried\t%d beyond the log, %s\n", s.Carried, humanize.IBytes(s.CarriedBytes))
	}
	if s.Lost > 0 {
		fmt.Fprintf(w, "lost\t%d to retention, which it has not yet been told\n", s.Lost)
	}
}
