package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

// valueIn returns the stamp of a topic's newest retained write, and that write unless
// it is a tombstone or has expired.
func valueIn(from *store.Store, name string) (stored ident.Stamp, visible *state.Message, err error) {
	value, m, err := from.Value(name)
	if m != nil && m.Expired(from.SteadyNow()) {
		m = nil
	}
	return value.Stamp, m, err
}

// readSite shows an island's own writes to a stale read alone. A barrier can pass while the
// node is still an island, and the fork then lacks what the barrier has waited for.
func readSite[T any](a *API, r *request, read func(*store.Store) (T, error)) (T, error) {
	for {
		fork, from := a.Replicator.Fork(), a.Store
		if fork != nil && r.is("stale") {
			from = fork.Store
		}
		if result, err := read(from); err == nil || a.Replicator.Fork() == fork {
			return result, err
		}
	}
}

func payloadSize(m *state.Message) int { return len(payloadOf(m)) }

func (a *API) getRecord(w http.ResponseWriter, r *request) error {
	value, release, err := within(r.Context(), a, func() (*state.Message, int, error) {
		value, err := readSite(a, r, func(from *store.Store) (*state.Message, error) {
			_, m, err := valueIn(from, r.topic())
			return m, err
		})
		return value, payloadSize(value), err
	})
	if err != nil {
		return err
	}
	defer release()
	if value == nil {
		return failf(http.StatusNotFound, "topic %.200q has no retained value", r.topic())
	}
	if err := r.checkIfMatch(value); err != nil {
		return err
	}
	w.Header().Set("ETag", etag(value))
	w.Header().Set("Cache-Control", "no-cache")
	if r.rulesOut(value) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	// Never the publisher's content type: a browser must not run what a device sent.
	return replyWith(w, http.StatusOK, "application/octet-stream", value.Payload)
}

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
