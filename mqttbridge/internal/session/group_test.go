package session_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

var (
	groups    = []string{"$share/all/t/#", "$share/some/t/a"}
	anyWindow = rapid.SampledFrom([]int{limits.Window, 3, 1, 8})
)

// groupModel is the members of two shared groups, and the actions that a test draws for them.
type groupModel struct{ *groupChecker }

func newGroupModel(t *rapid.T, reached pathCounts, graceful bool) groupModel {
	g := &groupChecker{graceful: graceful, grants: map[holding][]state.Lane{}, progress: map[ident.Epoch][]*entry.Progress{}}
	g.cluster = newCluster(t, g, reached)
	g.upgradeMostly("t")
	for _, pattern := range groups {
		g.addBacklog(pattern)
	}
	return groupModel{g}
}

func TestGroupRepeatsNothingWhileAllIsGraceful(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) { newGroupModel(t, reached, true).run(t) })
	reached.require(t, "give-back", "redo", "group overflow", "ordered hand-over")
}

func TestGroupKeepsItsPromisesThroughFailures(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) { newGroupModel(t, reached, false).run(t) })
	reached.require(t, "binding under a stale grant", "recall", "redo", "group overflow", "deadline",
		"stalled hand-over", "ordered hand-over", "repeat held back by the client")
}

func (w groupModel) run(t *rapid.T) {
	ordered := oneIn(t, 3, "ordered")
	for range rapid.IntRange(2, 4).Draw(t, "devices") {
		d := w.newDevice(rapid.SampledFrom([]entry.Expiry{entry.Never, entry.WithConnection}).Draw(t, "expiry"))
		w.addBacklog("t/+")
		w.join(t, d, ordered)
	}
	w.commitAll()
	moves := map[string]func(*rapid.T){
		"publish":      w.publish,
		"publish more": w.publish,
		"commit":       func(*rapid.T) { w.commitAmid() },
		"deliver":      w.onLink(func(l *link) { l.fill(rapid.SampledFrom([]int{plenty, 1, 2, 5}).Draw(t, "steps")) }),
		"exchange":     w.onLink(w.exchange),
		"progress":     w.onLink((*link).reportSoon),
		"round trip":   w.roundTrip,
		"subscribe":    w.onLink(func(l *link) { w.subscribe(l, w.anyGroup(), anyQoS.Draw(t, "qos"), oneIn(t, 10, "ordered")) }),
		"unsubscribe":  w.onLink(func(l *link) { l.append(&entry.Unsubscribe{Patterns: []string{groups[w.anyGroup()]}}) }),
		"come or go":   w.comeOrGo,
	}
	if !w.graceful {
		moves["fail"], moves["wait"], moves["fall behind"] = w.onLink(w.fail), w.wait, w.onLink(w.fallBehind)
	}
	t.Repeat(moves)

	// Members that are away or stuck must hold nothing back.
	for _, l := range w.links {
		if l.cutOff = false; !l.closed && l.interrupted {
			l.finish()
		} else if l.closed && !w.graceful {
			w.commitAmid(entry.DeclareLost{Origin: l.origin})
		}
	}
	w.drain()
	w.flood("t/a", 1, 8)
	w.drain()
	for _, d := range w.devices {
		if d.stuck, d.link.blocked = false, false; d.link.closed {
			w.connect(d, anyWindow.Draw(t, "window"))
		}
	}
	w.drain()
	for _, d := range w.devices {
		if len(d.received) > 0 {
			t.Fatalf("%s is left without a PUBREL for %v", d.name, d.received)
		}
	}
	if !w.backlogs[0].asked {
		w.checkSpread()
	}
}

// drain waits out the longest stall timeout, and the deadline after it.
func (w groupModel) drain() {
	for seconds := 0; ; seconds++ {
		w.settle()
		pattern, position := w.undelivered()
		if position == 0 {
			return
		}
		if w.graceful || seconds > 320 {
			w.t.Fatalf("position %d never reached %s", position, pattern)
		}
		w.second()
	}
}

