package session_test

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// islandChecker checks what one device hears against the promises of island mode. It knows messages
// by their versions, which are the same on both sides.
type islandChecker struct {
	nopObserver
	t     *rapid.T
	paths pathCounts
	// now counts what the islandChecker has seen.
	now int

	// logged is the cluster's log.
	logged []*state.Message
	// subs are the subscriptions whose SUBACK is out, and unanswered those whose SUBACK waits.
	subs, unanswered map[string]subscriptionStart
	// unsubscribed is when each pattern was last given up.
	unsubscribed map[string]ident.Version
	messages     map[ident.Version]*messageState
	// byID is the last delivery under each packet id.
	byID map[ident.PacketID]*messageState
	// reports are the times of the progress that is not recorded, and saved that of the last one that is.
	reports []int
	saved   int
	// loose means that the device has roamed, after which QoS 1 may repeat.
	loose bool

	// Of the present connection: the last value heard at QoS 0, and the patterns whose values it was sent.
	values  map[string]ident.Version
	scanned map[string]bool
	tokens  []givenToken
}

// subscriptionStart says what a subscription is owed: what the cluster logs after from, but of its own
// island only what is newer than the subscribe.
type subscriptionStart struct {
	from    ident.Position
	version ident.Version
	granted int
}

// messageState is what has become of one message, apart from its deliveries as a retained value.
type messageState struct {
	id ident.PacketID
	// changed is when it was last written or answered, and arrived when it first arrived.
	changed, arrived    int
	answered, mayRepeat bool
}

type givenToken struct {
	token.Token
	at int
}

func newIslandChecker(t *rapid.T, reached pathCounts) *islandChecker {
	return &islandChecker{
		t: t, paths: reached, subs: map[string]subscriptionStart{}, unanswered: map[string]subscriptionStart{}, unsubscribed: map[string]ident.Version{},
		messages: map[ident.Version]*messageState{}, byID: map[ident.PacketID]*messageState{},
	}
}

func (d *islandChecker) tick() int {
	d.now++
	return d.now
}

func (d *islandChecker) applied(event state.Event) {
	if m, ok := event.(*state.Message); ok {
		d.logged = append(d.logged, m)
	}
}

func (d *islandChecker) dropped(pattern string, at ident.Version) {
	d.unsubscribed[pattern] = at
	delete(d.subs, pattern)
	delete(d.unanswered, pattern)
	delete(d.scanned, pattern)
}

// crashed allows repeats of what has changed since the last progress that is sure to be kept.
func (d *islandChecker) crashed() {
	for _, f := range d.messages {
		f.mayRepeat = f.mayRepeat || f.changed > d.saved
	}
}

func (d *islandChecker) closed(*link) {
	d.reports = nil
	clear(d.unanswered)
}

func (d *islandChecker) roamed() {
	d.paths["roamed"]++
	d.loose = true
}

func (d *islandChecker) connected(l *link, c state.Connected) {
	d.t.Logf("connected at %s: %+v", l.origin, c.Session)
	d.saved = d.tick()
	d.values, d.scanned = map[string]ident.Version{}, map[string]bool{}
	if !l.conn.Persistent {
		d.subs, d.messages, d.tokens = map[string]subscriptionStart{}, map[ident.Version]*messageState{}, nil
	}
	for pattern, sub := range d.subs {
		i := slices.IndexFunc(c.Subscriptions, func(sub state.Subscription) bool { return sub.Pattern == pattern })
		switch {
		case i < 0 && !d.loose:
			d.t.Fatalf("the subscription to %s is gone", pattern)
		case i < 0: // it was made by a connection that has lost
			delete(d.subs, pattern)
		case d.loose && l.source.Fork == nil:
			sub.from = max(sub.from, c.Subscriptions[i].Start)
			d.subs[pattern] = sub
		}
	}
}

