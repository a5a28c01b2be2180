package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/node"
)

const statusTimeout = 5 * time.Second

func statusCommand() *cobra.Command {
	return withAPI(&cobra.Command{
		Use:   "status",
		Short: "Show a node and its cluster",
		Long:  "Show a node and its cluster, as that node sees it. The exit status is 1 unless the node is ready.",
		Example: `  braidmq status
  braidmq status --http 10.0.0.2:8080 --admin-token-file admin.token
  braidmq status --json | jq -r .leader`,
		Args: noArgs,
	}, func(c *apiClient, _ []string) error {
		c.timeout = statusTimeout
		status, err := call(c.cmd.Context(), c, http.MethodGet, "/v1/status", nil, func(s api.Status) bool { return s.Incarnation != "" })
		if err != nil {
			return c.explain(http.MethodGet, err)
		}
		if err := report(c.cmd, status, printStatus); err != nil || status.Ready {
			return err
		}
		return fmt.Errorf("not ready: %s", status.Problem)
	})
}

func printStatus(w io.Writer, s api.Status) {
	yes := map[bool]string{true: "yes", false: "no"}
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintf(table, "node\t%s\nready\t%s\nleader\t%s\ncluster\t%s\nack\t%s\nposition\t%d\nconnections\t%d\n",
		s.Node, yes[s.Ready], cmp.Or(s.Leader, "none"), cmp.Or(s.Generation, "none yet"), s.Ack, s.Position, s.Connections)
	fmt.Fprintf(table, "sessions\t%d\n", s.Sessions)
	printRules(table, s.Rules)
	printIf(table, s.ClockOffsetSeconds != 0, "clock\toff by %s, and not used: set it right\n", time.Duration(s.ClockOffsetSeconds)*time.Second)
	printIf(table, s.Damage != "", "damage\t%s\n", quoteIfUnsafe(s.Damage))
	printIf(table, s.ReloadProblem != "", "reload\tfailed: %s\n", quoteIfUnsafe(s.ReloadProblem))
	printIf(table, s.Ack == string(node.AckLocal), "island\t%s\n", yes[s.Island])
	printOriginLog(table, s.OriginLog)
	printRetention(table, s.Retention)
	printIf(table, len(s.Members) > 0, "\nMEMBER\tADDRESS\tVOTER\tALIVE\n")
	for _, m := range s.Members {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", m.Node, m.Address, yes[m.Voter], yes[m.Alive])
	}
}

// printRules prints nothing for a node whose release is too old to report its level.
func printRules(w io.Writer, r api.Rules) {
	switch {
	case len(r.HeldBy) > 0:
		fmt.Fprintf(w, "rules level\t%d; rises to %d once these run a newer release and answer: %s\n", r.Level, r.Supported, strings.Join(r.HeldBy, ", "))
	case r.Level != 0:
		fmt.Fprintf(w, "rules level\t%d\n", r.Level)
	}
}

func printOriginLog(w io.Writer, l api.OriginLog) {
	fmt.Fprintf(w, "unshipped\t%d", l.Unshipped)
	oldest := time.Duration(l.OldestSeconds) * time.Second
	printIf(w, oldest > 0, ", the oldest for %s", oldest)
	fmt.Fprintln(w)
	printIf(w, l.Bytes > 0, "origin log\t%s of %s\n", humanize.IBytes(l.Bytes), humanize.IBytes(l.LimitBytes))
	printIf(w, l.Lost > 0, "gaps\t%d entries; see braidmq origin list\n", l.Lost)
}

func printRetention(w io.Writer, r api.Retention) {
	age := time.Duration(r.AgeSeconds * float64(time.Second))
	fmt.Fprintf(w, "log\t%s, kept up to %s or %s\n", humanize.IBytes(r.LogBytes), humanize.IBytes(r.SizeBytes), age)
	printIf(w, r.FloorPosition != 0, "floor\tposition %d, %s\n", r.FloorPosition, r.FloorTime.Format(time.RFC3339))
	printIf(w, r.CarriedOwedBytes+r.CarriedValueBytes != 0, "carried\t%s owed, %s of retained values\n", humanize.IBytes(r.CarriedOwedBytes), humanize.IBytes(r.CarriedValueBytes))
	printIf(w, r.Lost != 0, "lost\t%d owed to sessions and groups\n", r.Lost)
	printIf(w, len(r.HoldingTombstones) > 0, "tombstones\tkept for %s\n", strings.Join(r.HoldingTombstones, ", "))
}

const (
	// healthTimeout is shorter than the timeout of the image's HEALTHCHECK, so that a failed check can say why.
	healthTimeout       = 2 * time.Second
	healthRetryInterval = 100 * time.Millisecond
)

type healthReport struct {
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
}

func healthCommand() *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if a node is ready, and with 1 if not",
		Long: `Exit with 0 if a node has caught up and would acknowledge a publish now, and with 1 if not.
It asks /readyz, needs no admin token, and gives the node two seconds to answer.`,
		Example: `  braidmq health
  braidmq health --http 10.0.0.2:8080 --wait 5m    # before you restart the next node`,
		Args: noArgs,
	}
	cmd.Flags().Var(seconds(&wait), "wait", "go on asking for this long, such as 90s or 5m (default: ask once)")
	return (&apiClient{timeout: healthTimeout}).attach(cmd, func(c *apiClient, _ []string) error {
		deadline := time.Now().Add(wait)
		err := checkReady(cmd.Context(), c)
		for err != nil && time.Now().Before(deadline) && wake.Sleep(cmd.Context(), healthRetryInterval) {
			err = checkReady(cmd.Context(), c)
		}
		result := healthReport{Ready: err == nil}
		if err != nil {
			result.Problem = err.Error()
		}
		printText := func(w io.Writer, h healthReport) { printIf(w, h.Ready, "ready\n") }
		return errors.Join(err, report(cmd, result, printText))
	})
}

func checkReady(ctx context.Context, c *apiClient) error {
	_, err := call(ctx, c, http.MethodGet, "/readyz", nil, func(h healthReport) bool { return h.Ready })
	if refusal, ok := errors.AsType[*api.StatusError](err); ok && refusal.Body.Cause != "" {
		return fmt.Errorf("not ready: %s", refusal.Body.Cause)
	} else if err != nil {
		return explainNoAnswer(c.addr, err)
	}
	return nil
}
