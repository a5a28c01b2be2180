package httpapi

import (
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// page reads the parameters of a list that goes by name.
func (r *request) page() state.NameQuery {
	return state.NameQuery{Prefix: r.query.Get("prefix"), After: r.query.Get("after"), Limit: r.number("limit", limits.PageMessages)}
}
