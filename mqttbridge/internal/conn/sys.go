package conn

import (
	"runtime/metrics"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
)

var errUnlogged = cannot("$SYS is not logged, so it cannot be shared, replayed or committed: subscribe with a plain client such as mosquitto_sub, or read /metrics")

// sysFeed is a connection's $SYS topics. It is guarded by the writer's lock.
type sysFeed struct {
	sys.Feed
	timer *time.Timer
}

func (b *Broker) figures() sys.Figures {
	hub, retention, m := b.Hub.Load(), b.Store.Retention(), &b.Meters
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	return sys.Figures{
		Connected: uint64(hub.Connections), MostConnected: uint64(hub.MostConnections), Sessions: b.Store.Sessions(),
		Stored: uint64(retention.Tail.Position - retention.Trimmed.Position), StoredBytes: uint64(retention.Tail.Size - retention.Trimmed.Size),
		Subscriptions: uint64(m.Subscriptions.Load()), Shared: uint64(m.Shared.Load()),
		Expired: m.Expired.Load(), Inflight: uint64(m.Inflight.Load()), Heap: heap[0].Value.Uint64(),
		PayloadIn: m.In.Payload.Load(), PayloadOut: m.Out.Payload.Load(),
		Totals: [...]uint64{
			sys.PacketsIn: m.In.Packets.Load(), sys.PacketsOut: m.Out.Packets.Load(),
			sys.PublishesIn: m.In.Messages.Load(), sys.PublishesOut: m.Out.Messages.Load(),
			sys.BytesIn: m.In.Bytes.Load(), sys.BytesOut: m.Out.Bytes.Load(),
			sys.Dropped: m.Lost.Load() + m.Dropped[stats.TooLarge].Load(),
			sys.Sockets: m.Sockets.Load(), sys.Connects: m.Connects.Load(),
		},
	}
}

// subscribeSys gives add those of the subscriptions that are to $SYS. A client that commits
// can have inherited some with its session, and could not take a delivery without a position.
func (w *writer) subscribeSys(subscriptions []state.Subscription, add func(*sys.Feed, entry.Filter)) {
	sampled := false
	for _, sub := range subscriptions {
		if !topic.IsReserved(sub.Pattern) || w.terms.commits != nil || w.finished {
			continue
		}
		if w.sys == nil {
			w.sys = &sysFeed{timer: w.after(w.SysEvery, w.updateSys)}
		}
		if !sampled {
			w.sys.Update(w.board.Sample(0))
			sampled = true
		}
		add(&w.sys.Feed, sub.Filter)
	}
	w.unsubscribeSys(nil)
}

// unsubscribeSys also lets go of a feed that has nothing left.
func (w *writer) unsubscribeSys(patterns []string) {
	if w.sys == nil {
		return
	}
	for _, pattern := range patterns {
		w.sys.Unsubscribe(pattern)
	}
	if w.sys.Empty() {
		w.stopSys()
	}
}

func (w *writer) stopSys() {
	if w.sys != nil {
		w.sys.timer.Stop()
		w.sys = nil
	}
}

// updateSys takes a sample that is a little old, so that many subscribers share few.
func (w *writer) updateSys() {
	if w.sys != nil {
		w.sys.Update(w.board.Sample(w.SysEvery / 10))
		w.sys.timer.Reset(w.SysEvery)
		w.wake.Raise()
	}
}

// deliverSys goes at QoS 0, beside the session's window and ahead of its backlog.
func (w *writer) deliverSys(run *tally) {
	for w.sys != nil && len(w.out) < limits.WriteBytes {
		m, due := w.sys.Next()
		if !due {
			return
		}
		if !w.pass.MayRead(m.Topic) {
			continue
		}
		var fits bool
		message := &state.Message{Publish: entry.Publish{Topic: m.Topic, Payload: []byte(m.Payload)}}
		if w.out, fits = w.encode.Publish(w.out, session.Delivery{Message: message, Retain: m.Retain, Subscriptions: m.Subscriptions}); fits { // one that does not was never owed
			run.message(len(message.Payload))
		}
	}
}
