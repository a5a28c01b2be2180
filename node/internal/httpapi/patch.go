package httpapi

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/node/internal/mergepatch"
)

func (a *API) patchRecord(w http.ResponseWriter, r *request) error {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/json-patch+json") {
		return failf(http.StatusUnsupportedMediaType, "send a merge patch (RFC 7386): taken for one, a JSON Patch would replace the value")
	}
	var (
		merged  []byte
		written *state.Message
	)
	release := func() {}
	defer func() { release() }()
	err := a.withBody(w, r, func(patch []byte) (err error) {
		written, err = a.change(r, len(patch), func(ctx context.Context, expects *ident.Stamp, visible *state.Message) (_ *state.Message, err error) {
			value := payloadOf(visible)
			cost, readsAgain := mergepatch.Cost(value, patch), len(value) > limits.PageBytes
			if readsAgain { // Any number of patches may wait for room, so they must not keep their values.
				value = nil
			}
			release()
			if release, err = a.merges.take(ctx, cost); err != nil {
				return nil, a.unavailable(err)
			}
			if readsAgain {
				stored, again, err := valueIn(a.Store, r.topic())
				if err != nil || stored != *expects || again == nil {
					return nil, err
				}
				value = again.Payload
			}
			if merged, err = a.merge(value, patch); err != nil {
				return nil, err
			}
			return a.swap(ctx, r.topic(), expects, merged)
		})
		return err
	})
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(written))
	return replyWith(w, http.StatusOK, "application/json", merged)
}

func payloadOf(m *state.Message) []byte {
	if m == nil {
		return nil
	}
	return m.Payload
}

func (a *API) merge(value, patch []byte) ([]byte, error) {
	switch merged, err := mergepatch.Apply(value, patch); {
	case errors.Is(err, mergepatch.ErrValue):
		return nil, failf(http.StatusConflict, "%w; PUT replaces it", err)
	case err != nil:
		return nil, failure{error: err, status: http.StatusBadRequest}
	case len(merged) > a.MaxBody:
		return nil, a.tooLarge("the merged value")
	default:
		return merged, nil
	}
}
