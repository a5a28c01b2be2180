package session_test

import (
	"errors"
	"flag"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/proptest"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

// TestMain sets defaults, which the command line overrides.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.checks", "50"), flag.Set("rapid.steps", "80")); err != nil {
		panic(err)
	}
	proptest.Main(m)
}

const client = "device"

var (
	anyTopic   = rapid.SampledFrom([]string{"a", "a/b", "a/c", "a/b/c", "x/c", "x/y", "unheard"})
	anyPattern = rapid.SampledFrom(slices.Sorted(maps.Keys(patterns)))
	// Two large payloads fill an inbox, and one fills a page.
	large = make([]byte, limits.LiveBytes/2)
)

// world runs a session against a real hub and store, the way a connection does.
type world struct {
	store   *storetest.Store
	hub     *hub.Hub
	inbox   *hub.Inbox
	epoch   ident.Epoch
	conn    session.Connection
	session *session.Session

	want reference
	// What the store holds, which the session may not have been told yet.
	subs   map[string]subscription
	saved  served
	untold []func()
}

// Every delivery is exactly the one that the reference names, so nothing owed is
// skipped, nothing is repeated except from the last progress, and order holds.
func TestSessionSendsWhatTheReferenceDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{store: storetest.Open(t), hub: hub.New(0), subs: map[string]subscription{}, saved: served{scanned: map[*scan]int{}}}
		w.connect(t)
		w.subscribe(t)
		t.Repeat(map[string]func(*rapid.T){
			"publish":      w.publish,
			"publish more": w.publish,
			"subscribe":    w.subscribe,
			"unsubscribe":  w.unsubscribe,
			"deliver":      w.deliver,
			"deliver more": w.deliver,
			"acknowledge":  w.acknowledge,
			"progress":     w.progress,
			"reconnect":    w.reconnect,
		})
		for w.step(t) || len(w.want.inflight) > 0 {
			if len(w.want.inflight) > 0 {
				w.session.Acknowledge(w.want.inflight[0].ID)
				w.want.acknowledge(0)
			}
		}
	})
}

func (w *world) commit(epoch ident.Epoch, op entry.Op) {
	w.hub.Dispatch(w.store.Commit(entry.Entry{Client: client, Epoch: epoch, Op: op}))
}

func (w *world) publish(t *rapid.T) {
	entries := make([]entry.Entry, rapid.IntRange(1, 4).Draw(t, "count"))
	payload := []byte("x")
	switch rapid.IntRange(0, 11).Draw(t, "size") {
	case 9, 10:
		payload = nil
	case 11:
		payload = large
	}
	for i := range entries {
		m := published{
			topic:  anyTopic.Draw(t, "topic"),
			qos:    rapid.SampledFrom([]ident.QoS{1, 1, 0}).Draw(t, "qos"),
			retain: rapid.Bool().Draw(t, "retain"),
			empty:  payload == nil,
		}
		w.want.log = append(w.want.log, m)
		entries[i] = entry.Entry{Client: "other", Op: &entry.Publish{Topic: m.topic, QoS: m.qos, Retain: m.retain, Payload: payload}}
	}
	w.hub.Dispatch(w.store.Commit(entries...))
}

func (w *world) subscribe(t *rapid.T) {
	pattern, handling := anyPattern.Draw(t, "pattern"), entry.RetainHandling(rapid.IntRange(0, 2).Draw(t, "handling"))
	sub, exists := w.subs[pattern]
	if !exists {
		sub.start = w.want.head()
	}
	if handling == entry.SendRetained || handling == entry.SendRetainedIfNew && !exists {
		sub.scan = w.want.newScan(pattern)
	}
	w.subs[pattern], w.untold = sub, append(w.untold, func() { w.want.subscribe(pattern, sub) })
	w.commit(w.epoch, &entry.Subscribe{Filters: []entry.Filter{{Pattern: pattern, QoS: patterns[pattern], RetainHandling: handling}}})
}

func (w *world) unsubscribe(t *rapid.T) {
	pattern := anyPattern.Draw(t, "pattern")
	delete(w.subs, pattern)
	w.untold = append(w.untold, func() { w.want.unsubscribe(pattern) })
	w.commit(w.epoch, &entry.Unsubscribe{Patterns: []string{pattern}})
}

// acknowledge may pick a delivery that has yet to be sent again.
func (w *world) acknowledge(t *rapid.T) {
	if len(w.want.inflight) == 0 {
		w.session.Acknowledge(rapid.SampledFrom([]ident.PacketID{0, 1, 2}).Draw(t, "unknown id"))
		return
	}
	i := rapid.IntRange(0, len(w.want.inflight)-1).Draw(t, "which")
	w.session.Acknowledge(w.want.inflight[i].ID)
	w.want.acknowledge(i)
}

// progress is committed only if the session asks, so it must ask whenever a QoS 1
// delivery or a retained value would otherwise be repeated.
func (w *world) progress(*rapid.T) {
	if w.session.Changed() {
		w.commit(w.epoch, w.session.Progress())
	}
	w.saved = w.want.clone()
}

