package session_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// Each filter has topics of its own, so that a topic tells the QoS of its subscription.
var (
	islandFilters = map[string]ident.QoS{"zero/#": 0, "one/#": 1, "two/#": 2}
	anyFilter     = rapid.SampledFrom([]string{"one/#", "two/#", "zero/#"})
	anySiteTopic  = rapid.SampledFrom([]string{"one/a", "two/a", "zero/a", "one/b", "two/b", "zero/b", "unheard"})
)

// islandModel is one device, whose node is cut off again and again.
type islandModel struct {
	*site
	*islandChecker
	device *device
	// roams lets the device change sides during a cut, and meta has it ask for tokens.
	roams, meta bool
}

// The islandChecker has the promises. It knows nothing of how a session keeps them.
func TestIslandsRepeatNothingAndLeaveNoGap(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) {
		w := &islandModel{islandChecker: newIslandChecker(t, reached), roams: oneIn(t, 4, "roams"), meta: rapid.Bool().Draw(t, "meta")}
		w.site = newSite(newCluster(t, w.islandChecker, reached))
		if !oneIn(t, 4, "first rules level") {
			w.decide(entry.Upgrade{To: ruleset.Latest})
		}
		if w.device = w.newDevice(entry.Never); oneIn(t, 5, "clean") {
			w.device.expiry = entry.WithConnection
		}
		if oneIn(t, 4, "born on an island") {
			w.cut()
		}
		w.resume(t, true)
		w.subscribe(t)
		w.subscribe(t)
		t.Repeat(map[string]func(*rapid.T){
			"":                  w.replaceStranded,
			"publish here":      func(t *rapid.T) { w.publish(t, w.append) },
			"publish elsewhere": func(t *rapid.T) { w.publish(t, w.appendElsewhere) },
			"subscribe":         w.subscribe,
			"unsubscribe":       w.unsubscribe,
			"serve":             func(*rapid.T) { w.serve(w.upTo(w.served())) },
			"deliver":           func(t *rapid.T) { deliver(t, w.device.link) },
			"exchange":          func(*rapid.T) { w.device.link.exchange() },
			"round trip":        w.roundTrip,
			"progress":          func(*rapid.T) { w.device.link.reportSoon() },
			"link":              w.changeLink,
			"reconnect":         w.reconnect,
		})
		w.settle(t)
		w.checkComplete(w.store.Store, w.device)
	})
	reached.require(t, "early delivery", "early delivery again", "held for the heal", "stranded", "restart in an island",
		"cut before the last heal was handled", "fork closed under a reader", "token of an island", "own overflow", "roamed")
}

func (w *islandModel) publish(t *rapid.T, log func(entry.Entry)) {
	payload := []byte("x")
	if oneIn(t, 25, "large") {
		payload = large
	}
	for range rapid.IntRange(1, 4).Draw(t, "count") {
		p := &entry.Publish{Topic: anySiteTopic.Draw(t, "topic"), QoS: anyQoS.Draw(t, "qos"), Retain: rapid.Bool().Draw(t, "retain"), Payload: payload}
		// Only a will is acknowledged by nobody and yet has QoS 2.
		p.AwaitsQuorum = p.QoS == 2 && !oneIn(t, 5, "will")
		p.ID = ident.PacketID(w.clock + 1)
		log(entry.Entry{Client: "publisher", Op: p})
	}
}

func (w *islandModel) subscribe(t *rapid.T) {
	pattern, handling := anyFilter.Draw(t, "pattern"), entry.RetainHandling(rapid.IntRange(0, 2).Draw(t, "handling"))
	filter := entry.Filter{Pattern: pattern, QoS: islandFilters[pattern], RetainHandling: handling, Meta: w.meta}
	w.device.link.append(&entry.Subscribe{Filters: []entry.Filter{filter}})
}

func (w *islandModel) unsubscribe(t *rapid.T) {
	if pattern := anyFilter.Draw(t, "pattern"); oneIn(t, 3, "unsubscribes") {
		w.dropped(pattern, w.clock)
		w.device.link.append(&entry.Unsubscribe{Patterns: []string{pattern}})
	}
}

func (w *islandModel) roundTrip(*rapid.T) {
	l := w.device.link
	for range 2 {
		w.serve(len(w.log))
		l.fill(plenty)
	}
	l.exchange()
}

func (w *islandModel) changeLink(t *rapid.T) {
	l := w.device.link
	switch {
	case w.fork == nil:
		if l.source.Fork != nil {
			w.reached["cut before the last heal was handled"]++
		}
		w.cut()
	case oneIn(t, 4, "flap"):
		if w.ship(w.upTo(w.shipped)); rapid.Bool().Draw(t, "hears back") {
			w.catchUp()
		}
	default:
		w.heal()
	}
}

func (w *islandModel) reconnect(t *rapid.T) {
	old := w.device.link
	atSite := old.origin != majority
	old.read(rapid.IntRange(0, len(old.wire)).Draw(t, "last read"))
	if rapid.Bool().Draw(t, "last answers") {
		old.hear(len(old.answers))
	}
	if atSite && oneIn(t, 3, "restart") {
		if w.fork != nil {
			w.reached["restart in an island"]++
		}
		if oneIn(t, 2, "progress first") {
			old.reportSoon()
			w.serve(len(w.log))
			old.takeInput()
		}
		old.crash()
		w.crashed()
		w.restart()
	} else {
		old.finish()
		w.serve(len(w.log))
	}
	if rapid.Bool().Draw(t, "publish meanwhile") {
		w.publish(t, w.appendElsewhere)
		w.publish(t, w.append)
	}
	if w.fork != nil && oneIn(t, 4, "heal meanwhile") {
		w.heal()
		w.serve(len(w.log))
	}
	w.resume(t, !oneIn(t, 4, "elsewhere") || w.fork != nil && !w.roams)
}

// resume has the device roam if the side that it comes to has not heard its last word.
func (w *islandModel) resume(t *rapid.T, atSite bool) {
	if old := w.device.link; old != nil && w.fork != nil && (!atSite || old.origin == majority) {
		if w.roams {
			w.roamed()
		} else {
			w.heal()
		}
	}
	w.serve(len(w.log))
	connected := w.connect(w.device, atSite, rapid.SampledFrom([]int{4, 1, 2, 20}).Draw(t, "window"))
	w.connected(w.device.link, connected)
	if rapid.Bool().Draw(t, "subscribes again") {
		w.subscribe(t)
	}
}

// replaceStranded has the device come back from a connection that cannot go on.
func (w *islandModel) replaceStranded(t *rapid.T) {
	if l := w.device.link; l.stranded || l.interrupted || l.session.WindowAwaitsQuorum() {
		w.reached["stranded"]++
		l.finish()
		w.resume(t, l.origin != majority || w.fork == nil)
	}
}

func (w *islandModel) settle(t *rapid.T) {
	if w.fork != nil {
		w.heal()
	}
	for round := 0; ; round++ {
		if round > 1000 {
			t.Fatal("does not come to rest")
		}
		before := w.clock
		w.serve(len(w.log))
		w.device.link.work()
		w.device.link.reportSoon()
		if w.replaceStranded(t); w.clock == before {
			return
		}
	}
}
