package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/replay"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/token"
)

func (a *API) stream(w http.ResponseWriter, r *request) error {
	filters, err := r.filters()
	if err != nil {
		return err
	}
	if err := a.catchUp(r); err != nil {
		return err
	}
	options, err := a.streamOptions(r, filters)
	if err != nil {
		return err
	}
	watcher, remove := a.watchers.add(filters)
	defer remove()
	scan, err := a.begin(r, options, filters)
	if err != nil {
		return err
	}
	f := follower{API: a, filters: filters, skipLate: options.SkipLate, watcher: watcher, out: &events{w: w, head: r.Method == http.MethodHead}}
	if err = f.replay(r.Context(), scan); err == nil {
		err = f.follow(r.Context(), scan.At)
	}
	switch {
	case errors.Is(err, errHungUp):
	case !f.out.started:
		return err
	default:
		_, cause := a.explain(r.Request, err)
		f.out.fail(cause)
	}
	return nil
}

// streamOptions lets Last-Event-ID decide, since a browser that reconnects repeats its first URL.
func (a *API) streamOptions(r *request, filters []string) (replay.Options, error) {
	options := r.replayOptions()
	if id := r.Header.Get("Last-Event-ID"); id != "" {
		if _, err := token.Parse(id, a.Replicator.Generation(), filters); err != nil {
			return options, refuseStart(fmt.Errorf("header Last-Event-ID: %w", err))
		}
		options.From, options.Last = id, ""
	}
	return options, nil
}

// follower sends one stream, a page at a time.
type follower struct {
	*API
	filters  []string
	skipLate bool
	watcher  *watcher
	out      *events
}

func (f *follower) send(m *state.Message, resume token.Token, replayed bool) {
	f.out.add(api.Event{Topic: m.Topic, Message: f.describe(m, resume), Replay: replayed})
}

// reach notes that all before resume has been sent.
func (f *follower) reach(resume token.Token) { f.out.resume = resume.Text(f.Replicator.Generation()) }

func (f *follower) check(ctx context.Context) error {
	if ctx.Err() != nil {
		return f.unavailable(context.Cause(ctx))
	}
	return nil
}

func (f *follower) replay(ctx context.Context, scan entry.Scan) error {
	for scan.Pending {
		if err := f.check(ctx); err != nil {
			return err
		}
		page, release, err := within(ctx, f.API, func() (page state.ReplayPage, size int, err error) {
			page, err = f.Store.Replay(f.filters, scan, f.skipLate)
			for _, item := range page.Items {
				size += jsonSize(item.Message)
			}
			return page, size, err
		})
		if err != nil {
			return err
		}
		now := f.Store.SteadyNow()
		for _, item := range page.Items {
			if !item.Message.Expired(now) {
				f.send(item.Message, item.Token, true)
			}
		}
		// Between two topics, a token alone does not say which comes next.
		if scan = page.Next; !scan.Token.ByTopic() {
			f.reach(scan.Token)
		}
		err = f.out.flush()
		if release(); err != nil {
			return err
		}
	}
	return nil
}

// sendPage sends the first page of a span, which may be empty, and returns where that ends.
func (f *follower) sendPage(ctx context.Context, after, through ident.Position) (ident.Position, error) {
	page, release, err := within(ctx, f.API, func() (page state.LogPage, size int, err error) {
		page, err = f.Store.Backlog(f.filters, after, max(after, through))
		for _, m := range page.Messages {
			size += jsonSize(m)
		}
		return page, size, err
	})
	if err != nil {
		return 0, err
	}
	defer release()
	for _, m := range page.Messages {
		if !f.skipLate || !m.Late {
			f.send(m, token.Plain(m.Position), false)
		}
	}
	f.reach(token.Plain(page.Through))
	return page.Through, f.out.flush()
}

// follow sends what comes after cursor, until something fails.
func (f *follower) follow(ctx context.Context, cursor ident.Position) (err error) {
	through := cursor
	for {
		if cursor >= through {
			span := f.watchers.take(f.watcher)
			cursor, through = max(cursor, span.After), span.Through
		}
		// After the take: a snapshot moves the head past messages that no watcher saw.
		if err := f.check(ctx); err != nil {
			return err
		}
		if cursor, err = f.sendPage(ctx, cursor, through); err != nil {
			return err
		}
		if cursor >= through {
			select {
			case <-f.watcher.matched:
			case <-f.out.keepAliveDue():
			case <-ctx.Done():
			}
		}
	}
}
