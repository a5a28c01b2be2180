package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/fair"
)

const tokenNeeded = "send this node's admin token in the header Authorization: Bearer TOKEN"

var errRevoked = errors.New("the admin token has been revoked")

type socketKey struct{}

// socket is one connection, which has one request at a time.
type socket struct {
	conn net.Conn
	// These accounts are what its requests have used so far.
	arrivals, scrapes fair.Account
	reads             map[*readQueue]*fair.Account
}

// WithSocket must be the server's ConnContext.
func WithSocket(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, socketKey{}, &socket{conn: conn, reads: map[*readQueue]*fair.Account{}})
}

func socketOf(r *http.Request) *socket { return r.Context().Value(socketKey{}).(*socket) }

func (s *socket) readerIn(queue *readQueue) reader {
	if s.reads[queue] == nil {
		s.reads[queue] = new(fair.Account)
	}
	return reader{queue, s.reads[queue]}
}

// tokens go by their hashes, so the time of a lookup says nothing of a token.
type tokens struct {
	mu    sync.Mutex
	valid map[[sha256.Size]byte]lease
}

// lease ends when its token is revoked.
type lease struct {
	ctx    context.Context
	revoke context.CancelCauseFunc
}

// SetTokens replaces the admin tokens, and ends the requests of those that are left out.
// With none, the API is open to programs on this machine.
func (a *API) SetTokens(secrets []string) {
	t := &a.tokens
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.valid
	t.valid = map[[sha256.Size]byte]lease{}
	for _, secret := range secrets {
		sum := sha256.Sum256([]byte(secret))
		l, ok := old[sum]
		if !ok {
			l.ctx, l.revoke = context.WithCancelCause(context.Background())
		}
		t.valid[sum] = l
	}
	for sum, l := range old {
		if _, kept := t.valid[sum]; !kept {
			l.revoke(errRevoked)
		}
	}
}

// find returns nil for a token that is not valid.
func (t *tokens) find(token string) (_ context.Context, needed bool) {
	sum := sha256.Sum256([]byte(token))
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.valid[sum].ctx, len(t.valid) > 0
}

func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// authorize returns a context that ends if the request's token is revoked.
func (a *API) authorize(w http.ResponseWriter, r *http.Request, route kind) (context.Context, error) {
	token := bearerToken(r)
	untilRevoked, needed := a.tokens.find(token)
	switch {
	case !needed:
		if err := weborigin.CheckLocal(r); err != nil {
			return nil, failure{error: err, status: http.StatusForbidden}
		}
		untilRevoked = context.Background()
	case untilRevoked != nil:
	case route == probe: // A probe needs no token, and its socket does not count as logged in.
		return context.Background(), nil
	case route == reload && token != "" && a.isTokenAfterReload(r.Context(), token):
		untilRevoked = context.Background()
	case a.LocalToken != nil:
		if weborigin.CheckLocal(r) == nil { // A web page has no need to learn the file's path.
			a.LocalToken.Answer(w.Header(), r)
		}
		return nil, failf(http.StatusUnauthorized, "%s; it is in the file %s of the node's data directory, and new at each start", tokenNeeded, localtoken.FileName)
	default:
		return nil, failf(http.StatusUnauthorized, tokenNeeded)
	}
	accept.MarkAuthenticated(socketOf(r).conn)
	return untilRevoked, nil
}
