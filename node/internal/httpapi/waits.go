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
	// clusterTimeout outlasts the elections that a node sits out before it counts as cut off.
	clusterTimeout = 10 * time.Second
	// startTimeout lets a request that comes with the node's start be answered.
	startTimeout = 3 * time.Second
)

var errClusterTimeout = errors.New("the cluster did not get to this request within " + clusterTimeout.String())

func withClusterTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, clusterTimeout, errClusterTimeout)
}

// withWriteTimeout is withPatience for a write of size bytes. One that goes in pieces gets more time,
// since it is dropped if the time ends before its last piece, and over a slow link always would be.
func withWriteTimeout(ctx context.Context, size int) (context.Context, context.CancelFunc) {
	if size <= limits.WholeBytes {
		return withClusterTimeout(ctx)
	}
	return context.WithTimeoutCause(ctx, clusterTimeout+time.Duration(size/slowestRate)*time.Second, errClusterTimeout)
}

// catchUp comes before every read.
func (a *API) catchUp(r *request) error {
	if r.isTrue("stale") {
		if a.Replicator.Generation() == 0 { // it has no state, and cannot judge a token
			return a.awaitServing(r.Context(), false)
		}
		return nil
	}
	ctx, cancel := withClusterTimeout(r.Context())
	defer cancel()
	return a.barrier(ctx)
}

// barrier returns once this node has applied all that any node had acknowledged
// after a quorum, and all that this one had acknowledged alone.
func (a *API) barrier(ctx context.Context) error {
	if err := a.awaitServing(ctx, true); err != nil {
		return err
	}
	if err := a.Replicator.Barrier(ctx); err != nil {
		return a.unavailable(err)
	}
	return nil
}

// awaitServing fails while the node cannot serve, and, if needsQuorum is set, while it is an island.
func (a *API) awaitServing(ctx context.Context, needsQuorum bool) error {
	starting, cancel := context.WithTimeout(ctx, startTimeout)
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
		return statusError{error: cause, status: http.StatusUnauthorized}
	}
	if errors.Is(cause, errClusterTimeout) {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		cause = cmp.Or(a.Ready(), a.Replicator.AwaitQuorum(now), cause) // an island is ready
	}
	return failf(http.StatusServiceUnavailable, "%w: try again, or ask another node", cause)
}

func unknownOutcome(ctx context.Context) error {
	return failf(http.StatusServiceUnavailable, "%w: the outcome is unknown, and the write may yet take effect", context.Cause(ctx))
}

// interrupter is the time since the node was last interrupted.
type interrupter struct {
	mu      sync.Mutex
	current context.Context
	cancel  context.CancelCauseFunc
	stopped bool
}

func (i *interrupter) renew() { i.current, i.cancel = context.WithCancelCause(context.Background()) }

func (i *interrupter) interrupt(cause error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cancel(cause)
	if !i.stopped {
		i.renew()
	}
}

func (i *interrupter) stop(cause error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.stopped = true
	i.cancel(cause)
}

// requestContext returns a context that ends with the client's and with its leave, and has ended by the
// time that the next interrupt returns.
func (i *interrupter) requestContext(conn, token context.Context) (_ context.Context, release func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	ctx, cancel := context.WithCancelCause(i.current)
	stopConn := context.AfterFunc(conn, func() { cancel(nil) })
	stopToken := context.AfterFunc(token, func() { cancel(context.Cause(token)) })
	return ctx, func() { stopConn(); stopToken(); cancel(nil) }
}
