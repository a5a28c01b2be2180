package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

const tokenNeeded = "send this node's admin token in the header Authorization: Bearer TOKEN"

var errRevoked = errors.New("the admin token has been revoked")

// authorize returns a context that ends if the request's token is revoked.
func (a *API) authorize(w http.ResponseWriter, r *http.Request, route routeKind) (context.Context, error) {
	token := bearerToken(r)
	untilRevoked, needed := a.tokens.find(token)
	switch {
	case !needed:
		if err := weborigin.CheckLocal(r); err != nil {
			return nil, statusError{error: err, status: http.StatusForbidden}
		}
		untilRevoked = context.Background()
	case untilRevoked != nil:
	case route == probeRoute: // A probe needs no token, but its socket does not count as authenticated.
		return context.Background(), nil
	case route == reloadRoute && token != "" && a.isTokenAfterReload(r.Context(), token):
		untilRevoked = context.Background()
	case a.LocalToken != nil:
		if weborigin.CheckLocal(r) == nil { // A web page must not learn the file's path.
			a.LocalToken.AddProof(w.Header(), r)
		}
		return nil, failf(http.StatusUnauthorized, "%s; it is in the file %s of the node's data directory, and new at each start", tokenNeeded, localtoken.FileName)
	default:
		return nil, failf(http.StatusUnauthorized, tokenNeeded)
	}
	accept.MarkAuthenticated(socketOf(r).conn)
	return untilRevoked, nil
}

func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// adminTokens holds the valid tokens by their hashes, so that the time of a lookup reveals nothing about them.
type adminTokens struct {
	mu    sync.Mutex
	valid map[[sha256.Size]byte]tokenContext
}

type tokenContext struct {
	ctx    context.Context
	revoke context.CancelCauseFunc
}

// find returns nil for a token that is not valid. needed is false if the API has no tokens.
func (t *adminTokens) find(token string) (_ context.Context, needed bool) {
	sum := sha256.Sum256([]byte(token))
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.valid[sum].ctx, len(t.valid) > 0
}

// SetTokens replaces the admin tokens, and ends the requests that use a token which is left out. Without tokens,
// the API is open to programs on this machine.
func (a *API) SetTokens(secrets []string) {
	t := &a.tokens
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.valid
	t.valid = map[[sha256.Size]byte]tokenContext{}
	for _, secret := range secrets {
		sum := sha256.Sum256([]byte(secret))
		token, ok := old[sum]
		if !ok {
			token.ctx, token.revoke = context.WithCancelCause(context.Background())
		}
		t.valid[sum] = token
	}
	for sum, token := range old {
		if _, kept := t.valid[sum]; !kept {
			token.revoke(errRevoked)
		}
	}
}

func (a *API) reload(w http.ResponseWriter, r *request) error {
	// A reload may revoke the token that asked for it, which must not end the request.
	answer, err := a.reloads.result(r.connCtx, func() (api.Reload, error) {
		return api.Reload{Node: a.Replicator.Status().Origin.Node}, a.Reload()
	})
	if err != nil {
		return failf(http.StatusConflict, "the reload has failed, and %w", err)
	}
	return reply(w, answer)
}

// isTokenAfterReload lets an operator who has just replaced the admin token ask for the reload with the new one.
// Unauthenticated clients can cause this call, so concurrent callers share one read of the file.
func (a *API) isTokenAfterReload(ctx context.Context, token string) bool {
	tokens, _ := a.tokenFileReads.result(ctx, func() ([]string, error) { return a.TokensAfterReload(), nil }) // A caller that has gone gets no tokens.
	sum := sha256.Sum256([]byte(token))
	return slices.ContainsFunc(tokens, func(next string) bool { return sha256.Sum256([]byte(next)) == sum })
}
