package httpapi

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/store"
)

func (a *API) getRecord(w http.ResponseWriter, r *request) error {
	value, release, err := readWithinBudget(r.Context(), a, func() (*state.Message, int, error) {
		value, err := readStoreOrFork(a, r, func(from *store.Store) (*state.Message, error) {
			_, m, err := retainedValue(from, r.topic())
			return m, err
		})
		return value, len(payloadOf(value)), err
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
	if r.failsIfNoneMatch(value) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	// The publisher's content type is never used, because a browser must not run what a device sent.
	return replyBytes(w, http.StatusOK, "application/octet-stream", value.Payload)
}

// readStoreOrFork gives a stale read on an island the island's fork, and tries again if the island ends meanwhile. Other
// reads must use the store: a barrier can pass while the node is still an island, and the fork then lacks what the barrier
// has waited for.
func readStoreOrFork[T any](a *API, r *request, read func(*store.Store) (T, error)) (T, error) {
	for {
		fork, from := a.Replicator.Fork(), a.Store
		if fork != nil && r.isTrue("stale") {
			from = fork.Store
		}
		if result, err := read(from); err == nil || a.Replicator.Fork() == fork {
			return result, err
		}
	}
}

// retainedValue returns the stamp of a topic's newest retained write. It also returns that write, unless it is a
// tombstone or has expired.
func retainedValue(from *store.Store, name string) (stored ident.Stamp, visible *state.Message, err error) {
	value, m, err := from.Value(name)
	if m != nil && m.Expired(from.SteadyNow()) {
		m = nil
	}
	return value.Stamp, m, err
}

func payloadOf(m *state.Message) []byte {
	if m == nil {
		return nil
	}
	return m.Payload
}

// entityTag matches one ETag. It also matches one without quotes, which is what a shell leaves or JSON shows.
var entityTag = regexp.MustCompile(`(W/)?"[^"]*"|[^\s,]+`)

func etag(m *state.Message) string { return `"` + m.Stamp.String() + `"` }

// listsETag reports whether the lines of an If-Match or If-None-Match header match value, which may be nil.
func listsETag(lines []string, value *state.Message, weakly bool) bool {
	if value == nil {
		return false
	}
	for _, tag := range entityTag.FindAllString(strings.Join(lines, ","), -1) {
		if weakly {
			tag = strings.TrimPrefix(tag, "W/")
		}
		if tag == "*" || tag == etag(value) || tag == value.Stamp.String() {
			return true
		}
	}
	return false
}

func (r *request) checkIfMatch(value *state.Message) error {
	switch lines := r.Header["If-Match"]; {
	case lines == nil || listsETag(lines, value, false):
		return nil
	case value == nil:
		return failf(http.StatusPreconditionFailed, "If-Match does not hold: the topic has no retained value")
	}
	return failf(http.StatusPreconditionFailed, "If-Match does not hold: the value has the version %s", value.Stamp)
}

func (r *request) failsIfNoneMatch(value *state.Message) bool {
	return listsETag(r.Header["If-None-Match"], value, true)
}

func (r *request) checkConditions(value *state.Message) error {
	if err := r.checkIfMatch(value); err != nil || !r.failsIfNoneMatch(value) {
		return err
	}
	return failf(http.StatusPreconditionFailed, "If-None-Match does not hold: the topic has a value, with the version %s", value.Stamp)
}

const previewBytes = 256

func (a *API) listTopics(w http.ResponseWriter, r *request) error {
	return replyFromStore(a, w, r, func(storeTurn) (api.Topics, error) {
		return readStoreOrFork(a, r, func(from *store.Store) (api.Topics, error) { return describeTopics(from, r.page()) })
	})
}

func describeTopics(from *store.Store, q state.NameQuery) (api.Topics, error) {
	page, err := from.ListTopics(q)
	answer, now := api.Topics{Topics: make([]api.Topic, len(page.Nodes)), Next: page.Next}, from.SteadyNow()
	for i, node := range page.Nodes {
		answer.Topics[i] = api.Topic{Name: node.Name, Branch: node.IsBranch, Unreadable: node.Unreadable}
		if m := node.Value; m != nil && !m.Expired(now) {
			answer.Topics[i].Value = &api.Value{Preview: m.Payload[:min(len(m.Payload), previewBytes)], Size: len(m.Payload), Version: m.Stamp.String()}
		}
	}
	return answer, err
}
