package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// request is an HTTP request with its parsed query. Except on monitor and probe routes, its Context also ends
// when the API is interrupted or the request's token is revoked.
type request struct {
	*http.Request
	// connCtx ends only when the client closes the connection.
	connCtx context.Context
	query   url.Values
	reads   readAccount
}

// choices lists the allowed values of some parameters.
var choices = map[string][]string{
	"stale":  {"true", "false"},
	"retain": {"true", "false"},
	"qos":    {"0", "1"},
	"force":  {"true", "false"},
	"state":  {api.Connected, api.Offline},
	"late":   {"skip"},
	"debug":  {"0", "1", "2"},
}

// parseQuery refuses unknown parameters and values, because ignoring them would answer a different question.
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

// required describes the parameters that must not be empty, for the error that asks for them.
var required = map[string]string{
	"client": "a client id from /v1/sessions",
	"group":  "as $share/name/filter from /v1/groups",
	"origin": "as NODE/INCARNATION from /v1/origins",
}

// maxima are the highest values of the parameters that are numbers. The lowest is 1.
var maxima = map[string]int{"limit": limits.PageMessages, "seconds": 300}

// check checks the content type of a patch, and then the parameters that the route takes, given or not.
func (r *request) check(params []string, limit topic.Limit) (err error) {
	if r.Method == http.MethodPatch && strings.HasPrefix(r.Header.Get("Content-Type"), "application/json-patch+json") {
		return failf(http.StatusUnsupportedMediaType, "send a merge patch (RFC 7386): taken for one, a JSON Patch would replace the value")
	}
	for _, name := range params {
		switch text := r.query.Get(name); {
		case err != nil:
		case name == "topic":
			err = r.checkTopic(limit)
		case name == "filter":
			err = r.checkFilters(limit)
		case required[name] != "" && text == "":
			err = failf(http.StatusBadRequest, "give the parameter %s, %s", name, required[name])
		case maxima[name] != 0 && (r.number(name, 1) < 1 || r.number(name, 1) > maxima[name]):
			err = failf(http.StatusBadRequest, "parameter %s must be a number from 1 to %d, not %.40q", name, maxima[name], text)
		}
	}
	return err
}

func (r *request) checkTopic(limit topic.Limit) error {
	name := r.topic()
	if name != "" && checkEscapes(r.URL.RawQuery, "topic") != nil {
		return failf(http.StatusBadRequest, "parameter topic: a topic name cannot hold + or #; write a space as %%20, and a last / as %%2F")
	}
	if err := cmp.Or(topic.CheckName(name), limit.Check(name)); err != nil {
		return failf(http.StatusBadRequest, "parameter topic: %w", err)
	}
	if topic.IsReserved(name) && r.Method != http.MethodGet && r.Method != http.MethodHead {
		return failf(http.StatusBadRequest, "parameter topic: $SYS is the node's own, and cannot be written to")
	}
	return nil
}

func (r *request) checkFilters(limit topic.Limit) error {
	if err := checkEscapes(r.URL.RawQuery, "filter"); err != nil {
		return err
	}
	filters := r.filters()
	if len(filters) == 0 || len(filters) > limits.StreamFilters {
		return failf(http.StatusBadRequest, "give 1 to %d filters, such as filter=sensors/%%23 for sensors/#", limits.StreamFilters)
	}
	for _, filter := range filters {
		if _, shared := topic.Shared(filter); shared {
			return failf(http.StatusBadRequest, "parameter filter: a stream cannot join a shared subscription, since it acknowledges nothing")
		}
		if strings.HasPrefix(filter, "$replay/") {
			return failf(http.StatusBadRequest, "parameter filter: $replay/ is for MQTT; give the parameters from and last")
		}
		if topic.IsReserved(filter) {
			return failf(http.StatusBadRequest, "parameter filter: $SYS is for MQTT; /metrics has its figures")
		}
		if err := cmp.Or(topic.CheckFilter(filter), limit.Check(filter)); err != nil {
			return failf(http.StatusBadRequest, "parameter filter: %w", err)
		}
	}
	return nil
}

// checkEscapes detects wildcards that were typed into a URL unescaped. A + arrives as a space and a # cuts the URL short,
// which leaves a valid filter that the user did not mean.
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

func (r *request) isTrue(name string) bool { return r.query.Get(name) == "true" }
func (r *request) topic() string           { return r.query.Get("topic") }

func (r *request) filters() []string {
	return slices.Compact(slices.Sorted(slices.Values(r.query["filter"])))
}

// number returns 0 for a parameter that is no number.
func (r *request) number(name string, ifAbsent int) int {
	if !r.query.Has(name) {
		return ifAbsent
	}
	n, _ := strconv.Atoi(r.query.Get(name))
	return n
}

func (r *request) page() state.NameQuery {
	return state.NameQuery{Prefix: r.query.Get("prefix"), After: r.query.Get("after"), Limit: r.number("limit", limits.PageMessages)}
}
