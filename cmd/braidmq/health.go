package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

const (
	// healthTimeout is below that of the image's HEALTHCHECK, so that a failure has a cause.
	healthTimeout = 2 * time.Second
	healthPause   = 100 * time.Millisecond
)

type health struct {
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
}

func healthCommand() *cobra.Command {
	var (
		o    = operator{timeout: healthTimeout}
		wait seconds
	)
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if a node is ready, and with 1 if not",
		Long: `Exit with 0 if a node has caught up and would acknowledge a publish now, and with 1 if not.
It asks /readyz, needs no admin token, and gives the node two seconds to answer.`,
		Example: `  braidmq health
  braidmq health --http 10.0.0.2:8080 --wait 5m    # before you restart the next node`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := awaitReady(cmd.Context(), &o, time.Now().Add(time.Duration(wait)))
			result := health{Ready: err == nil}
			if err != nil {
				result.Problem = err.Error()
			}
			return errors.Join(err, report(cmd, result, printHealth))
		},
	}
	cmd.Flags().Var(&wait, "wait", "go on asking for this long, such as 90s or 5m (default: ask once)")
	return o.attachWithoutToken(cmd)
}

// awaitReady asks at least once, and returns the last problem.
func awaitReady(ctx context.Context, o *operator, deadline time.Time) error {
	for {
		err := checkReady(ctx, o)
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(healthPause):
		}
	}
}

func checkReady(ctx context.Context, o *operator) error {
	_, err := question[health]{http.MethodGet, "/readyz", nil, func(h health) bool { return h.Ready }}.send(ctx, o)
	if refusal, ok := errors.AsType[*api.Refusal](err); ok && refusal.Body.Cause != "" {
		return fmt.Errorf("not ready: %s", refusal.Body.Cause)
	} else if err != nil {
		return unanswered(o.addr, err)
	}
	return nil
}

// printHealth leaves a problem to the command's error.
func printHealth(w io.Writer, h health) (err error) {
	if h.Ready {
		_, err = fmt.Fprintln(w, "ready")
	}
	return err
}