func (w *world) reconnect(t *rapid.T) {
	old, epoch := w.session, w.epoch
	leave := func() {
		w.commit(epoch, &entry.Disconnect{Expiry: entry.Never, Progress: old.LastProgress()})
		w.saved = w.want.clone()
	}
	switch rapid.SampledFrom([]string{"crash", "disconnect", "takeover"}).Draw(t, "how") {
	case "crash":
		w.connect(t)
	case "disconnect":
		w.inbox.Close()
		w.takeNews()
		leave()
		w.publish(t)
		w.connect(t)
	case "takeover":
		oldInbox, overtaken := w.inbox, old.Progress()
		w.saved = w.want.clone()
		w.connect(t)
		w.publish(t)
		if news := oldInbox.Take(w.conn.Since, true); news.Live.Through > w.conn.Since {
			t.Fatalf("a connection taken over at %d was fed up to %d", w.conn.Since, news.Live.Through)
		}
		w.commit(epoch, overtaken)
		leave()
		handed := w.inbox.Take(0, false).Events[0].Change.(state.HandedOver)
		w.session = session.New(w.conn, handed.Session, handed.Subscriptions)
	}
}

func (w *world) connect(t *rapid.T) {
	previous := w.epoch
	w.epoch = ident.Epoch{Version: previous.Version + 1, Origin: storetest.Origin}
	w.inbox = w.hub.Open(client, w.epoch, wake.NewSignal(), func(error) {})
	w.commit(w.epoch, &entry.Connect{Previous: previous, Expiry: entry.Never})
	event := w.inbox.Take(0, false).Events[0]
	connected := event.Change.(state.Connected)
	w.conn = session.Connection{Client: client, Since: event.At, Window: rapid.IntRange(1, 5).Draw(t, "window")}
	w.session, w.untold = session.New(w.conn, connected.Session, connected.Subscriptions), nil
	w.want.resume(w.saved, w.subs)
}

func (w *world) takeNews() (stored ident.Position, isNews bool) {
	cursor, wantLog := w.session.Cursor(), w.session.Starved()
	news := w.inbox.Take(cursor, wantLog)
	for _, event := range news.Events {
		switch change := event.Change.(type) {
		case state.Subscribed:
			w.session.Subscribe(change.Subscriptions)
		case state.Unsubscribed:
			w.session.Unsubscribe(change.Patterns[0])
		}
	}
	for _, tell := range w.untold {
		tell()
	}
	w.untold = nil
	if wantLog && news.Stored == 0 {
		w.session.FeedLog(news.Live)
	}
	return news.Stored, len(news.Events) > 0 || news.Live.Through > cursor
}

func (w *world) deliver(t *rapid.T) {
	if rapid.Bool().Draw(t, "look first") {
		w.takeNews()
	}
	for range rapid.IntRange(1, 12).Draw(t, "steps") {
		w.step(t)
	}
}

// step sends one delivery or meets one need, and reports false if the session must wait.
func (w *world) step(t *rapid.T) bool {
	d, need := w.session.Next()
	want, scan := w.want.next()
	var err error
	switch need {
	case session.Nothing:
		w.check(t, delivery{d.Message.Position, d.ID, d.QoS, d.Retain, d.Dup}, want, scan)
	case session.Acknowledgement:
		if want.QoS == 0 || w.want.sent < w.conn.Window {
			t.Fatalf("waits with %d of %d in flight, and %+v due", w.want.sent, w.conn.Window, want)
		}
		return false
	case session.Resends:
		var messages []*state.Message
		messages, err = w.store.Messages(w.session.ResendPositions())
		w.session.FeedResends(messages)
	case session.Retained:
		var page state.RetainedPage
		point := w.session.RetainedScan()
		page, err = w.store.Retained(point.Pattern, point.Scan.After, point.Scan.At)
		w.session.FeedRetained(page)
	case session.Log:
		stored, isNews := w.takeNews()
		if stored == 0 {
			if !isNews && want.Position != 0 {
				t.Fatalf("idle with %+v due", want)
			}
			return isNews
		}
		var page state.LogPage
		page, err = w.store.Backlog(w.session.Filters(), w.session.Cursor(), stored)
		w.session.FeedLog(page)
	}
	if err != nil {
		t.Fatal(err)
	}
	return true
}

func (w *world) check(t *rapid.T, got, want delivery, s *scan) {
	if want.QoS > 0 && !want.Dup {
		if got.ID == 0 || slices.ContainsFunc(w.want.inflight, func(d delivery) bool { return d.ID == got.ID }) {
			t.Fatalf("sent %+v under an id that is not free; in flight: %+v", got, w.want.inflight)
		}
		want.ID = got.ID
	}
	if got != want {
		t.Fatalf("sent %+v, want %+v", got, want)
	}
	if w.want.send(got, s); w.want.sent > w.conn.Window {
		t.Fatalf("%d in flight in a window of %d", w.want.sent, w.conn.Window)
	}
}
