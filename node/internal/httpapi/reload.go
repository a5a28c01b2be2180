package httpapi

import (
	"context"
	"crypto/sha256"
	"net/http"
	"slices"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

func (a *API) reload(w http.ResponseWriter, r *request) error {
	// A reload may revoke the token that asked for it, which must not end the request.
	answer, err := a.reloads.result(r.caller, func() (api.Reload, error) {
		return api.Reload{Node: a.Replicator.Status().Origin.Node}, a.Reload()
	})
	if err != nil {
		return failf(http.StatusConflict, "the reload has failed, and %w", err)
	}
	return reply(w, http.StatusOK, answer)
}

// isTokenAfterReload reports whether a reload would put the token in force. An operator who has
// just replaced the admin token has only the new one with which to ask for that reload.
// Anyone can cause this, so callers share the reading of the file.
func (a *API) isTokenAfterReload(ctx context.Context, token string) bool {
	tokens, _ := a.nextTokens.result(ctx, func() ([]string, error) { return a.TokensAfterReload(), nil }) // A caller that has gone gets none.
	sum := sha256.Sum256([]byte(token))
	return slices.ContainsFunc(tokens, func(next string) bool { return sha256.Sum256([]byte(next)) == sum })
}
