package session_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

var (
	anyTopic   = rapid.SampledFrom([]string{"a/b", "a/c", "a", "a/b/c", "x/c", "x/y", "unheard"})
	anyPattern = rapid.SampledFrom(slices.Sorted(maps.Keys(patterns)))
	anyQoS     = rapid.SampledFrom([]ident.QoS{2, 1, 0})
)

// soloModel is one persistent session, and the actions that a test draws for it.
type soloModel struct {
	*cluster
	*audit
	device *device
}

// Every delivery is exactly the one that the reference names, so nothing owed is
// skipped, nothing is repeated except from the last progress, and order holds.
// Apart from that, the client's application must get what each QoS promises.
func TestSessionSendsWhatTheReferenceDoes(t *testing.T) {
	t.Parallel()
	reached := pathCounts{}
	rapid.Check(t, func(t *rapid.T) {
		w := &soloModel{audit: newAudit(t)}
		w.cluster = newCluster(t, w.audit, reached)
		w.upgradeMostly("a", "x")
		w.device = w.newDevice(entry.Never)
		w.resume(t)
		w.subscribe(t)
		w.subscribe(t)
		w.commitAll()
		t.Repeat(map[string]func(*rapid.T){
			"publish":      w.publish,
			"publish more": w.publish,
			"subscribe":    w.subscribe,
			"unsubscribe":  w.unsubscribe,
			"deliver":      w.deliver,
			"deliver more": w.deliver,
			"exchange":     func(*rapid.T) { w.device.link.exchange() },
			"commit":       func(*rapid.T) { w.commitAmid() },
			"round trip":   w.roundTrip,
			"progress":     w.progress,
			"wait":         func(t *rapid.T) { w.now += ident.CommitTime(250 * rapid.IntRange(1, 6).Draw(t, "quarters")) },
			"reconnect":    w.reconnect,
		})
		w.settle()
		w.checkComplete(w.device)
	})
	reached.require(t, "own overflow", "PUBLISH again", "PUBREL again", "repeat held back by the client",
		"expired and sent again", "waits for a smaller window", "answered before it went again", "committed late", "shed", "shed behind a commit")
}

func (w *soloModel) publish(t *rapid.T) {
	messages := make([]entry.Publish, rapid.IntRange(1, 4).Draw(t, "count"))
	payload := []byte("x")
	if oneIn(t, 6, "empty") {
		payload = nil
	} else if oneIn(t, 12, "large") {
		payload = large
	}
	for i := range messages {
		m := entry.Publish{Topic: anyTopic.Draw(t, "topic"), QoS: anyQoS.Draw(t, "qos"), Retain: rapid.Bool().Draw(t, "retain"), Payload: payload}
		if m.Expires = oneIn(t, 3, "expires"); m.Expires {
			m.Expiry = entry.Expiry(rapid.IntRange(0, 3).Draw(t, "expiry"))
		}
		messages[i] = m
	}
	w.commitAmid(w.publishes(messages...))
}

func (w *soloModel) subscribe(t *rapid.T) {
	pattern, handling := anyPattern.Draw(t, "pattern"), entry.RetainHandling(rapid.IntRange(0, 2).Draw(t, "handling"))
	w.device.link.append(&entry.Subscribe{Filters: []entry.Filter{{Pattern: pattern, QoS: patterns[pattern], RetainHandling: handling}}})
}

func (w *soloModel) unsubscribe(t *rapid.T) {
	w.device.link.append(&entry.Unsubscribe{Patterns: []string{anyPattern.Draw(t, "pattern")}})
}

func (w *soloModel) deliver(t *rapid.T) { deliver(t, w.device.link) }

func deliver(t *rapid.T, l *link) {
	if oneIn(t, 4, "stalls") {
		defer l.releaseMessages()
	}
	steps := rapid.IntRange(1, 12).Draw(t, "steps")
	if rapid.Bool().Draw(t, "look first") {
		l.fill(steps)
		return
	}
	for ; steps > 0 && !l.session.AwaitsRebase(); steps-- {
		l.step()
	}
	l.schedule()
}

// roundTrip gets a case deep into QoS 2 sooner than single moves would.
func (w *soloModel) roundTrip(*rapid.T) {
	l := w.device.link
	l.fill(plenty)
	w.commitAll()
	l.fill(plenty)
	l.exchange()
}

// progress is committed only if the session asks, so it must ask whenever a
// delivery above QoS 0 or a retained value would otherwise be repeated.
func (w *soloModel) progress(*rapid.T) {
	l := w.device.link
	l.takeInput()
	if len(w.reports[l.epoch]) == 0 && l.session.Urgency() == session.Never {
		w.saved = w.want.clone()
	}
	l.reportSoon()
}

func (w *soloModel) reconnect(t *rapid.T) {
	old := w.device.link
	old.read(rapid.IntRange(0, len(old.wire)).Draw(t, "last read"))
	how := rapid.SampledFrom([]string{"crash", "in order", "lost", "overtaken", "interrupted"}).Draw(t, "how")
	switch how {
	case "in order", "overtaken":
		old.finish()
	case "lost", "interrupted":
		if how == "lost" {
			w.commitAmid(entry.DeclareLost{Origin: old.origin})
		} else {
			w.commitAll()
			w.device.hub.Interrupt(errors.New("no quorum"))
		}
		w.publish(t)
		old.fill(plenty) // its node has yet to notice
		old.read(len(old.wire))
		old.finish()
	default:
		old.crash()
	}
	if how == "in order" {
		w.commitAll()
	}
	if rapid.Bool().Draw(t, "publish meanwhile") {
		w.publish(t)
	}
	w.resume(t)
	if oneIn(t, 3, "queue lost") {
		old.queue = nil
	} else if len(old.queue) > 0 {
		w.reached["committed late"]++
	}
	// Some clients send on the new connection what they could not on the old one.
	if l := w.device.link; how == "in order" && len(old.answers) > 0 && rapid.Bool().Draw(t, "answers kept") {
		w.reached["answered before it went again"]++
		l.answers = old.answers
		l.hear(len(l.answers))
	}
}

func (w *soloModel) resume(t *rapid.T) {
	w.connect(w.device, rapid.SampledFrom([]int{4, 1, 2, 3, 20}).Draw(t, "window"))
}
