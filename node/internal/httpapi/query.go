package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// request has a context that also ends when the node is interrupted.
type request struct {
	*http.Request
	// caller ends with the connection, where Context also ends when the node is interrupted.
	caller context.Context
	query  url.Values
	topics topic.Limit
	reader reader
}

// choices are the values of the parameters that have few.
var choices = map[string][]string{
	"stale":  {"true", "false"},
	"retain": {"true", "false"},
	"qos":    {"0", "1"},
	"force":  {"true", "false"},
	"state":  {api.Connected, api.Offline},
	"late":   {"skip"},
	"debug":  {"0", "1", "2"},
}

// parseQuery refuses what it does not know, since ignoring it would answer a different question.
func parseQuery(raw string, allowed []string) (url.Values, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, failf(http.StatusBadRequest, "%w: in a query, write %% as %%25 and ; as %%3B", err)
	}
	for name, values := range query {
		switch {
		case !slices.Contains(allowed, name):
			return nil, failf(http.StatusBadRequest, "unknown parameter %.40q: this route takes %s", name, strings.Join(allowed, ", "))
		case len(values) > 1 && name != "filter":
			return nil, failf(http.StatusBadRequest, "parameter %q is given twice", name)
		case choices[name] != nil && !slices.Contains(choices[name], values[0]):
			return nil, failf(http.StatusBadRequest, "parameter %s must be %s, not %.40q", name, strings.Join(choices[name], " or "), values[0])
		}
	}
	return query, nil
}

func (r *request) is(name string) bool { return r.query.Get(name) == "true" }

func (r *request) topic() (string, error) {
	name := r.query.Get("topic")
	if name != "" && checkEscapes(r.URL.RawQuery, "topic") != nil {
		return "", failf(http.StatusBadRequest, "parameter topic: a topic name cannot hold + or #; write a space as %%20, and a last / as %%2F")
	}
	if err := cmp.Or(topic.CheckName(name), r.topics.Check(name)); err != nil {
		return "", failf(http.StatusBadRequest, "parameter topic: %w", err)
	}
	if topic.IsReserved(name) && r.Method != http.MethodGet && r.Method != http.MethodHead {
		return "", failf(http.StatusBadRequest, "parameter topic: $SYS is the node's own, and cannot be written to")
	}
	return name, nil
}

// filters are sorted, and have no repeats.
func (r *request) filters() ([]string, error) {
	if err := checkEscapes(r.URL.RawQuery, "filter"); err != nil {
		return nil, err
	}
	filters := slices.Compact(slices.Sorted(slices.Values(r.query["filter"])))
	if len(filters) == 0 || len(filters) > limits.StreamFilters {
		return nil, failf(http.StatusBadRequest, "give 1 to %d filters, such as filter=sensors/%%23 for sensors/#", limits.StreamFilters)
	}
	for _, filter := range filters {
		if _, shared := topic.Shared(filter); shared {
			return nil, failf(http.StatusBadRequest, "parameter filter: a stream cannot join a shared subscription, since it acknowledges nothing")
		}
		if strings.HasPrefix(filter, "$replay/") {
			return nil, failf(http.StatusBadRequest, "parameter filter: $replay/ is for MQTT; give the parameters from and last")
		}
		if topic.IsReserved(filter) {
			return nil, failf(http.StatusBadRequest, "parameter filter: $SYS is for MQTT; /metrics has its figures")
		}
		if err := cmp.Or(topic.CheckFilter(filter), r.topics.Check(filter)); err != nil {
			return nil, failf(http.StatusBadRequest, "parameter filter: %w", err)
		}
	}
	return filters, nil
}

// checkEscapes catches wildcards that were typed into a URL as they are. What is left
// of them is valid, and is not what was meant.
func checkEscapes(rawQuery, parameter string) error {
	pairs := strings.Split(rawQuery, "&")
	for i, pair := range pairs {
		switch raw, ok := strings.CutPrefix(pair, parameter+"="); {
		case !ok:
		case slices.Contains(strings.Split(raw, "/"), "+"):
			return failf(http.StatusBadRequest, "parameter filter: in a query + means a space: write the wildcard + as %%2B, or a space as %%20")
		case i == len(pairs)-1 && (raw == "" || strings.HasSuffix(raw, "/")):
			return failf(http.StatusBadRequest, "parameter filter: a URL ends at #: write the wildcard # as %%23, or a last / as %%2F")
		}
	}
	return nil
}
