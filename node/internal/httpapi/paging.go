package httpapi

import (
	"net/http"
	"strconv"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// page reads the parameters of a list that goes by name.
func (r *request) page() (state.NameQuery, error) {
	q := state.NameQuery{Prefix: r.query.Get("prefix"), After: r.query.Get("after"), Limit: limits.PageMessages}
	if text := r.query.Get("limit"); r.query.Has("limit") {
		if q.Limit, _ = strconv.Atoi(text); q.Limit < 1 || q.Limit > limits.PageMessages {
			return q, failf(http.StatusBadRequest, "parameter limit must be a number from 1 to %d, not %.40q", limits.PageMessages, text)
		}
	}
	return q, nil
}
