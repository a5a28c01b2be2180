package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

// defaultAPITimeout is longer than the node's own timeouts, so that the node gets to say what is wrong.
const defaultAPITimeout = 40 * time.Second

// callAndReport sends a request and prints the answer.
func callAndReport[T any](c *apiClient, method, path string, query url.Values, isValid func(T) bool, printText func(io.Writer, T)) error {
	answer, err := call(c.cmd.Context(), c, method, path, query, isValid)
	if err != nil {
		return c.explain(method, err)
	}
	return report(c.cmd, answer, printText)
}

// call sends a request and decodes the answer. isValid tells a node's answer from another program's
// JSON, since many programs use the default HTTP port.
func call[T any](ctx context.Context, c *apiClient, method, path string, query url.Values, isValid func(T) bool) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, defaultAPITimeout))
	defer cancel()
	answer, err := api.Call[T](ctx, c.caller, method, strings.TrimSuffix(c.baseURL+path+"?"+query.Encode(), "?"))
	if err == nil && !isValid(answer) {
		err = errors.New("the answer is not BraidMQ's")
	}
	return answer, err
}

func (c *apiClient) explain(method string, err error) error {
	refusal, refused := errors.AsType[*api.Refusal](err)
	switch {
	case !refused || refusal.Body.Cause == "":
		return explainNoAnswer(c.addr, err)
	case len(refusal.Body.Costs) > 0:
		printCosts(c.cmd.ErrOrStderr(), "This would have a cost:", refusal.Body.Costs)
		return errors.New("nothing was done: give --force to accept that")
	case refusal.Status != http.StatusServiceUnavailable:
		return errors.New(quoteIfUnsafe(refusal.Body.Cause))
	case method == http.MethodGet:
		return fmt.Errorf("%s; --stale gives what this node last knew, without a quorum", quoteIfUnsafe(refusal.Body.Cause))
	}
	return fmt.Errorf("%s; this needs a quorum, and braidmq status shows who is missing", quoteIfUnsafe(refusal.Body.Cause))
}

func printCosts(w io.Writer, heading string, costs []string) {
	if len(costs) > 0 {
		fmt.Fprintln(w, heading)
	}
	for _, cost := range costs {
		fmt.Fprintln(w, "  -", quoteIfUnsafe(cost))
	}
}
