package httpapi

import (
	"net/http"
	"strconv"

	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
)

// rowBytes is about what one item of a list takes in an answer, beside its users' text.
const rowBytes = 256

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

// serveRead catches up, and answers with what read returns, which also says how much memory that takes.
func serveRead[T any](a *API, w http.ResponseWriter, r *request, read func() (_ T, size int, _ error)) error {
	if err := a.catchUp(r); err != nil {
		return err
	}
	answer, release, err := within(r.Context(), a, read)
	if err == nil {
		defer release()
		reply(w, http.StatusOK, answer)
	}
	return err
}
