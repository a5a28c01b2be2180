package conn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

const (
	// handOverWait is how long a connection that took a session over waits for the
	// last progress of the one before, whose node may be dead.
	handOverWait = time.Second
	// progressEvery is how long progress gathers, and so about how much a crash repeats.
	progressEvery = 200 * time.Millisecond
)

// buffers lets an idle connection hold no output buffer.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

type writer struct {
	*conn
	about   session.Connection
	session *session.Session
	// persistent sessions are the only ones whose progress is worth a commit.
	persistent bool

	out    []byte
	pooled *[]byte
	// broken means that a write failed. The reader still takes what the client sent.
	broken bool
	spare  work

	// handOver is not nil while deliveries wait for the connection before.
	handOver <-chan time.Time
	// progressDue is not nil while progress gathers.
	progressDue     <-chan time.Time
	progressPending bool
}

func newWriter(c *conn, window int, at ident.Position, connected state.Connected) *writer {
	w := &writer{
		conn:       c,
		about:      session.Connection{Client: c.client, Since: at, Window: window},
		persistent: c.expiry != entry.WithConnection,
	}
	w.session = session.New(w.about, connected.Session, connected.Subscriptions)
	if !connected.Session.Leaving.IsZero() {
		w.handOver = time.After(handOverWait)
	}
	return w
}

// ready stands in for the wake signal when there is more to do at once.
var ready = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// run works until the connection is to end.
func (w *writer) run() {
	for w.ctx.Err() == nil {
		w.answer()
		more, err := w.deliver()
		if err != nil {
			w.Logger.Error("cannot read the store", "client", w.client, "error", err)
			w.end(errUnreadable)
		}
		w.flush()
		if w.persistent && w.session.Changed() && w.progressDue == nil && !w.progressPending && w.handOver == nil {
			w.progressDue = time.After(progressEvery)
		}

		var news <-chan struct{} = w.wake
		if more {
			news = ready
		}
		select {
		case <-news:
		case <-w.ctx.Done():
		case <-w.handOver:
			w.handOver = nil
		case <-w.progressDue:
			w.progressDue, w.progressPending = nil, true
			if err := w.append(w.session.Progress(), func() { w.desk.leave(func(w *work) { w.progressApplied = true }) }); err != nil {
				w.end(err)
			}
		}
	}
}

// answer does the work on the desk.
func (w *writer) answer() {
	if w.pooled == nil {
		w.pooled = buffers.Get().(*[]byte)
		w.out = append((*w.pooled)[:0], w.out...)
	}
	w.spare = w.desk.take(w.spare)
	for _, id := range w.spare.kept {
		w.out = w.encode.Puback(w.out, id)
	}
	for range w.spare.pings {
		w.out = w.encode.Pingresp(w.out)
	}
	for _, id := range w.spare.received {
		w.session.Acknowledge(id)
	}
	if w.spare.progressApplied {
		w.progressPending = false
	}
}

func (w *writer) handle(events []state.SessionEvent) {
	for _, event := range events {
		switch change := event.Change.(type) {
		case state.HandedOver:
			if w.handOver != nil {
				w.session, w.handOver = session.New(w.about, change.Session, change.Subscriptions), nil
			}
		case state.Subscribed:
			w.session.Subscribe(change.Subscriptions)
			r := w.desk.answer()
			w.out = w.encode.Suback(w.out, r.id, r.codes)
		case state.Unsubscribed:
			codes := make([]byte, len(change.Patterns))
			for i, pattern := range change.Patterns {
				if !w.session.Unsubscribe(pattern) {
					codes[i] = packets.CodeNoSubscriptionExisted.Code
				}
			}
			w.out = w.encode.Unsuback(w.out, w.desk.answer().id, codes)
		}
	}
}

func (w *writer) flush() {
	if len(w.out) > 0 && !w.broken {
		_, err := w.socket.Write(w.out)
		w.broken = err != nil
	}
	if w.pooled != nil && cap(w.out) <= 4*limits.WriteBytes {
		*w.pooled = w.out
		buffers.Put(w.pooled)
	}
	w.out, w.pooled = nil, nil
}

// sayGoodbye sends the last answers, and the reason if the broker has one.
func (w *writer) sayGoodbye() {
	var code packets.Code
	hasReason := errors.As(context.Cause(w.ctx), &code)
	// A publish that is logged and not acknowledged would be sent, and logged, again.
	for patience := time.After(linger / 2); code.Code == packets.ErrServerShuttingDown.Code && patience != nil; {
		w.answer()
		w.handle(w.inbox.Take(0, false).Events)
		if w.desk.idle() {
			break
		}
		select {
		case <-w.wake:
		case <-patience:
			patience = nil
		}
	}
	w.inbox.Close()
	w.answer()
	if hasReason {
		w.out = w.encode.Disconnect(w.out, code)
	}
	w.flush()
	w.closeWrite()
}

// lastProgress is called once the reader has taken the last acknowledgements.
func (w *writer) lastProgress() *entry.Progress {
	if !w.persistent || w.handOver != nil {
		return nil
	}
	w.answer()
	w.takeNews()
	return w.session.LastProgress()
}
