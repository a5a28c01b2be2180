package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// withBody calls use with the topic and the body, of whatever content type. The body keeps its
// room until use returns, so use should leave a large answer to its caller.
func (a *API) withBody(w http.ResponseWriter, r *request, use func(body []byte) error) error {
	body, hold, err := a.readBody(w, r)
	if err != nil {
		w.Header().Set("Connection", "close") // or the answer would wait for the rest of the body
		return a.bodyError(r.Context(), err)
	}
	defer hold.Release()
	return use(body)
}

// readBody takes room only once the start of a body has come, so a header alone holds none.
func (a *API) readBody(w http.ResponseWriter, r *request) ([]byte, *budget.Hold, error) {
	if r.ContentLength > int64(a.MaxBody) {
		return nil, nil, new(http.MaxBytesError)
	}
	source := http.MaxBytesReader(w, r.Body, int64(a.MaxBody))
	start, err := io.ReadAll(io.LimitReader(source, limits.SmallBodyBytes+1))
	if err != nil || len(start) <= limits.SmallBodyBytes {
		return start, nil, err
	}
	upload := budget.Upload{Size: int(r.ContentLength), Timeout: clusterTimeout}
	if upload.Size < 0 {
		upload.Size, upload.SizeUnknown = a.MaxBody, true
	}
	upload.From = io.MultiReader(onRead(func() { extendReadDeadline(w, upload.Size) }), bytes.NewReader(start), source)
	control := http.NewResponseController(w)
	upload.Evict = func() { _ = control.SetReadDeadline(time.Now()) }
	body, hold, err := a.bodyMemory.Read(r.Context(), upload)
	if err == nil {
		// Left in place, the deadline would cancel the request while it waits for the cluster.
		_ = control.SetReadDeadline(time.Time{})
	}
	return body, hold, err
}

// extendReadDeadline fails only on a closed connection, which the read then reports.
func extendReadDeadline(w http.ResponseWriter, size int) {
	_ = http.NewResponseController(w).SetReadDeadline(deadlineFor(size))
}

// onRead is an empty reader that runs when it is read. It starts the client's time only after the wait for room.
type onRead func()

func (run onRead) Read([]byte) (int, error) {
	run()
	return 0, io.EOF
}

func (a *API) bodyError(ctx context.Context, err error) error {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return a.tooLargeError("the body")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failf(http.StatusRequestTimeout, "the body came too slowly, and nothing was written")
	case errors.Is(err, budget.ErrSpool):
		a.Logger.Error("cannot read a large body", "error", err)
		return a.unavailable(budget.ErrSpool)
	case errors.Is(err, budget.ErrNoRoom), errors.Is(err, context.Cause(ctx)):
		return a.unavailable(err)
	}
	return failf(http.StatusBadRequest, "the body is cut short, and nothing was written: %w", err)
}

func (a *API) tooLargeError(what string) error {
	return failf(http.StatusRequestEntityTooLarge, "%s is larger than --max-packet-size, which is %d bytes", what, a.MaxBody)
}
