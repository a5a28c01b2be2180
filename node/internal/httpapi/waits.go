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
	// clusterTimeout bounds a request's waits. It is longer than a node waits for a leader before it counts as cut off.
	clusterTimeout = 10 * time.Second
	// startTimeout is the wait for a node that is still starting.
	startTimeout = 3 * time.Second
)

var errClusterTimeout = errors.New("the cluster did not get to this request within " + clusterTimeout.String())

func withClusterTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, clusterTimeout, errClusterTimeout)
}

// withWriteTimeout is withClusterTimeout for a write of size bytes. A write that is shipped in pieces gets more
// time. It is dropped if the time ends before its last piece, which over a slow link would happen every time.
func withWriteTimeout(ctx context.Context, size int) (context.Context, context.CancelFunc) {
	if size <= limits.WholeBytes {
		return withClusterTimeout(ctx)
	}
	return context.WithTimeoutCause(ctx, clusterTimeout+time.Duration(size/slowestRate)*time.Second, errClusterTimeout)
}

// catchUp waits for a barrier, so that a read sees every acknowledged write, unless the request has stale=true.
func (a *API) catchUp(r *request) error {
	if r.isTrue("stale") {
		if a.Replicator.Generation() == 0 { // The node has no state yet, and cannot check a token.
			return a.awaitServing(r.Context(), false)
		}
		return nil
	}
	ctx, cancel := withClusterTimeout(r.Context())
	defer cancel()
	return a.barrier(ctx)
}

// barrier returns once this node has applied every write that any node had acknowledged after a quorum, and
// every write that this node had acknowledged locally.
func (a *API) barrier(ctx context.Context) error {
	if err := a.awaitServing(ctx, true); err != nil {
		return err
	}
	if err := a.Replicator.Barrier(ctx); err != nil {
		return a.unavailable(err)
	}
	return nil
}

// awaitServing fails if the node cannot serve within startTimeout or, with needsQuorum, if it is an island.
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

// unavailable returns the error for a request that has failed without changing anything. It replaces a timeout
// by the reason why the node is not ready or has no quorum, if there is one.
func (a *API) unavailable(cause error) error {
	if errors.Is(cause, errRevoked) {
		return statusError{error: cause, status: http.StatusUnauthorized}
	}
	if errors.Is(cause, errClusterTimeout) {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		cause = cmp.Or(a.Ready(), a.Replicator.AwaitQuorum(now), cause) // An island is ready, but has no quorum.
	}
	return failf(http.StatusServiceUnavailable, "%w: try again, or ask another node", cause)
}

// unknownOutcome is the error for a write that was not confirmed before ctx ended.
func unknownOutcome(ctx context.Context) error {
	return failf(http.StatusServiceUnavailable, "%w: the outcome is unknown, and the write may yet take effect", context.Cause(ctx))
}

// interrupter ends the requests under way, whose contexts derive from current.
type interrupter struct {
	mu      sync.Mutex
	current context.Context
	cancel  context.CancelCauseFunc
	stopped bool
}

func (i *interrupter) renew() { i.current, i.cancel = context.WithCancelCause(context.Background()) }

// Interrupted implements replication.Observer. It ends the open streams and the requests that wait for the cluster.
func (i *interrupter) Interrupted(cause error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cancel(cause)
	if !i.stopped {
		i.renew()
	}
}

// Stop ends the same requests as Interrupted, and all such requests that come later.
func (i *interrupter) Stop(cause error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.stopped = true
	i.cancel(cause)
}

// requestContext returns a context that ends with conn, with token, or at the next interrupt. In the last case
// it has ended by the time that Interrupted returns.
func (i *interrupter) requestContext(conn, token context.Context) (_ context.Context, release func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	ctx, cancel := context.WithCancelCause(i.current)
	stopConn := context.AfterFunc(conn, func() { cancel(nil) })
	stopToken := context.AfterFunc(token, func() { cancel(context.Cause(token)) })
	return ctx, func() { stopConn(); stopToken(); cancel(nil) }
}
