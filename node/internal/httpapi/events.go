package httpapi

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"github.com/braidmq/braidmq/internal/api"
)

// keepAliveEvery is well within what proxies allow a silent connection.
const keepAliveEvery = 5 * time.Second

// errHungUp ends a stream to which nothing more can be said.
var errHungUp = errors.New("the reader has gone")

// events writes server-sent events. Nothing goes out before the first flush, so a
// failure until then can still be an HTTP error.
type events struct {
	w http.ResponseWriter
	// head means that only the header is wanted.
	head    bool
	started bool
	pending bytes.Buffer
	// resume is the id for a keep-alive, or empty while no place is known.
	resume string
	wrote  time.Time
}

func (e *events) add(event api.Event) {
	e.resume = event.Token
	e.pending.WriteString("id: " + event.Token + "\ndata: ")
	encode(&e.pending, event)
	e.pending.WriteByte('\n')
}

// fail is the last event.
func (e *events) fail(cause api.Error) {
	e.pending.WriteString("event: error\ndata: ")
	encode(&e.pending, cause)
	e.pending.WriteByte('\n')
	_ = e.flush() // the stream ends either way
}

func (e *events) keepAliveDue() <-chan time.Time {
	return time.After(keepAliveEvery - time.Since(e.wrote))
}

// flush sends what was added, or else a keep-alive if one is due. One is at the
// start, so that a reader can resume without a gap before it has had any event.
func (e *events) flush() error {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-store")
		e.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	}
	if e.pending.Len() == 0 {
		if time.Since(e.wrote) < keepAliveEvery {
			return nil
		}
		if e.pending.WriteString(": keep-alive\n"); e.resume != "" {
			e.pending.WriteString("id: " + e.resume + "\n")
		}
		e.pending.WriteByte('\n')
	}
	if write(e.w, e.pending.Bytes()) != nil || http.NewResponseController(e.w).Flush() != nil || e.head {
		return errHungUp
	}
	e.pending, e.wrote = bytes.Buffer{}, time.Now() // an idle stream holds no page
	return nil
}

// isReconnect reports whether r is an EventSource's, whose stream has ended.
func isReconnect(r *http.Request) bool {
	return r.URL.Path == "/v1/stream" && r.Header.Get("Accept") == "text/event-stream" && r.Header.Get("Last-Event-ID") != ""
}
