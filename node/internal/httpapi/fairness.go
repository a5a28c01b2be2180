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

// socket is the state of one connection, which carries one request at a time.
type socket struct {
	conn net.Conn
	// These accounts record what the connection has used: in starting and answering, for /metrics, and on each route.
	throttling, scrapes fair.Account
	reads               map[*readQueue]*fair.Account
}

// WithSocket must be the http.Server's ConnContext.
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

// throttle lets only a few requests start, or send another large part of a response, in each pass of the Go
// scheduler over the runnable goroutines. Otherwise a thousand connections whose requests read nothing from the
// store, or are refused, would always be runnable, and each step of Raft would wait behind them all.
func throttle(handler http.Handler) http.Handler {
	scheduler := fair.NewScheduler(limits.StartingRequests * fair.HalfTheCores())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		throttled := throttledWriter{w, r.Context(), scheduler, &socketOf(r).throttling}
		throttled.letOthersRun()
		handler.ServeHTTP(throttled, r)
	})
}

type throttledWriter struct {
	http.ResponseWriter
	ctx       context.Context
	scheduler *fair.Scheduler
	account   *fair.Account
}

// letOthersRun waits for the connection's turn, and lets the other runnable goroutines run during it.
func (w throttledWriter) letOthersRun() {
	// The wait fails only if the client has closed its side. It may still read the response, so the request goes on.
	if turn, err := w.scheduler.Wait(w.ctx, w.account); err == nil {
		runtime.Gosched()
		turn.End()
	}
}

func (w throttledWriter) Write(p []byte) (written int, _ error) {
	for part := range slices.Chunk(p, limits.PageBytes) {
		if len(part) > limits.SmallBodyBytes {
			w.letOthersRun()
		}
		n, err := w.ResponseWriter.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Unwrap lets http.ResponseController reach the connection.
func (w throttledWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var (
	errTooManyReads = errors.New("this node has too many reads of this route waiting")
	errNoTurn       = errors.New("this node is busy with other reads")
)

// readQueue schedules the store reads of one route, which run in turns of about a millisecond on half the cores.
// The whole route gets the share of one MQTT client, and its connections divide that equally. No turn is held
// during network I/O.
type readQueue struct {
	*fair.Group
	refused meter.Counter
}

type readAccount struct {
	queue   *readQueue
	account *fair.Account
}

// storeTurn is the store during a request's turn.
type storeTurn struct {
	store.Reader
	// nextTurn ends the turn and waits for the next. A search of unbounded length must call it between its reads.
	nextTurn func() error
}

// readFunc reads from the store, and encodes what it finds into out.
type readFunc func(out *bytes.Buffer, from storeTurn) error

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

// readFirstPage is readPage for a request whose response has not begun. It refuses the request if the route's
// queue is full, or if no turn comes within clusterTimeout.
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

// readPage returns what read has encoded, which counts against answerMemory until the caller calls release.
func (a *API) readPage(ctx context.Context, reads readAccount, read readFunc) (_ []byte, release func(), _ error) {
	return readWithinBudget(ctx, a, func() ([]byte, int, error) {
		page, err := a.readInTurns(ctx, reads, read)
		return page, 2 * cap(page), err // The messages in the page are also in memory until they are garbage collected.
	})
}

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
		holding = err == nil
		if !holding {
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
