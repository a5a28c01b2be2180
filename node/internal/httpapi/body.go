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

// withBody reads the request's body, whatever its content type, and passes it to use. The body counts against
// bodyMemory until use returns, so use should leave the sending of a large response to its caller.
func (a *API) withBody(w http.ResponseWriter, r *request, use func(body []byte) error) error {
	body, hold, err := a.readBody(w, r)
	if err != nil {
		w.Header().Set("Connection", "close") // Otherwise the response would wait for the rest of the body.
		return a.bodyError(r.Context(), err)
	}
	defer hold.Release()
	return use(body)
}

// readBody reserves memory only after the start of a large body has arrived, so a client that sends just a
// header holds none.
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
		// If the deadline stayed, it would cancel the request while it waits for the cluster.
		_ = control.SetReadDeadline(time.Time{})
	}
	return body, hold, err
}

// extendReadDeadline gives the client time to send size bytes. It can fail only on a closed connection, which
// the next read reports.
func extendReadDeadline(w http.ResponseWriter, size int) {
	_ = http.NewResponseController(w).SetReadDeadline(deadlineFor(size))
}

// onRead is an empty reader that calls its function when it is read. readBody uses it to start the client's
// deadline only after the wait for memory.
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
