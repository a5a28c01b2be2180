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

// diary holds what one device hears against the promises of island mode. It knows messages
// by their versions, which are the same on both sides.
type diary struct {
	heedless
	t     *rapid.T
	paths tally
	// now counts what the diary has seen.
	now int

	// logged is the cluster's log.
	logged []*state.Message
	// terms are the subscriptions whose SUBACK is out, and unanswered those whose SUBACK waits.
	terms, unanswered map[string]terms
	// unsubscribed is when each pattern was last given up.
	unsubscribed map[string]ident.Version
	fates        map[ident.Version]*fate
	// byID is the last delivery under each packet id.
	byID map[ident.PacketID]*fate
	// reports are the times of the progress that is not recorded, and saved that of the last one that is.
	reports []int
	saved   int
	// loose means that the device has roamed, after which QoS 1 may repeat.
	loose bool

	// Of the present connection: the last value heard at QoS 0, and the patterns whose values it was sent.
	values  map[string]ident.Version
	scanned map[string]bool
	tokens  []given
}

// terms say what a subscription is owed: what the cluster logs after from, but of its own
// island only what is newer than the subscribe.
type terms struct {
	from    ident.Position
	version ident.Version
	granted int
}

// fate is what has become of one message, apart from its deliveries as a retained value.
type fate struct {
	id ident.PacketID
	// changed is when it was last written or answered, and arrived when it first arrived.
	changed, arrived    int
	answered, mayRepeat bool
}

type given struct {
	token.Token
	at int
}

func newDiary(t *rapid.T, reached tally) *diary {
	return &diary{
		t: t, paths: reached, terms: map[string]terms{}, unanswered: map[string]terms{}, unsubscribed: map[string]ident.Version{},
		fates: map[ident.Version]*fate{}, byID: map[ident.PacketID]*fate{},
	}
}

func (d *diary) tick() int {
	d.now++
	return d.now
}

func (d *diary) applied(event state.Event) {
	if m, ok := event.(*state.Message); ok {
		d.logged = append(d.logged, m)
	}
}

func (d *diary) dropped(pattern string, at ident.Version) {
	d.unsubscribed[pattern] = at
	delete(d.terms, pattern)
	delete(d.unanswered, pattern)
	delete(d.scanned, pattern)
}

// crashed allows repeats of what has changed since the last progress that is sure to be kept.
func (d *diary) crashed() {
	for _, f := range d.fates {
		f.mayRepeat = f.mayRepeat || f.changed > d.saved
	}
}

func (d *diary) closed(*link) {
	d.reports = nil
	clear(d.unanswered)
}

func (d *diary) roamed() {
	d.paths["roamed"]++
	d.loose = true
}

func (d *diary) connected(l *link, c state.Connected) {
	d.t.Logf("connected at %s: %+v", l.origin, c.Session)
	d.saved = d.tick()
	d.values, d.scanned = map[string]ident.Version{}, map[string]bool{}
	if !l.conn.Persistent {
		d.terms, d.fates, d.tokens = map[string]terms{}, map[ident.Version]*fate{}, nil
	}
	for pattern, terms := range d.terms {
		i := slices.IndexFunc(c.Subscriptions, func(sub state.Subscription) bool { return sub.Pattern == pattern })
		switch {
		case i < 0 && !d.loose:
			d.t.Fatalf("the subscription to %s is gone", pattern)
		case i < 0: // it was made by a connection that has lost
			delete(d.terms, pattern)
		case d.loose && l.source.Fork == nil:
			terms.from = max(terms.from, c.Subscriptions[i].Start)
			d.terms[pattern] = terms
		}
	}
}

func (d *diary) handled(l *link, event state.SessionEvent) {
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
		d.unanswered[sub.Pattern] = terms{from: from, version: change.Version}
		d.scanned[sub.Pattern] = d.scanned[sub.Pattern] || sub.Scan.Round == change.Version
	case state.IslandEnded:
		// These SUBACKs go out before their anchors are kept.
		for pattern := range d.unanswered {
			d.unanswered[pattern] = terms{from: event.At}
		}
	}
	if l.session.AwaitsRebase() || l.stranded {
		return
	}
	for pattern, terms := range d.unanswered {
		if _, earlier := d.terms[pattern]; !earlier {
			terms.granted = d.tick()
			d.terms[pattern] = terms
		}
	}
	clear(d.unanswered)
}

func (d *diary) reported(_ *link, p *entry.Progress) {
	if p == nil {
		return
	}
	d.t.Logf("reports %+v", *p)
	if d.reports = append(d.reports, d.tick()); p.Island == nil {
		return
	}
	positions := []ident.Position{p.Cursor, p.Served.Passed, p.Served.Until}
	inflight := slices.Clone(p.Inflight)
	for _, e := range p.Served.Unpositioned {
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
	if p.Served.Passed != 0 {
		d.paths["held for the heal"]++
	}
}

func (*diary) begun(*link, session.Delivery) {}

func (d *diary) written(l *link, p packet) {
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
	f, again := d.fates[p.Message.Stamp.Version]
	if !again {
		f = new(fate)
		d.fates[p.Message.Stamp.Version] = f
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

func (d *diary) answered(_ *link, ack session.Ack) {
	if f := d.byID[ack.ID]; f != nil {
		f.changed, f.answered = d.tick(), true
	}
}

func (d *diary) arrived(_ *link, p session.Delivery) {
	m, now := p.Message, d.tick()
	if m.Retain && topic.Match("zero/#", m.Topic) {
		d.values[m.Topic] = m.Stamp.Version
	}
	if p.Meta != nil {
		d.tokens = append(d.tokens, given{p.Meta.Token, now})
	}
	switch f := d.fates[m.Stamp.Version]; {
	case p.Retain:
	case f.arrived == 0:
		f.arrived = now
	case m.AwaitsQuorum && p.QoS == 2:
		d.t.Fatalf("version %d has arrived twice at QoS 2", m.Stamp.Version)
	}
}
