package session_test

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// patterns overlap, and each has one QoS.
var patterns = map[string]ident.QoS{"a/#": 1, "a/+": 0, "a/b": 2, "+/c": 2, "x/#": 0}

// delivery is what a client sees of a PUBLISH or, once Received, of a PUBREL.
type delivery struct {
	Position    ident.Position
	ID          ident.PacketID
	QoS         ident.QoS
	Retain, Dup bool
	Received    bool
}

type subscription struct {
	start ident.Position
	scan  *scan
}

// scan is the retained values that one subscribe is owed.
type scan struct {
	pattern string
	at      ident.Position
	values  []ident.Position
}

// served is what a progress must preserve.
type served struct {
	cursor   ident.Position
	inflight []delivery
	scanned  map[*scan]int
}

func (s served) clone() served {
	return served{s.cursor, slices.Clone(s.inflight), maps.Clone(s.scanned)}
}

// reference says what a session must send next. It has the whole log at hand, so
// it knows nothing of pages, inboxes or stitching.
type reference struct {
	log   []*state.Message
	subs  map[string]subscription
	scans []*scan
	since ident.Position
	served
	// sent is how many of inflight this connection has begun.
	sent int
}

func (r *reference) head() ident.Position { return ident.Position(len(r.log)) }

func (r *reference) newScan(pattern string) *scan {
	values := map[string]ident.Position{}
	for i, m := range r.log {
		if m.Retain && topic.Match(pattern, m.Topic) {
			if values[m.Topic] = ident.Position(i + 1); len(m.Payload) == 0 {
				delete(values, m.Topic)
			}
		}
	}
	s := &scan{pattern: pattern, at: r.head()}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		s.values = append(s.values, values[name])
	}
	return s
}

func (r *reference) subscribe(pattern string, sub subscription) {
	if sub.scan != nil && sub.scan != r.subs[pattern].scan {
		r.unsubscribe(pattern)
		r.scans = append(r.scans, sub.scan)
	}
	r.subs[pattern] = sub
}

func (r *reference) unsubscribe(pattern string) {
	delete(r.subs, pattern)
	r.scans = slices.DeleteFunc(r.scans, func(s *scan) bool { return s.pattern == pattern })
}

func (r *reference) resume(from served, subs map[string]subscription) {
	r.served, r.sent, r.since = from.clone(), 0, r.head()
	r.subs, r.scans = map[string]subscription{}, nil
	for pattern, sub := range subs {
		r.subscribe(pattern, sub)
	}
	slices.SortFunc(r.scans, func(a, b *scan) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.pattern, b.pattern)) })
}

// expired allows an interval of zero one second, if the client was there to hear it.
func expired(m *state.Message, heard bool, now ident.CommitTime) bool {
	life := ident.CommitTime(m.Expiry) * 1000
	if heard {
		life = max(life, 1000)
	}
	return m.Expires && now >= m.Time+life
}

// next returns the delivery that is due, which is zero if none is, and the scan
// that it is part of. Only a delivery that goes again has its id.
func (r *reference) next(now ident.CommitTime) (delivery, *scan) {
	if r.sent < len(r.inflight) {
		d := r.inflight[r.sent]
		d.Dup = true
		return d, nil
	}
	logged := r.nextLogged(now)
	for _, s := range r.scans {
		for _, p := range s.values[r.scanned[s]:] {
			if m := r.log[p-1]; !expired(m, false, now) && (logged.Position == 0 || logged.Position > s.at) {
				return delivery{Position: p, QoS: min(m.QoS, patterns[s.pattern]), Retain: true}, s
			}
		}
	}
	return logged, nil
}

func (r *reference) nextLogged(now ident.CommitTime) delivery {
	for _, m := range r.log[r.cursor:] {
		d, heard := owed(r.subs, m), m.Position > r.since
		if d.Position != 0 && (d.QoS > 0 || heard) && !expired(m, heard, now) {
			return d
		}
	}
	return delivery{}
}

// owed is zero if m matches no subscription.
func owed(subs map[string]subscription, m *state.Message) (d delivery) {
	for pattern, sub := range subs {
		if m.Position > sub.start && topic.Match(pattern, m.Topic) {
			d.Position, d.QoS = m.Position, max(d.QoS, min(m.QoS, patterns[pattern]))
		}
	}
	return d
}

func (r *reference) begin(d delivery, s *scan) {
	switch {
	case d.Dup:
		r.sent++
		return
	case s != nil:
		r.scanned[s] = slices.Index(s.values, d.Position) + 1
	default:
		r.cursor = d.Position
	}
	if d.QoS > 0 {
		r.inflight, r.sent = append(r.inflight, d), r.sent+1
	}
}

// liftRelease makes a PUBREL the next to go again if the window holds back a PUBLISH
// before it [MQTT-3.3.4-10].
func (r *reference) liftRelease(window int) {
	unsent := r.inflight[r.sent:]
	if i := slices.IndexFunc(unsent, func(d delivery) bool { return d.Received }); i > 0 && r.sent >= window {
		release := unsent[i]
		copy(unsent[1:], unsent[:i])
		unsent[0] = release
	}
}

func (r *reference) find(id ident.PacketID) int {
	return slices.IndexFunc(r.inflight, func(d delivery) bool { return d.ID == id })
}

// acknowledge may meet a delivery that has yet to be sent again.
func (r *reference) acknowledge(ack session.Ack) {
	i := r.find(ack.ID)
	d := r.inflight[i]
	if r.inflight = slices.Delete(r.inflight, i, i+1); i < r.sent {
		r.sent--
	}
	if ack.Kind == session.Pubrec {
		d.Received = true
		r.inflight, r.sent = slices.Insert(r.inflight, min(i, r.sent), d), r.sent+1
	}
}