// checkSpread floods one topic, with enough to meet every lane.
func (w groupModel) checkSpread() {
	const flood = 2 * ruleset.Lanes
	for _, d := range w.devices {
		w.subscribe(d.link, 0, 1, false)
	}
	w.settle()
	w.second() // a member whose write hung learns only from a tick that it is through
	w.settle()
	w.flood("t/busy/topic", 1, flood)
	w.drain()
	shares, messages := map[*device]int{}, w.backlogs[0].messages
	for _, d := range messages[len(messages)-flood:] {
		shares[d.writers[0].device]++
	}
	for _, d := range w.devices {
		if shares[d] < flood/len(w.devices)/2 {
			w.t.Fatalf("%s got %d of %d messages, as one of %d", d.name, shares[d], flood, len(w.devices))
		}
	}
}

func (w groupModel) onLink(move func(*link)) func(*rapid.T) {
	return func(t *rapid.T) {
		if open := w.open(); len(open) == 0 {
			w.comeOrGo(t)
		} else {
			move(open[rapid.IntRange(0, len(open)-1).Draw(t, "link")])
		}
	}
}

func (w groupModel) anyGroup() int {
	if oneIn(w.t, 4, "second group") {
		return 1
	}
	return 0
}

func (w groupModel) subscribe(l *link, groupBacklog int, qos ident.QoS, ordered bool) {
	l.append(&entry.Subscribe{Filters: []entry.Filter{{Pattern: w.patterns[groupBacklog], QoS: qos, ID: entry.SubscriptionID(groupBacklog + 1), Ordered: ordered}}})
}

func (w groupModel) join(t *rapid.T, d *device, ordered bool) {
	isNew := d.link == nil || d.expiry == entry.WithConnection
	l := w.connect(d, anyWindow.Draw(t, "window"))
	if isNew || rapid.Bool().Draw(t, "subscribes again") {
		w.subscribe(l, 0, anyQoS.Draw(t, "qos"), ordered)
	}
	if isNew && oneIn(t, 3, "own subscription") {
		w.subscribe(l, len(groups)+slices.Index(w.devices, d), max(1, anyQoS.Draw(t, "own qos")), false)
	}
}

func (w groupModel) publish(t *rapid.T) {
	messages := make([]entry.Publish, rapid.IntRange(2, 8).Draw(t, "count"))
	var payload []byte
	if oneIn(t, 25, "large") {
		payload = large
	}
	for i := range messages {
		name := rapid.SampledFrom([]string{"t/a", "t/b", "t/c/d", "t/e", "unheard"}).Draw(t, "topic")
		messages[i] = entry.Publish{Topic: name, QoS: anyQoS.Draw(t, "qos"), Payload: payload}
		if messages[i].Expires = oneIn(t, 8, "expires"); messages[i].Expires {
			messages[i].Expiry = entry.Expiry(rapid.IntRange(0, 12).Draw(t, "expiry"))
		}
	}
	w.commitAmid(w.publishes(messages...))
}

func (w groupModel) exchange(l *link) {
	if !l.device.stuck {
		l.exchange()
	}
}

func (w groupModel) roundTrip(*rapid.T) {
	w.commitAll()
	for _, l := range w.open() {
		l.fill(plenty)
		w.exchange(l)
	}
}

func (w groupModel) comeOrGo(t *rapid.T) {
	d := w.devices[rapid.IntRange(0, len(w.devices)-1).Draw(t, "device")]
	l := d.link
	if l.closed {
		if w.graceful {
			w.commitAll()
		}
		w.join(t, d, false)
		return
	}
	if w.graceful {
		l.hear(len(l.answers))
	}
	l.finish()
}

// fallBehind has a member's node lag from just before the member is to stop until
// past the deadline. Single moves would seldom add up to that.
func (w groupModel) fallBehind(l *link) {
	w.publish(w.t)
	l.fill(plenty)
	l.cutOff = true
	for _, other := range w.open() {
		w.subscribe(other, 0, anyQoS.Draw(w.t, "qos"), false)
	}
	w.comeOrGo(w.t)
	w.commitAll()
	w.now += ruleset.HandoverMillis
	w.second()
	l.cutOff = false
}
