package httpapi

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"runtime"
	"slices"

	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/store"
)

type socketKey struct{}

// socket is one connection, which has one request at a time.
type socket struct {
	conn net.Conn
	// These accounts are what its requests have used so far.
	throttling, scrapes fair.Account
	reads               map[*readQueue]*fair.Account
}

// WithSocket must be the server's ConnContext.
func WithSocket(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, socketKey{}, &socket{conn: conn, reads: map[*readQueue]*fair.Account{}})
}

func socketOf(r *http.Request) *socket { return r.Context().Value(socketKey{}).(*socket) }

func (s *socket) accountIn(queue *readQueue) readAccount {
	if s.reads[queue] == nil {
		s.reads[queue] = new(fair.Account)
	}
	return readAccount{queue, s.reads[queue]}
}

// throttle lets only a few requests start, or send another large part of an answer, each time that
// the Go scheduler has gone through the goroutines which are ready to run. Otherwise a thousand
// connections that need no turn of the store, or are refused, would always be ready to run, and each
// step of Raft would wait behind them all.
func throttle(handler http.Handler) http.Handler {
	scheduler := fair.NewScheduler(limits.StartingRequests * fair.HalfTheCores())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		throttled := throttledWriter{w, r.Context(), scheduler, &socketOf(r).throttling}
		throttled.yield()
		handler.ServeHTTP(throttled, r)
	})
}

type throttledWriter struct {
	http.ResponseWriter
	ctx       context.Context
	scheduler *fair.Scheduler
	account   *fair.Account
}

func (w throttledWriter) yield() {
	// The wait fails only if the client has closed its side, and that client may still read the answer.
	if turn, err := w.scheduler.Wait(w.ctx, w.account); err == nil {
		runtime.Gosched()
		turn.End()
	}
}

func (w throttledWriter) Write(p []byte) (written int, _ error) {
	for part := range slices.Chunk(p, limits.PageBytes) {
		if len(part) > limits.SmallBodyBytes {
			w.yield()
		}
		n, err := w.ResponseWriter.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Unwrap is for http.ResponseController.
func (w throttledWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var (
	errTooManyReads = errors.New("this node has too many reads of this route waiting")
	errNoTurn       = errors.New("this node is busy with other reads")
)

// readQueue orders the store reads of one route. Against MQTT clients, and against the other
// routes, they count as one client. Within the route each connection has an equal share.
type readQueue struct {
	*fair.Group
	refused meter.Counter
}

// readAccount takes the turns of one request.
type readAccount struct {
	queue   *readQueue
	account *fair.Account
}

// storeTurn is the store, for a request that has its turn.
type storeTurn struct {
	store.Reader
	// yield ends the turn and waits for the next. It belongs between the reads of a search that has no bound.
	yield func() error
}

// readFunc reads the store and encodes what it has found.
type readFunc func(out *bytes.Buffer, from storeTurn) error

// replyFromStore sends what read returns, as JSON.
func replyFromStore[T any](a *API, w http.ResponseWriter, r *request, read func(storeTurn) (T, error)) error {
	body, release, err := a.readFirstPage(r.Context(), r.reads, func(out *bytes.Buffer, from storeTurn) error {
		answer, err := read(from)
		if err == nil {
			encode(out, answer)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer release()
	return replyBytes(w, http.StatusOK, "application/json", body)
}

// readFirstPage is readPage for a request that has had no answer yet, and so can still be turned away.
func (a *API) readFirstPage(ctx context.Context, reads readAccount, read readFunc) (_ []byte, release func(), _ error) {
	if reads.queue.Waiting() >= limits.WaitingReads {
		reads.queue.refused.Add(1)
		return nil, nil, a.unavailable(errTooManyReads)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, clusterTimeout, errNoTurn)
	defer cancel()
	page, release, err := a.readPage(ctx, reads, read)
	if errors.Is(err, errNoTurn) {
		reads.queue.refused.Add(1)
	}
	return page, release, err
}

// readPage returns what read has encoded, and holds memory for that until release.
func (a *API) readPage(ctx context.Context, reads readAccount, read readFunc) (_ []byte, release func(), _ error) {
	return readWithinBudget(ctx, a, func() ([]byte, int, error) {
		page, err := a.readInTurns(ctx, reads, read)
		return page, 2 * cap(page), err // The messages that it was made of are not yet collected.
	})
}

// readInTurns runs read during the request's turns. It stops waiting for one when ctx ends.
func (a *API) readInTurns(ctx context.Context, reads readAccount, read readFunc) ([]byte, error) {
	var (
		turn    fair.GroupTurn
		holding bool
		out     bytes.Buffer
	)
	end := func() {
		if holding {
			turn.End()
		}
	}
	yield := func() (err error) {
		end()
		turn, err = reads.queue.Wait(ctx, reads.account)
		if holding = err == nil; !holding {
			return a.unavailable(err)
		}
		return nil
	}
	if err := yield(); err != nil {
		return nil, err
	}
	defer end()
	err := read(&out, storeTurn{store.Reader{Store: a.Store, Turn: turn.Parent()}, yield})
	return out.Bytes(), err
}
