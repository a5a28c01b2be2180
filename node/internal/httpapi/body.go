package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/braidmq/braidmq/internal/limits"
)

func (a *API) tooLarge(what string) error {
	return failf(http.StatusRequestEntityTooLarge, "%s is larger than --max-packet-size, which is %d bytes", what, a.MaxBody)
}

// withBody calls use with the topic and the body, of whatever content type.
func (a *API) withBody(w http.ResponseWriter, r *request, use func(topic string, body []byte) error) error {
	name, err := r.topic()
	if err != nil {
		return err
	}
	body, release, err := a.readBody(w, r)
	if err != nil {
		w.Header().Set("Connection", "close") // or the answer would wait for the rest of the body
		return err
	}
	defer release()
	return use(name, body)
}

// readBody takes room only once the start of a body has come, so a header alone holds none.
func (a *API) readBody(w http.ResponseWriter, r *request) (_ []byte, release func(), _ error) {
	if r.ContentLength > int64(a.MaxBody) {
		return nil, nil, a.tooLarge("the body")
	}
	var body bytes.Buffer
	source := http.MaxBytesReader(w, r.Body, int64(a.MaxBody))
	if _, err := body.ReadFrom(io.LimitReader(source, limits.SmallBodyBytes+1)); err != nil {
		return nil, nil, a.badBody(err)
	}
	if body.Len() <= limits.SmallBodyBytes {
		return body.Bytes(), func() {}, nil
	}
	size := int(r.ContentLength)
	if size < 0 {
		size = a.MaxBody
	}
	release, err := a.bodies.take(r.Context(), size)
	if err != nil {
		return nil, nil, a.unavailable(err)
	}
	body.Grow(max(int(r.ContentLength)-body.Len(), 0) + bytes.MinRead)
	allowRead(w, size)
	if _, err := body.ReadFrom(source); err != nil {
		release()
		return nil, nil, a.badBody(err)
	}
	// Left in place, the deadline would cancel the request while it waits for the cluster.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	return body.Bytes(), release, nil
}

func (a *API) badBody(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return a.tooLarge("the body")
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return failf(http.StatusRequestTimeout, "the body came too slowly, and nothing was written")
	}
	return failf(http.StatusBadRequest, "the body is cut short, and nothing was written: %w", err)
}
