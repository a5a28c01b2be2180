package httpapi

import (
	"context"
	"errors"
	"net/http"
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
		return a.setValue(w, r, body)
	})
}

func (a *API) deleteRecord(w http.ResponseWriter, r *request) error { return a.setValue(w, r, nil) }

// setValue replaces the topic's retained value, or deletes it if payload is nil.
func (a *API) setValue(w http.ResponseWriter, r *request, payload []byte) error {
	written, err := a.writeRecord(r, len(payload), func(ctx context.Context, expects *ident.Stamp, _ *state.Message) (*state.Message, error) {
		return a.compareAndSet(ctx, r.topic(), expects, payload)
	})
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(written))
	return reply(w, a.receipt(written))
}

// patchRecord counts the merged value against mergeMemory until it is sent.
func (a *API) patchRecord(w http.ResponseWriter, r *request) error {
	var (
		merged  []byte
		written *state.Message
	)
	release := func() {}
	defer func() { release() }()
	err := a.withBody(w, r, func(patch []byte) (err error) {
		written, err = a.writeRecord(r, len(patch), func(ctx context.Context, expects *ident.Stamp, visible *state.Message) (_ *state.Message, err error) {
			value := payloadOf(visible)
			cost, readsAgain := mergepatch.Cost(value, patch), len(value) > limits.PageBytes
			if readsAgain { // Any number of patches may wait for memory, so they must not hold large values meanwhile.
				value = nil
			}
			release()
			if release, err = a.mergeMemory.acquire(ctx, cost); err != nil {
				return nil, a.unavailable(err)
			}
			if readsAgain {
				stored, again, err := retainedValue(a.Store, r.topic())
				if err != nil || stored != *expects || again == nil {
					return nil, err
				}
				value = again.Payload
			}
			if merged, err = a.merge(value, patch); err != nil {
				return nil, err
			}
			return a.compareAndSet(ctx, r.topic(), expects, merged)
		})
		return err
	})
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(written))
	return replyBytes(w, http.StatusOK, "application/json", merged)
}

func (a *API) merge(value, patch []byte) ([]byte, error) {
	switch merged, err := mergepatch.Apply(value, patch); {
	case errors.Is(err, mergepatch.ErrValue):
		return nil, failf(http.StatusConflict, "%w; PUT replaces it", err)
	case err != nil:
		return nil, statusError{error: err, status: http.StatusBadRequest}
	case len(merged) > a.MaxBody:
		return nil, a.tooLargeError("the merged value")
	default:
		return merged, nil
	}
}

// writeAttempt tries one write, given the results of retainedValue. It returns nil and no error if the value has
// changed meanwhile.
type writeAttempt func(ctx context.Context, expects *ident.Stamp, visible *state.Message) (*state.Message, error)

// writeRecord reads the topic's value and calls try, until an attempt succeeds. Even an unconditional write goes
// this way. Otherwise it could have a lower version than a patch that never saw it, and lose to that patch.
func (a *API) writeRecord(r *request, size int, try writeAttempt) (*state.Message, error) {
	ctx, cancel := withWriteTimeout(r.Context(), size)
	defer cancel()
	unlock, err := a.topicLocks.lock(ctx, r.topic())
	if err != nil {
		return nil, a.unavailable(err)
	}
	defer unlock()
	// The barrier runs under the topic's lock, so it also leaves a gap in which another node's retry can
	// succeed. Without that gap the leader, which learns of each write first, would always win.
	if err := a.barrier(ctx); err != nil {
		return nil, err
	}
	unconditional := r.Method != http.MethodPatch && r.Header["If-Match"] == nil && r.Header["If-None-Match"] == nil
	for conflicts, retriedBytes := 0, 0; ; conflicts++ {
		switch {
		case conflicts > 1 && (ctx.Err() != nil || retriedBytes > limits.RetryBytes):
			return nil, failf(http.StatusServiceUnavailable, "the value changed %d times during this write, which was given up: try again", conflicts)
		case ctx.Err() != nil:
			return nil, a.unavailable(context.Cause(ctx))
		}
		stored, visible, err := retainedValue(a.Store, r.topic())
		_, damaged := errors.AsType[*state.UnreadableError](err)
		if err != nil && (!damaged || !unconditional) {
			return nil, err // Only an unconditional write can replace a damaged value.
		}
		if err := r.checkConditions(visible); err != nil {
			return nil, err
		}
		expects := &stored
		if unconditional && conflicts > 0 && visible != nil && visible.Expects == nil {
			expects = nil // A client is publishing to the topic, and may never pause for long enough.
		}
		retriedBytes += max(size, len(payloadOf(visible))) // This comes before try, so that the old value can be freed during it.
		if written, err := try(ctx, expects, visible); written != nil || err != nil {
			return written, err
		}
	}
}

// compareAndSet logs a retained write. It returns nil if expects is set, and is not the stamp of the topic's last one.
func (a *API) compareAndSet(ctx context.Context, name string, expects *ident.Stamp, payload []byte) (*state.Message, error) {
	return a.appendUntilApplied(ctx, &entry.Publish{Topic: name, QoS: 1, Retain: true, Expects: expects, Payload: payload})
}

// topicLocks lets this node's requests write a topic one at a time. Otherwise all but one would have to retry.
type topicLocks struct {
	mu sync.Mutex
	// byTopic has only the topics that are being written.
	byTopic map[string]*topicLock
}

type topicLock struct {
	// held has a value while the lock is held. users counts the holder and the waiters.
	held  chan struct{}
	users int
}

func (t *topicLocks) lock(ctx context.Context, name string) (unlock func(), _ error) {
	l := t.addUsers(name, 1)
	select {
	case l.held <- struct{}{}:
		return func() { <-l.held; t.addUsers(name, -1) }, nil
	case <-ctx.Done():
		t.addUsers(name, -1)
		return nil, context.Cause(ctx)
	}
}

// addUsers creates a topic's lock for its first user, and drops it after the last.
func (t *topicLocks) addUsers(name string, n int) *topicLock {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byTopic == nil {
		t.byTopic = map[string]*topicLock{}
	}
	l := t.byTopic[name]
	if l == nil {
		l = &topicLock{held: make(chan struct{}, 1)}
		t.byTopic[name] = l
	}
	if l.users += n; l.users == 0 {
		delete(t.byTopic, name)
	}
	return l
}
