package httpapi

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/node/internal/mergepatch"
)

func (a *API) patchRecord(w http.ResponseWriter, r *request) error {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/json-patch+json") {
		return failf(http.StatusUnsupportedMediaType, "send a merge patch (RFC 7386): taken for one, a JSON Patch would replace the value")
	}
	return a.withBody(w, r, func(name string, patch []byte) error {
		var merged []byte
		release := func() {}
		defer func() { release() }()
		written, err := a.change(r, name, len(patch), func(ctx context.Context, expects *ident.Stamp, visible *state.Message) (*state.Message, error) {
			var value []byte
			if visible != nil {
				value = visible.Payload
			}
			release()
			taken, err := a.merges.take(ctx, mergepatch.Cost(value, patch))
			if err != nil {
				release = func() {}
				return nil, a.unavailable(err)
			}
			release = taken // kept until the merged value has been sent
			if merged, err = a.merge(value, patch); err != nil {
				return nil, err
			}
			return a.swap(ctx, name, expects, merged)
		})
		if err == nil {
			w.Header().Set("ETag", etag(written))
			replyWith(w, http.StatusOK, "application/json", merged)
		}
		return err
	})
}

func (a *API) merge(value, patch []byte) ([]byte, error) {
	switch merged, err := mergepatch.Apply(value, patch); {
	case errors.Is(err, mergepatch.ErrValue):
		return nil, failf(http.StatusConflict, "%w; PUT replaces it", err)
	case err != nil:
		return nil, failure{http.StatusBadRequest, err}
	case len(merged) > a.MaxBody:
		return nil, a.tooLarge("the merged value")
	default:
		return merged, nil
	}
}
