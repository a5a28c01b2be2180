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

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

// askTimeout outlasts the node's own waits, after which it says what is wrong.
const askTimeout = 40 * time.Second

// question is a request whose answer is a T.
type question[T any] struct {
	method, path string
	query        url.Values
	// isOurs tells a node's answer from another program's JSON.
	isOurs func(T) bool
}

// ask words its failure for the command line.
func (q question[T]) ask(cmd *cobra.Command, o *operator) (T, error) {
	answer, err := q.send(cmd.Context(), o)
	return answer, o.explain(cmd, q.method, err)
}

func (q question[T]) send(ctx context.Context, o *operator) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.timeout, askTimeout))
	defer cancel()
	answer, err := api.Call[T](ctx, o.client, q.method, strings.TrimSuffix(o.base+q.path+"?"+q.query.Encode(), "?"))
	if err == nil && !q.isOurs(answer) {
		err = errNotOurs
	}
	return answer, err
}

// report asks, and prints the answer.
func (q question[T]) report(cmd *cobra.Command, o *operator, printText func(io.Writer, T) error) error {
	answer, err := q.ask(cmd, o)
	if err != nil {
		return err
	}
	return report(cmd, answer, printText)
}

func (o *operator) explain(cmd *cobra.Command, method string, err error) error {
	refusal, refused := errors.AsType[*api.Refusal](err)
	switch {
	case err == nil:
		return nil
	case !refused || refusal.Body.Cause == "":
		return unanswered(o.addr, err)
	case len(refusal.Body.Costs) > 0:
		printCosts(cmd.ErrOrStderr(), "This would have a cost:", refusal.Body.Costs)
		return errors.New("nothing was done: give --force to accept that")
	case refusal.Status != http.StatusServiceUnavailable:
		return errors.New(inert(refusal.Body.Cause))
	case method == http.MethodGet:
		return fmt.Errorf("%s; --stale gives what this node last knew, without a quorum", inert(refusal.Body.Cause))
	}
	return fmt.Errorf("%s; this needs a quorum, and braidmq status shows who is missing", inert(refusal.Body.Cause))
}

func printCosts(w io.Writer, heading string, costs []string) {
	if len(costs) > 0 {
		fmt.Fprintln(w, heading)
	}
	for _, cost := range costs {
		fmt.Fprintln(w, "  -", inert(cost))
	}
}
