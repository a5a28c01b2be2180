package httpapi

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"github.com/braidmq/braidmq/internal/protocol/api"
)

// keepAliveEvery is well within what proxies allow a silent connection.
const keepAliveEvery = 5 * time.Second

// errHungUp ends a stream to which nothing more can be said.
var errHungUp = errors.New("the reader has gone")

// events writes server-sent events. Nothing goes out before the first send, so a
// failure until then can still be an HTTP error.
type events struct {
	w http.ResponseWriter
	// head means that only the header is wanted.
	head    bool
	started bool
	// resume is the id for a keep-alive, or empty while no place is known.
	resume string
	wrote  time.Time
}

func encodeEvent(out *bytes.Buffer, event api.Event) {
	out.WriteString("id: " + event.Token + "\ndata: ")
	encode(out, event)
	out.WriteByte('\n')
}

// fail is the last event.
func (e *events) fail(cause api.Error) {
	out := bytes.NewBufferString("event: error\ndata: ")
	encode(out, cause)
	out.WriteByte('\n')
	_ = e.send(out.Bytes()) // the stream ends either way
}

func (e *events) keepAliveDue() time.Time { return e.wrote.Add(keepAliveEvery) }

// send writes encoded events, or else a keep-alive if one is due. One is at the
// start, so that a reader can resume without a gap before it has had any event.
func (e *events) send(encoded []byte) error {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-store")
		e.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	}
	if len(encoded) == 0 {
		if time.Now().Before(e.keepAliveDue()) {
			return nil
		}
		encoded = []byte(": keep-alive\n")
		if e.resume != "" {
			encoded = append(encoded, "id: "+e.resume+"\n"...)
		}
		encoded = append(encoded, '\n')
	}
	if write(e.w, encoded) != nil || http.NewResponseController(e.w).Flush() != nil || e.head {
		return errHungUp
	}
	e.wrote = time.Now()
	return nil
}

// isReconnect reports whether r is an EventSource's, whose stream has ended.
func isReconnect(r *http.Request) bool {
	return r.URL.Path == "/v1/stream" && r.Header.Get("Accept") == "text/event-stream" && r.Header.Get("Last-Event-ID") != ""
}
