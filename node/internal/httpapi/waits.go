package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// quorumPatience outlasts the elections that a node sits out before it counts as cut off.
	quorumPatience = 10 * time.Second
	// startPatience lets a request that comes with the node's start be answered.
	startPatience = 3 * time.Second
)

var errSlow = errors.New("the cluster did not get to this request within " + quorumPatience.String())

func withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, quorumPatience, errSlow)
}

// withPatienceFor is withPatience for a write of size bytes. One that goes in pieces gets more time,
// since it is dropped if the time ends before its last piece, and over a slow link always would be.
func withPatienceFor(ctx context.Context, size int) (context.Context, context.CancelFunc) {
	if size <= limits.WholeBytes {
		return withPatience(ctx)
	}
	return context.WithTimeoutCause(ctx, quorumPatience+time.Duration(size/slowestRate)*time.Second, errSlow)
}

// catchUp comes before every read.
func (a *API) catchUp(r *request) error {
	if r.is("stale") {
		if a.Replicator.Generation() == 0 { // it has no state, and cannot judge a token
			return a.awaitStart(r.Context(), false)
		}
		return nil
	}
	ctx, cancel := withPatience(r.Context())
	defer cancel()
	return a.barrier(ctx)
}

// barrier returns once this node has applied all that any node had acknowledged
// after a quorum, and all that this one had acknowledged alone.
func (a *API) barrier(ctx context.Context) error {
	if err := a.awaitStart(ctx, true); err != nil {
		return err
	}
	if err := a.Replicator.Barrier(ctx); err != nil {
		return a.unavailable(err)
	}
	return nil
}

// awaitStart fails while the node cannot serve, and, if needsQuorum is set, while it is an island.
func (a *API) awaitStart(ctx context.Context, needsQuorum bool) error {
	starting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	await := a.Replicator.AwaitService
	if needsQuorum {
		await = a.Replicator.AwaitQuorum
	}
	switch err := await(starting); {
	case ctx.Err() != nil:
		return a.unavailable(context.Cause(ctx))
	case err != nil:
		return a.unavailable(err)
	}
	return nil
}

// unavailable is for a request that has changed nothing.
func (a *API) unavailable(cause error) error {
	if errors.Is(cause, errRevoked) {
		return failure{error: cause, status: http.StatusUnauthorized}
	}
	if errors.Is(cause, errSlow) {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		cause = cmp.Or(a.Ready(), a.Replicator.AwaitQuorum(now), cause) // an island is ready
	}
	return failf(http.StatusServiceUnavailable, "%w: try again, or ask another node", cause)
}

func unknownOutcome(ctx context.Context) error {
	return failf(http.StatusServiceUnavailable, "%w: the outcome is unknown, and the write may yet take effect", context.Cause(ctx))
}

// service is the time since the node was last interrupted.
type service struct {
	mu      sync.Mutex
	current context.Context
	end     context.CancelCauseFunc
	stopped bool
}

func (s *service) begin() { s.current, s.end = context.WithCancelCause(context.Background()) }

func (s *service) interrupt(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(cause)
	if !s.stopped {
		s.begin()
	}
}

func (s *service) stop(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.end(cause)
}

// join returns a context that ends with the client's and with its leave, and has ended by the
// time that the next interrupt returns.
func (s *service) join(client, leave context.Context) (_ context.Context, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithCancelCause(s.current)
	unhook := context.AfterFunc(client, func() { cancel(nil) })
	unhookLeave := context.AfterFunc(leave, func() { cancel(context.Cause(leave)) })
	return ctx, func() { unhook(); unhookLeave(); cancel(nil) }
}
