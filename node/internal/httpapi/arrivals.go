package httpapi

import (
	"context"
	"net/http"
	"runtime"
	"slices"

	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// paceArrivals lets only a few requests start, or send another large part of an answer, each time that
// the Go scheduler has gone through the goroutines which are ready to run. Otherwise a thousand
// connections that need no turn of the store, or are refused, would always be ready to run, and each
// step of Raft would wait behind them all.
func paceArrivals(handler http.Handler) http.Handler {
	arrivals := fair.NewScheduler(limits.StartingRequests * fair.HalfTheCores())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paced := pacedWriter{w, r.Context(), arrivals, &socketOf(r).arrivals}
		paced.giveWay()
		handler.ServeHTTP(paced, r)
	})
}

type pacedWriter struct {
	http.ResponseWriter
	ctx      context.Context
	arrivals *fair.Scheduler
	account  *fair.Account
}

func (w pacedWriter) giveWay() {
	// The wait fails only if the client has closed its side, and that client may still read the answer.
	if turn, err := w.arrivals.Wait(w.ctx, w.account); err == nil {
		runtime.Gosched()
		turn.End()
	}
}

func (w pacedWriter) Write(p []byte) (written int, _ error) {
	for part := range slices.Chunk(p, limits.PageBytes) {
		if len(part) > limits.SmallBodyBytes {
			w.giveWay()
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
func (w pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
