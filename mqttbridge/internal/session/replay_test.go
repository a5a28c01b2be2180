package session_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

const groupFilter = "x/#"

// A replay is what the whole log says that it should be, in its order, with tokens that
// cover just what came before, and ahead of all that was logged after it. In the end
// everything above QoS 0 has arrived, or has been counted as lost.
func TestReplaysAndSweepsLoseNothingUncounted(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) {
		c := &replayChecker{
			requests: map[entry.SubscriptionID]*request{sharedID: nil}, stored: replaySubscriptions{}, histories: map[ident.Version]*history{},
			metas: map[ident.PacketID]entry.Meta{}, sources: map[ident.PacketID]*history{}, newest: map[*link]ident.Position{},
			live: map[ident.Position]int{}, shared: map[ident.Position]int{}, exact: map[ident.Position]bool{}, dropped: map[bool]int{},
		}
		c.cluster = newCluster(t, c, reached)
		c.upgradeMostly("a")
		w := &replayModel{replayChecker: c, crashes: rapid.Bool().Draw(t, "crashes"), floods: oneIn(t, 4, "floods"), skipLate: map[string]bool{}}
		for _, pattern := range slices.Sorted(maps.Keys(patterns)) {
			w.skipLate[pattern] = oneIn(t, 4, "skips late")
		}
		w.reader = w.newDevice(entry.Never)
		for _, d := range []*device{w.reader, w.newDevice(entry.Never)} {
			w.resume(d).append(&entry.Subscribe{Filters: []entry.Filter{{Pattern: "$share/g/" + groupFilter, QoS: 2, ID: sharedID}}})
		}
		w.commitAll()
		for range 3 {
			w.publish(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish":     w.publish,
			"subscribe":   w.subscribe,
			"unsubscribe": w.unsubscribe,
			"deliver":     func(t *rapid.T) { w.anyLink(t).fill(rapid.IntRange(1, 8).Draw(t, "steps")) },
			"exchange":    func(t *rapid.T) { w.anyLink(t).exchange() },
			"round trip":  w.roundTrip,
			"commit":      func(*rapid.T) { w.commitAmid() },
			"progress":    func(t *rapid.T) { w.anyLink(t).reportSoon() },
			"reconnect":   func(t *rapid.T) { w.reconnect(w.anyLink(t)) },
			"retain":      w.retain,
		})
		w.catchUp()
		w.checkComplete()
	})
	reached.require(t, "resumed in mid-replay", "token sent again", "carried on", "replayed again", "reshaped", "refused", "cut short", "carried", "lost")
}

// replayModel is the actions that a test draws for a replayChecker's reader.
type replayModel struct {
	*replayChecker
	crashes, floods bool
	// skipLate is fixed for each pattern, so that what is owed does not depend on when it is sent.
	skipLate map[string]bool
}

func (w *replayModel) anyLink(t *rapid.T) *link {
	if oneIn(t, 5, "the other member") {
		return w.devices[1].link
	}
	return w.reader.link
}

func (w *replayModel) resume(d *device) *link {
	return w.connect(d, rapid.SampledFrom([]int{1, 2, 3, 20}).Draw(w.t, "window"))
}

func (w *replayModel) publish(t *rapid.T) {
	entries := make([]entry.Entry, rapid.IntRange(1, 5).Draw(t, "count"))
	for i := range entries {
		m := &entry.Publish{Topic: anyTopic.Draw(t, "topic"), QoS: anyQoS.Draw(t, "qos"), Payload: []byte("x")}
		if w.floods && oneIn(t, 6, "large") {
			m.Payload = large[:storetest.Quota]
		}
		n := len(w.log) + i + 1
		entries[i] = entry.Entry{Op: m, Version: ident.Version((n+20-rapid.IntRange(0, 20).Draw(t, "lag"))<<16 + n)}
	}
	w.now += ident.CommitTime(rapid.SampledFrom([]int{1000, 0}).Draw(t, "pause"))
	w.commitAmid(w.store.Batch(ident.Origin{Node: "publisher", Incarnation: storetest.Origin}, entries...))
}

