package httpapi

import (
	"crypto/sha256"
	"net/http"
	"slices"

	"github.com/braidmq/braidmq/internal/api"
)

func (a *API) reload(w http.ResponseWriter, _ *request) error {
	if err := a.Reload(); err != nil {
		return failf(http.StatusConflict, "the reload has failed, and %w", err)
	}
	reply(w, http.StatusOK, api.Reload{Node: a.Replicator.Status().Origin.Node})
	return nil
}

// isTokenAfterReload reports whether a reload would put the token in force. An operator who has
// just replaced the admin token has only the new one with which to ask for that reload.
func (a *API) isTokenAfterReload(token string) bool {
	sum := sha256.Sum256([]byte(token))
	return slices.ContainsFunc(a.TokensAfterReload(), func(next string) bool { return sha256.Sum256([]byte(next)) == sum })
}
