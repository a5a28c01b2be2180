package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/store"
)

// errClientGone ends a request whose client cannot be sent anything more, not even an error.
var errClientGone = errors.New("the reader has gone")

func reply[T any](w http.ResponseWriter, body T) error { return replyJSON(w, http.StatusOK, body) }

func replyJSON[T any](w http.ResponseWriter, status int, body T) error {
	var b bytes.Buffer
	encode(&b, body)
	return replyBytes(w, status, "application/json", b.Bytes())
}

// encode appends v as one line of JSON.
func encode[T any](b *bytes.Buffer, v T) {
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // The API's types always encode.
}

func replyBytes(w http.ResponseWriter, status int, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	if write(w, body) != nil {
		return errClientGone
	}
	return nil
}

func write(w http.ResponseWriter, b []byte) error {
	if err := http.NewResponseController(w).SetWriteDeadline(deadlineFor(len(b))); err != nil {
		return err
	}
	_, err := w.Write(b)
	return err
}

// A client has clientTimeout to send or receive some bytes, plus one second for each slowestRate bytes.
const (
	clientTimeout = 10 * time.Second
	slowestRate   = 128 * limits.KiB
)

func deadlineFor(size int) time.Time {
	return time.Now().Add(clientTimeout + time.Duration(size/slowestRate)*time.Second)
}

// statusError is an error whose text the client may see, with its HTTP status.
type statusError struct {
	error
	status int
	// costs lists what a refused request would give up if it had force=true.
	costs []string
}

func (e statusError) Unwrap() error { return e.error }

func failf(status int, format string, args ...any) error {
	return statusError{error: fmt.Errorf(format, args...), status: status}
}

// errorResponse logs an internal error and hides its text from the client, because that may name the node's files.
func (a *API) errorResponse(r *http.Request, err error) (status int, _ api.Error) {
	if known, ok := errors.AsType[statusError](err); ok {
		return known.status, api.Error{Cause: err.Error(), Costs: known.costs}
	}
	if errors.Is(err, context.Canceled) {
		return http.StatusServiceUnavailable, api.Error{Cause: "the request was given up, since its connection was closed"}
	}
	cause := "this node cannot read its store: its log says why"
	if unreadable, ok := errors.AsType[*state.UnreadableError](err); ok {
		cause = unreadable.Public()
		if unreadable.Topic == "" {
			cause += ": ask another node"
		}
	} else if errors.Is(err, state.ErrPruned) {
		return http.StatusGone, api.Error{Cause: err.Error()}
	} else if errors.Is(err, store.ErrDiscarded) {
		return http.StatusServiceUnavailable, api.Error{Cause: store.ErrDiscarded.Error() + ": ask another node"}
	}
	a.Logger.Error("an HTTP request has failed", "route", r.Pattern, "error", err)
	return http.StatusInternalServerError, api.Error{Cause: cause}
}