func (w *replayModel) subscribe(t *rapid.T) {
	l, r := w.reader.link, new(request)
	if oneIn(t, 4, "catch up first") {
		w.catchUp()
		l, r.calm = w.reader.link, !w.midReplay
	}
	filters := rapid.SliceOfNDistinct(anyPattern, 1, 3, rapid.ID).Draw(t, "filters")
	r.skipLate = w.skipLate[filters[0]]
	// Each form has one wording, so that a later subscribe can repeat it.
	if form := rapid.IntRange(0, 4).Draw(t, "form"); form < 4 {
		r.replay = &entry.Replay{RequestHash: entry.RequestHash(form + 1)}
		switch form {
		case 1:
			r.replay.Last = token.Count(rapid.IntRange(1, 3).Draw(t, "last"))
		case 2:
			r.replay.Start, r.replay.Token = entry.FromToken, token.Plain(ident.Position(rapid.IntRange(0, len(w.log)).Draw(t, "token")))
		case 3:
			r.replay.Start, r.replay.Time = entry.FromTime, w.now-min(w.now, ident.CommitTime(1000*rapid.IntRange(0, 5).Draw(t, "ago")))
		}
	}
	op := new(entry.Subscribe)
	for _, pattern := range filters {
		if id := entry.SubscriptionID(len(w.requests) + 1); w.skipLate[pattern] == r.skipLate {
			w.requests[id] = r
			op.Filters = append(op.Filters, entry.Filter{
				Pattern: pattern, QoS: patterns[pattern], ID: id, RetainHandling: entry.SendNoRetained, Meta: true, SkipLate: r.skipLate, Replay: r.replay,
			})
		}
	}
	if p := l.session.BeforeSubscribe(); p != nil {
		l.append(p)
	}
	if l.append(op); !oneIn(t, 3, "held up") {
		w.commitAll()
	}
}

func (w *replayModel) unsubscribe(t *rapid.T) {
	w.reader.link.append(&entry.Unsubscribe{Patterns: []string{anyPattern.Draw(t, "pattern")}})
}

func (w *replayModel) roundTrip(t *rapid.T) {
	l := w.anyLink(t)
	l.fill(plenty)
	w.commitAll()
	l.fill(plenty)
	l.exchange()
}

func (w *replayModel) reconnect(old *link) {
	old.read(rapid.IntRange(0, len(old.wire)).Draw(w.t, "last read"))
	if w.crashes && rapid.Bool().Draw(w.t, "crash") {
		w.crashed = true
		old.crash()
	} else {
		old.finish()
		w.commitAll()
	}
	if oneIn(w.t, 4, "sleeps") {
		w.publish(w.t)
		w.retain(w.t)
	}
	w.resume(old.device)
}

// retain takes one of the leader's steps. Connections commit between a plan and its sweeps.
func (w *replayModel) retain(t *rapid.T) {
	if r := w.store.Retention(); r.Trimmed != r.Floor {
		w.store.SweepAll(func(c entry.Command) { w.commitAmid(c) })
	} else if oneIn(t, 2, "floor") {
		w.store.RaiseFloor(func(c entry.Command) { w.commitAmid(c) })
		w.floor = w.store.Retention().Floor.Position
	}
}

// catchUp runs until the clients have all that they will get.
func (w *replayModel) catchUp() {
	for {
		w.settle()
		i := slices.IndexFunc(w.devices, func(d *device) bool { return d.link.interrupted })
		if i < 0 {
			return
		}
		w.devices[i].link.finish()
		w.commitAll()
		w.resume(w.devices[i])
	}
}

func (w *replayModel) checkComplete() {
	missing := map[bool][]*state.Message{}
	for _, m := range w.log {
		if qos, _ := w.stored.wants(m, nil); qos > 0 && w.live[m.Position] == 0 {
			missing[false] = append(missing[false], m)
		}
		if m.QoS > 0 && topic.Match(groupFilter, m.Topic) && w.shared[m.Position] == 0 {
			missing[true] = append(missing[true], m)
		}
	}
	for _, h := range w.histories {
		var rest []*state.Message
		for _, m := range h.owed {
			if qos, _ := w.stored.wants(m, h); qos > 0 && h.arrived[m.Position] == 0 {
				rest = append(rest, m)
			}
		}
		if h.ended { // which counts once
			rest = rest[:min(len(rest), 1)]
		}
		missing[false] = append(missing[false], rest...)
	}
	for isGroup, all := range missing {
		if len(all) > w.dropped[isGroup] {
			w.t.Fatalf("%d messages never arrived, the first at position %d, and %d count as lost (the group's: %t)", len(all), all[0].Position, w.dropped[isGroup], isGroup)
		}
	}
}
