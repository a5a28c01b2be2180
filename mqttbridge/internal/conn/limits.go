package conn

import (
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Limits are those that an operator sets. Zero means none.
type Limits struct {
	// Connections and Replays are the node's, and Sessions the cluster's.
	Connections, Replays int
	Sessions             uint64
	// Subscriptions is for one session, and PublishRate, a second, for one connection.
	Subscriptions, PublishRate int
	Topic                      topic.Limit
}

// places counts those of one kind that are taken.
type places struct{ taken atomic.Int64 }

func (p *places) take(limit int) bool {
	for {
		taken := p.taken.Load()
		if limit > 0 && taken >= int64(limit) {
			return false
		}
		if p.taken.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

func (p *places) give() { p.taken.Add(-1) }

// roster is a session's subscriptions, counted against their limits.
type roster struct {
	patterns      map[string]struct{}
	shared, bytes int
}

func weight(pattern string) int { return len(pattern) + limits.LevelBytes*topic.Levels(pattern) }

// check says why one more subscription does not fit, if it does not.
func (r *roster) check(pattern string, limit int) error {
	_, shared := topic.Shared(pattern)
	switch _, has := r.patterns[pattern]; {
	case has:
	case shared && r.shared >= limits.SharedSubscriptions:
		return overLimit("a session cannot have more than %d shared subscriptions", limits.SharedSubscriptions)
	case limit > 0 && len(r.patterns) >= limit:
		return overLimit("a session cannot have more than %d subscriptions (--max-subscriptions)", limit)
	case r.bytes+weight(pattern) > limits.FilterBytes:
		return overLimit("a session's filters cannot take more than %d MiB together", limits.FilterBytes/limits.MiB)
	}
	return nil
}

// add keeps pattern, which must not lie in the read buffer.
func (r *roster) add(pattern string, meters *stats.Clients) {
	if _, has := r.patterns[pattern]; has {
		return
	}
	if r.patterns == nil {
		r.patterns = map[string]struct{}{}
	}
	r.patterns[pattern] = struct{}{}
	r.count(pattern, 1, meters)
}

func (r *roster) remove(pattern string, meters *stats.Clients) {
	if _, has := r.patterns[pattern]; has {
		delete(r.patterns, pattern)
		r.count(pattern, -1, meters)
	}
}

func (r *roster) count(pattern string, n int, meters *stats.Clients) {
	if _, shared := topic.Shared(pattern); shared {
		r.shared += n
		meters.Shared.Add(n)
	} else {
		meters.Subscriptions.Add(n)
	}
	r.bytes += n * weight(pattern)
}

// leave is for the end of the connection.
func (r *roster) leave(meters *stats.Clients) {
	meters.Shared.Add(-r.shared)
	meters.Subscriptions.Add(r.shared - len(r.patterns))
}

// replayPlace is a connection's one place among the node's replays, for all of its own.
type replayPlace struct {
	held bool
	// asked counts the subscribes that have it, and are on their way through the log.
	asked int
}

// askReplay is called by the reader.
func (w *writer) askReplay() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.replay.held = w.replay.held || w.replays.take(w.Limits.Replays); w.replay.held {
		w.replay.asked++
	}
	return w.replay.held
}

// countReplay never refuses a replay that has begun, and frees the place of one that has stalled.
func (w *writer) countReplay() {
	wanted := !w.finished && (w.replay.asked > 0 || !w.stall.stalled && w.session.Replaying())
	switch {
	case wanted && !w.replay.held:
		w.replays.take(0)
	case !wanted && w.replay.held:
		w.replays.give()
	}
	w.replay.held = wanted
}
