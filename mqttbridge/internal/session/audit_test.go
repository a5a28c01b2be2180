package session_test

import (
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// audit checks one session against the reference, and its client against MQTT's promises.
type audit struct {
	nopObserver
	fatalf func(format string, args ...any)

	want reference
	// due are the deliveries that have begun and are not written.
	due []delivery
	// releases are the PUBRECs that await their PUBREL.
	releases []ident.PacketID

	// What the store holds, which the session may not have been told yet.
	subs   map[string]subscription
	saved  served
	untold []func()
	// reports are what each progress that is not committed must preserve.
	reports map[ident.Epoch][]served

	// What the application got. Retained values have an order of their own.
	got    map[ident.Position]ident.QoS
	newest ident.Position
	// exact counts the arrivals of each QoS 2 delivery that was ever written.
	exact map[ident.PacketID]int
}

func newAudit(t *rapid.T) *audit {
	return &audit{
		fatalf: t.Fatalf, subs: map[string]subscription{}, saved: served{scanned: map[*scan]int{}},
		reports: map[ident.Epoch][]served{}, got: map[ident.Position]ident.QoS{}, exact: map[ident.PacketID]int{},
	}
}

func (a *audit) applied(event state.Event) {
	switch e := event.(type) {
	case *state.Message:
		a.want.log = append(a.want.log, e)
	case state.SessionEvent:
		switch change := e.Change.(type) {
		case state.Connected:
			a.want.resume(a.saved, a.subs)
			a.due, a.releases, a.untold = nil, nil, nil
		case state.Subscribed:
			a.subscribe(change.Subscriptions[0].Filter)
		case state.Unsubscribed:
			delete(a.subs, change.Patterns[0])
			a.untold = append(a.untold, func() { a.want.unsubscribe(change.Patterns[0]) })
		case state.ProgressApplied:
			a.saved = a.reports[e.Epoch][0]
		case state.Ended:
			if reports := a.reports[e.Epoch]; change.Cause == state.Disconnected {
				a.saved = reports[len(reports)-1]
			}
		}
	}
}

func (a *audit) subscribe(f entry.Filter) {
	sub, exists := a.subs[f.Pattern]
	if !exists {
		sub.start = a.want.head()
	}
	if f.RetainHandling == entry.SendRetained || f.RetainHandling == entry.SendRetainedIfNew && !exists {
		sub.scan = a.want.newScan(f.Pattern)
	}
	a.subs[f.Pattern], a.untold = sub, append(a.untold, func() { a.want.subscribe(f.Pattern, sub) })
}

func (a *audit) handled(l *link, event state.SessionEvent) {
	if _, recorded := event.Change.(state.ProgressApplied); recorded {
		a.reports[l.epoch] = a.reports[l.epoch][1:]
		return
	}
	a.untold[0]()
	a.untold = a.untold[1:]
}

func (a *audit) reported(l *link, _ *entry.Progress) {
	a.reports[l.epoch] = append(a.reports[l.epoch], a.want.clone())
}

func seen(d session.Delivery) delivery {
	return delivery{Position: d.Message.Position, ID: d.ID, QoS: d.QoS, Retain: d.Retain, Dup: d.Dup}
}

func (a *audit) begun(l *link, d session.Delivery) {
	want, scan := a.want.next(l.now)
	if want.QoS > 0 && !want.Dup {
		if d.ID == 0 || a.want.find(d.ID) >= 0 {
			a.fatalf("began %+v under an id that is not free; in flight: %+v", seen(d), a.want.inflight)
		}
		want.ID = d.ID
	}
	if seen(d) != want {
		a.fatalf("began %+v, want %+v", seen(d), want)
	}
	a.want.begin(want, scan)
	a.due = append(a.due, want)
}

func (a *audit) written(l *link, p packet) {
	if p.Message == nil {
		a.release(l, p.ID)
		return
	}
	if seen(p) != a.due[0] {
		a.fatalf("wrote %+v ahead of %+v", seen(p), a.due[0])
	}
	if a.due = a.due[1:]; p.QoS == 2 {
		a.exact[p.ID] += 0
	}
	m := p.Message
	if p.Dup {
		if l.reached["PUBLISH again"]++; expired(m, false, l.now) {
			l.reached["expired and sent again"]++
		}
	}
	if left := max(int(m.Expiry)-int(l.now-m.Time)/1000, min(int(m.Expiry), 1)); int(p.Expiry) != left {
		a.fatalf("wrote %+v with %d s left, want %d", seen(p), p.Expiry, left)
	}
}

func (a *audit) release(l *link, id ident.PacketID) {
	if len(a.releases) > 0 && a.releases[0] == id { // [MQTT-4.6.0-4]
		a.releases = a.releases[1:]
		return
	}
	a.want.liftRelease(l.conn.Window)
	want, _ := a.want.next(l.now)
	if !want.Received || want.ID != id {
		a.fatalf("wrote PUBREL %d, want one of %v or %+v", id, a.releases, want)
	}
	l.reached["PUBREL again"]++
	a.want.begin(want, nil)
}

func (a *audit) answered(_ *link, ack session.Ack) {
	if a.want.acknowledge(ack); a.want.find(ack.ID) >= 0 {
		a.releases = append(a.releases, ack.ID)
	}
}

func (a *audit) idle(l *link) {
	a.want.liftRelease(l.conn.Window)
	want, _ := a.want.next(l.now)
	switch {
	case len(a.due)+len(a.releases) > 0:
		if len(a.reports[l.epoch]) == 0 {
			l.schedule()
		}
		if len(a.reports[l.epoch]) == 0 {
			a.fatalf("holds back %+v and the PUBRELs %v, and awaits no commit", a.due, a.releases)
		}
	case want.Position == 0:
	case want.QoS == 0 || want.Received || a.want.sent < l.conn.Window:
		a.fatalf("waits with %d of %d in flight, and %+v due", a.want.sent, l.conn.Window, want)
	case want.Dup:
		l.reached["waits for a smaller window"]++
	}
}

func (a *audit) arrived(_ *link, d session.Delivery) {
	if d.QoS == 2 {
		a.exact[d.ID]++
	}
	if d.Retain {
		return
	}
	p := d.Message.Position
	before, repeat := a.got[p]
	switch {
	case repeat && (before != 1 || d.QoS == 2):
		a.fatalf("%+v arrived before, at QoS %d", seen(d), before)
	case !repeat && p < a.newest:
		a.fatalf("%+v arrived after position %d", seen(d), a.newest)
	}
	a.got[p], a.newest = d.QoS, max(a.newest, p)
}

// checkComplete is for when all has settled.
func (a *audit) checkComplete(d *device) {
	for _, m := range a.want.log {
		if _, ok := a.got[m.Position]; !ok && !m.Expires && owed(a.subs, m).QoS > 0 {
			a.fatalf("position %d never arrived", m.Position)
		}
	}
	for id, n := range a.exact {
		if n != 1 {
			a.fatalf("the QoS 2 delivery with id %d arrived %d times", id, n)
		}
	}
	if len(d.received)+len(a.want.inflight) > 0 {
		a.fatalf("the client still holds %v, and %+v is in flight", d.received, a.want.inflight)
	}
}
