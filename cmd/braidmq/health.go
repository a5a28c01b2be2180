package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

const (
	// healthTimeout is below that of the image's HEALTHCHECK, so that a failure has a cause.
	healthTimeout       = 2 * time.Second
	healthRetryInterval = 100 * time.Millisecond
)

type healthReport struct {
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
}

func healthCommand() *cobra.Command {
	var wait seconds
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if a node is ready, and with 1 if not",
		Long: `Exit with 0 if a node has caught up and would acknowledge a publish now, and with 1 if not.
It asks /readyz, needs no admin token, and gives the node two seconds to answer.`,
		Example: `  braidmq health
  braidmq health --http 10.0.0.2:8080 --wait 5m    # before you restart the next node`,
		Args: noArgs,
	}
	cmd.Flags().Var(&wait, "wait", "go on asking for this long, such as 90s or 5m (default: ask once)")
	return (&apiClient{timeout: healthTimeout}).attach(cmd, func(c *apiClient, _ []string) error {
		deadline := time.Now().Add(time.Duration(wait))
		err := checkReady(cmd.Context(), c)
		for err != nil && time.Now().Before(deadline) && wake.Sleep(cmd.Context(), healthRetryInterval) {
			err = checkReady(cmd.Context(), c)
		}
		result := healthReport{Ready: err == nil}
		if err != nil {
			result.Problem = err.Error()
		}
		return errors.Join(err, report(cmd, result, printHealth))
	})
}

func checkReady(ctx context.Context, c *apiClient) error {
	_, err := call(ctx, c, http.MethodGet, "/readyz", nil, func(h healthReport) bool { return h.Ready })
	if refusal, ok := errors.AsType[*api.Refusal](err); ok && refusal.Body.Cause != "" {
		return fmt.Errorf("not ready: %s", refusal.Body.Cause)
	} else if err != nil {
		return explainNoAnswer(c.addr, err)
	}
	return nil
}

// printHealth prints nothing for a node that is not ready, since the command's error says why.
func printHealth(w io.Writer, h healthReport) {
	if h.Ready {
		fmt.Fprintln(w, "ready")
	}
}
