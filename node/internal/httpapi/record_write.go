package httpapi

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/node/internal/mergepatch"
)

func (a *API) putRecord(w http.ResponseWriter, r *request) error {
	return a.withBody(w, r, func(body []byte) error {
		if len(body) == 0 {
			return failf(http.StatusBadRequest, "the body is empty, and MQTT has no empty value: to remove the value, use DELETE")
		}
		return a.replace(w, r, body)
	})
}

func (a *API) deleteRecord(w http.ResponseWriter, r *request) error { return a.replace(w, r, nil) }

func (a *API) replace(w http.ResponseWriter, r *request, payload []byte) error {
	written, err := a.change(r, len(payload), func(ctx context.Context, expects *ident.Stamp, _ *state.Message) (*state.Message, error) {
		return a.swap(ctx, r.topic(), expects, payload)
	})
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(written))
	return reply(w, http.StatusOK, a.receipt(written))
}

func (a *API) patchRecord(w http.ResponseWriter, r *request) error {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/json-patch+json") {
		return failf(http.StatusUnsupportedMediaType, "send a merge patch (RFC 7386): taken for one, a JSON Patch would replace the value")
	}
	var (
		merged  []byte
		written *state.Message
	)
	release := func() {}
	defer func() { release() }()
	err := a.withBody(w, r, func(patch []byte) (err error) {
		written, err = a.change(r, len(patch), func(ctx context.Context, expects *ident.Stamp, visible *state.Message) (_ *state.Message, err error) {
			value := payloadOf(visible)
			cost, readsAgain := mergepatch.Cost(value, patch), len(value) > limits.PageBytes
			if readsAgain { // Any number of patches may wait for room, so they must not keep their values.
				value = nil
			}
			release()
			if release, err = a.merges.take(ctx, cost); err != nil {
				return nil, a.unavailable(err)
			}
			if readsAgain {
				stored, again, err := valueIn(a.Store, r.topic())
				if err != nil || stored != *expects || again == nil {
					return nil, err
				}
				value = again.Payload
			}
			if merged, err = a.merge(value, patch); err != nil {
				return nil, err
			}
			return a.swap(ctx, r.topic(), expects, merged)
		})
		return err
	})
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(written))
	return replyWith(w, http.StatusOK, "application/json", merged)
}

func (a *API) merge(value, patch []byte) ([]byte, error) {
	switch merged, err := mergepatch.Apply(value, patch); {
	case errors.Is(err, mergepatch.ErrValue):
		return nil, failf(http.StatusConflict, "%w; PUT replaces it", err)
	case err != nil:
		return nil, failure{error: err, status: http.StatusBadRequest}
	case len(merged) > a.MaxBody:
		return nil, a.tooLarge("the merged value")
	default:
		return merged, nil
	}
}

// attempt tries a write against what valueIn returned. It returns nil if that has changed.
type attempt func(ctx context.Context, expects *ident.Stamp, visible *state.Message) (*state.Message, error)

// change makes attempts until one holds. Even a write without a condition goes this way:
// it could otherwise lose, by its version, to a patch that never saw it.
func (a *API) change(r *request, size int, try attempt) (*state.Message, error) {
	ctx, cancel := withPatienceFor(r.Context(), size)
	defer cancel()
	done, err := a.turns.take(ctx, r.topic())
	if err != nil {
		return nil, a.unavailable(err)
	}
	defer done()
	// Within the turn, the barrier is also the gap in which another node's retry gets
	// through. Without one the leader, which learns of each write first, would always win.
	if err := a.barrier(ctx); err != nil {
		return nil, err
	}
	blind := r.Method != http.MethodPatch && !r.isConditional()
	for conflicts, spent := 0, 0; ; conflicts++ {
		switch {
		case conflicts > 1 && (ctx.Err() != nil || spent > limits.RetryBytes):
			return nil, failf(http.StatusServiceUnavailable, "the value changed %d times during this write, which was given up: try again", conflicts)
		case ctx.Err() != nil:
			return nil, a.unavailable(context.Cause(ctx))
		}
		stored, visible, err := valueIn(a.Store, r.topic())
		_, damaged := errors.AsType[*state.UnreadableError](err)
		if err != nil && (!damaged || !blind) {
			return nil, err // only a write that needs nothing of a damaged value can replace it
		}
		if err := r.checkConditions(visible); err != nil {
			return nil, err
		}
		expects := &stored
		if blind && conflicts > 0 && visible != nil && visible.Expects == nil {
			expects = nil // the topic is being published to, and that may never pause for long enough
		}
		spent += max(size, payloadSize(visible)) // Counted first, so that the old value need not stay in memory.
		if written, err := try(ctx, expects, visible); written != nil || err != nil {
			return written, err
		}
	}
}

// swap logs a retained write unless the topic's last one is not what it expects, and then returns nil.
func (a *API) swap(ctx context.Context, name string, expects *ident.Stamp, payload []byte) (*state.Message, error) {
	return a.commit(ctx, &entry.Publish{Topic: name, QoS: 1, Retain: true, Expects: expects, Payload: payload})
}

// turns lines up this node's writers of each topic. Of those that wrote at once, all
// but one would have to write again.
type turns struct {
	mu sync.Mutex
	// lines has only the topics that are being written.
	lines map[string]*line
}

type line struct {
	front  chan struct{}
	length int
}

func (t *turns) take(ctx context.Context, name string) (done func(), _ error) {
	l := t.addUsers(name, 1)
	select {
	case l.front <- struct{}{}:
		return func() { <-l.front; t.addUsers(name, -1) }, nil
	case <-ctx.Done():
		t.addUsers(name, -1)
		return nil, context.Cause(ctx)
	}
}

func (t *turns) addUsers(name string, n int) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[string]*line{}
	}
	l := t.lines[name]
	if l == nil {
		l = &line{front: make(chan struct{}, 1)}
		t.lines[name] = l
	}
	if l.length += n; l.length == 0 {
		delete(t.lines, name)
	}
	return l
}
