package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// stream sends a replay, if the request asks for one, and then live messages, as server-sent events.
func (a *API) stream(w http.ResponseWriter, r *request) error {
	filters := r.filters()
	options, err := a.streamOptions(r, filters)
	if err != nil {
		return err
	}
	watcher, remove := a.watchers.add(filters)
	defer remove()
	scan, err := a.beginScan(r, options, filters)
	if err != nil {
		return err
	}
	s := streamer{API: a, filters: filters, skipLate: options.SkipLate, watcher: watcher, reads: r.reads, out: &eventWriter{w: w, headOnly: r.Method == http.MethodHead}}
	if err = s.replay(r.Context(), scan); err == nil {
		err = s.follow(r.Context(), scan.At)
	}
	if errors.Is(err, errClientGone) || !s.out.started {
		return err
	}
	_, cause := a.errorResponse(r.Request, err)
	s.out.fail(cause)
	return nil
}

// streamOptions prefers the header Last-Event-ID to the query, because a browser that reconnects repeats its first URL.
func (a *API) streamOptions(r *request, filters []string) (replay.Options, error) {
	options := r.replayOptions()
	if id := r.Header.Get("Last-Event-ID"); id != "" {
		if _, err := token.Parse(id, a.Replicator.Generation(), filters); err != nil {
			return options, startError(fmt.Errorf("header Last-Event-ID: %w", err))
		}
		options.From, options.Last = id, ""
	}
	return options, nil
}

type streamer struct {
	*API
	filters  []string
	skipLate bool
	watcher  *watcher
	reads    readAccount
	out      *eventWriter
}

func (s *streamer) replay(ctx context.Context, scan entry.Scan) error {
	for scan.Pending {
		if err := s.checkOpen(ctx); err != nil {
			return err
		}
		var (
			next   entry.Scan
			resume *token.Token
		)
		encoded, release, err := s.read(ctx, func(out *bytes.Buffer, from storeTurn) error {
			page, err := from.Replay(s.filters, scan, s.skipLate)
			next, resume = page.Next, nil
			now := s.Store.SteadyNow()
			for _, item := range page.Items {
				if !item.Message.Expired(now) {
					s.encodeEvent(out, item.Message, item.Token, true)
					resume = new(item.Token)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		// Between two topics, the scan's token does not say which topic is next, so the last message's is kept.
		scan = next
		if !scan.Token.ByTopic() {
			resume = &scan.Token
		}
		if resume != nil {
			s.markSent(*resume)
		}
		err = s.out.send(encoded)
		release()
		if err != nil {
			return err
		}
	}
	return nil
}

// follow sends the messages after cursor as they are applied, until something fails.
func (s *streamer) follow(ctx context.Context, cursor ident.Position) (err error) {
	through := cursor
	for {
		if cursor >= through {
			span := s.watchers.take(s.watcher)
			cursor, through = max(cursor, span.After), span.Through
		}
		// This check must follow the take. Installing a snapshot interrupts the request, and moves
		// the head past messages that no watcher has seen.
		if err := s.checkOpen(ctx); err != nil {
			return err
		}
		if cursor, err = s.sendPage(ctx, cursor, through); err != nil {
			return err
		}
		if cursor >= through {
			select {
			case <-s.watcher.matched:
			case <-time.After(time.Until(s.out.keepAliveDue())):
			case <-ctx.Done():
			}
		}
	}
}

// sendPage sends the first page of a range that may be empty, and returns the position at which that page ends.
func (s *streamer) sendPage(ctx context.Context, after, through ident.Position) (reached ident.Position, _ error) {
	if after >= through {
		s.markSent(token.Plain(after))
		return after, s.out.send(nil)
	}
	encoded, release, err := s.read(ctx, func(out *bytes.Buffer, from storeTurn) error {
		page, err := from.Backlog(s.filters, after, through)
		reached = page.Through
		for _, m := range page.Messages {
			if !s.skipLate || !m.Late {
				s.encodeEvent(out, m, token.Plain(m.Position), false)
			}
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	defer release()
	s.markSent(token.Plain(reached))
	return reached, s.out.send(encoded)
}

// read returns the next page. A busy node refuses only a stream that has not started. Later the stream waits for its turn
// without a limit, and gets keep-alives meanwhile.
func (s *streamer) read(ctx context.Context, read readFunc) (_ []byte, release func(), _ error) {
	if !s.out.started {
		return s.readFirstPage(ctx, s.reads, read)
	}
	for {
		waiting, cancel := context.WithDeadlineCause(ctx, s.out.keepAliveDue(), errNoTurn)
		page, release, err := s.readPage(waiting, s.reads, read)
		cancel()
		if !errors.Is(err, errNoTurn) {
			return page, release, err
		}
		if err := s.out.send(nil); err != nil {
			return nil, nil, err
		}
	}
}

func (s *streamer) encodeEvent(out *bytes.Buffer, m *state.Message, resume token.Token, replayed bool) {
	event := api.Event{Topic: m.Topic, Message: s.describeMessage(m, resume), Replay: replayed}
	out.WriteString("id: " + event.Token + "\ndata: ")
	encode(out, event)
	out.WriteByte('\n')
}

func (s *streamer) markSent(resume token.Token) {
	s.out.lastID = resume.Text(s.Replicator.Generation())
}

func (s *streamer) checkOpen(ctx context.Context) error {
	if ctx.Err() != nil {
		return s.unavailable(context.Cause(ctx))
	}
	return nil
}

// keepAliveEvery is well below the idle timeouts of proxies.
const keepAliveEvery = 5 * time.Second

// eventWriter writes server-sent events. It writes nothing before the first send, so a failure until then can
// still become an HTTP error.
type eventWriter struct {
	w        http.ResponseWriter
	headOnly bool
	started  bool
	// lastID is the token from which the client can resume, for keep-alives to carry. It is empty at first.
	lastID    string
	lastWrite time.Time
}

// fail sends an error as the last event.
func (e *eventWriter) fail(cause api.Error) {
	out := bytes.NewBufferString("event: error\ndata: ")
	encode(out, cause)
	out.WriteByte('\n')
	_ = e.send(out.Bytes()) // The stream ends either way.
}

func (e *eventWriter) keepAliveDue() time.Time { return e.lastWrite.Add(keepAliveEvery) }

// send writes encoded events or, if there are none, a keep-alive when one is due. The first keep-alive is due at
// once, so that a client can resume without a gap before it has had any event.
func (e *eventWriter) send(encoded []byte) error {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-store")
		e.w.Header().Set("X-Accel-Buffering", "no") // This keeps nginx from buffering the stream.
	}
	if len(encoded) == 0 {
		if time.Now().Before(e.keepAliveDue()) {
			return nil
		}
		encoded = []byte(": keep-alive\n")
		if e.lastID != "" {
			encoded = append(encoded, "id: "+e.lastID+"\n"...)
		}
		encoded = append(encoded, '\n')
	}
	if write(e.w, encoded) != nil || http.NewResponseController(e.w).Flush() != nil || e.headOnly {
		return errClientGone
	}
	e.lastWrite = time.Now()
	return nil
}

// isReconnect reports whether r comes from a browser's EventSource that reconnects after its stream has ended.
func isReconnect(r *http.Request) bool {
	return r.URL.Path == "/v1/stream" && r.Header.Get("Accept") == "text/event-stream" && r.Header.Get("Last-Event-ID") != ""
}
