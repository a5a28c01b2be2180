package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/node/internal/mergepatch"
)

func (a *API) patchRecord(w http.ResponseWriter, r *request) error {
	return a.withBody(w, r, func(name string, patch []byte) error {
		var merged []byte
		written, err := a.change(r, name, func(ctx context.Context, stored ident.Stamp, visible *state.Message) (*state.Message, error) {
			var value []byte
			if visible != nil {
				value = visible.Payload
			}
			release, err := a.merges.take(ctx, mergepatch.Cost(value, patch))
			if err != nil {
				return nil, a.unavailable(err)
			}
			defer release()
			if merged, err = a.merge(value, patch); err != nil {
				return nil, err
			}
			return a.swap(ctx, name, stored, merged)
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
