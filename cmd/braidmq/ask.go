package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/api"
)

// askTimeout outlasts the node's own waits, after which it says what is wrong.
const askTimeout = 40 * time.Second

// operator is what the commands that use the HTTP API have in common.
type operator struct {
	adminFlags
	json bool

	base   string
	client api.Caller
}

// attach is reach for a command that has --json.
func (o *operator) attach(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&o.json, "json", false, "print JSON")
	return o.reach(cmd)
}

// reach gives cmd the flags, and reads the files that they name before it runs.
func (o *operator) reach(cmd *cobra.Command) *cobra.Command {
	o.define(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		o.base, o.client, err = o.caller()
		return err
	}
	return cmd
}

// ask sends one request, and words its failure for the command line.
func ask[T any](cmd *cobra.Command, o *operator, method, path string, query url.Values) (T, error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), askTimeout)
	defer cancel()
	answer, err := api.Call[T](ctx, o.client, method, strings.TrimSuffix(o.base+path+"?"+query.Encode(), "?"))
	return answer, o.explain(cmd, method, err)
}

func (o *operator) explain(cmd *cobra.Command, method string, err error) error {
	refusal, refused := errors.AsType[*api.Refusal](err)
	switch {
	case err == nil:
		return nil
	case !refused || refusal.Body.Cause == "":
		return fmt.Errorf("cannot ask %s (%s): %w", o.addr, hint(err), err)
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

// printJSON writes one line. It also escapes what JSON need not and a terminal would obey, such as U+009B.
func printJSON[T any](w io.Writer, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var line strings.Builder
	for _, r := range string(encoded) {
		if strconv.IsGraphic(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, line.String())
	return err
}

// cell is inert for a table, where text is also quoted if it would not read as one word.
func cell(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || len(quoted) > len(text)+len(`""`) {
		return quoted
	}
	return text
}