func (d *islandChecker) handled(l *link, event state.SessionEvent) {
	switch change := event.Change.(type) {
	case state.ProgressApplied:
		d.saved, d.reports = d.reports[0], d.reports[1:]
	case state.Subscribed:
		sub, from := change.Subscriptions[0], event.At
		if change.Version <= d.unsubscribed[sub.Pattern] {
			break
		}
		if fork := l.source.Fork; fork != nil {
			from = fork.Island.Base
		}
		d.unanswered[sub.Pattern] = subscriptionStart{from: from, version: change.Version}
		d.scanned[sub.Pattern] = d.scanned[sub.Pattern] || sub.Scan.SubscribeVersion == change.Version
	case state.IslandEnded:
		// These SUBACKs go out before their rebase is applied.
		for pattern := range d.unanswered {
			d.unanswered[pattern] = subscriptionStart{from: event.At}
		}
	}
	if l.session.AwaitsRebase() || l.stranded {
		return
	}
	for pattern, sub := range d.unanswered {
		if _, earlier := d.subs[pattern]; !earlier {
			sub.granted = d.tick()
			d.subs[pattern] = sub
		}
	}
	clear(d.unanswered)
}

func (d *islandChecker) reported(_ *link, p *entry.Progress) {
	if p == nil {
		return
	}
	d.t.Logf("reports %+v", *p)
	if d.reports = append(d.reports, d.tick()); p.Island == nil {
		return
	}
	positions := []ident.Position{p.Cursor, p.ServedAhead.QoS01Through, p.ServedAhead.Until}
	inflight := slices.Clone(p.Inflight)
	for _, e := range p.ServedAhead.Unpositioned {
		inflight = append(inflight, e.Inflight)
	}
	for _, f := range inflight {
		if positions = append(positions, f.Position); f.Meta != nil {
			positions = append(positions, f.Meta.Token.UpperBound())
		}
	}
	if slices.Max(positions) > p.Island.Base {
		d.t.Fatalf("%+v has a position above the base", *p)
	}
	if p.ServedAhead.QoS01Through != 0 {
		d.paths["held for the heal"]++
	}
}

func (*islandChecker) begun(*link, session.Delivery) {}

func (d *islandChecker) written(l *link, p packet) {
	fork := l.source.Fork
	if p.Message == nil {
		return
	}
	if fork != nil && p.Meta != nil && p.Meta.Token.UpperBound() > fork.Island.Base {
		d.t.Fatalf("the token %+v is above the base", p.Meta.Token)
	}
	if d.byID[p.ID] = nil; p.Retain {
		return
	}
	f, again := d.messages[p.Message.Stamp.Version]
	if !again {
		f = new(messageState)
		d.messages[p.Message.Stamp.Version] = f
	}
	// An island cannot record a PUBREC. The client holds that repeat back.
	exact := p.Dup && p.ID == f.id && (!f.answered || p.QoS == 2)
	if again && !exact && (p.QoS == 0 && !d.loose || !f.mayRepeat && !d.loose) {
		d.t.Fatalf("version %d is sent again as %+v, after %+v", p.Message.Stamp.Version, seen(p), *f)
	}
	if fork != nil && p.Message.Position > fork.Island.Base {
		if d.paths["early delivery"]++; p.Dup {
			d.paths["early delivery again"]++
		}
	}
	f.id, f.changed, f.answered, d.byID[p.ID] = p.ID, d.tick(), false, f
}

func (d *islandChecker) answered(_ *link, ack session.Ack) {
	if f := d.byID[ack.ID]; f != nil {
		f.changed, f.answered = d.tick(), true
	}
}

func (d *islandChecker) arrived(_ *link, p session.Delivery) {
	m, now := p.Message, d.tick()
	if m.Retain && topic.Match("zero/#", m.Topic) {
		d.values[m.Topic] = m.Stamp.Version
	}
	if p.Meta != nil {
		d.tokens = append(d.tokens, givenToken{p.Meta.Token, now})
	}
	switch f := d.messages[m.Stamp.Version]; {
	case p.Retain:
	case f.arrived == 0:
		f.arrived = now
	case m.AwaitsQuorum && p.QoS == 2:
		d.t.Fatalf("version %d has arrived twice at QoS 2", m.Stamp.Version)
	}
}
