package session_test

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/topic"
)

// patterns overlap, and each has one QoS.
var patterns = map[string]ident.QoS{"a/#": 1, "a/+": 0, "a/b": 1, "+/c": 1, "x/#": 0}

type published struct {
	topic         string
	qos           ident.QoS
	retain, empty bool
}

// delivery is what a client sees of a PUBLISH.
type delivery struct {
	Position    ident.Position
	ID          ident.PacketID
	QoS         ident.QoS
	Retain, Dup bool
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
	log   []published
	subs  map[string]subscription
	scans []*scan
	since ident.Position
	served
	// sent is how many of inflight went out on this connection.
	sent int
}

func (r *reference) head() ident.Position { return ident.Position(len(r.log)) }

func (r *reference) newScan(pattern string) *scan {
	values := map[string]ident.Position{}
	for i, m := range r.log {
		if m.retain && topic.Match(pattern, m.topic) {
			if values[m.topic] = ident.Position(i + 1); m.empty {
				delete(values, m.topic)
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

// next returns the delivery that is due, which is zero if none is, and the scan
// that it is part of. Only a delivery that goes again has its id.
func (r *reference) next() (delivery, *scan) {
	if r.sent < len(r.inflight) {
		d := r.inflight[r.sent]
		d.Dup = true
		return d, nil
	}
	logged := r.nextLogged()
	for _, s := range r.scans {
		if rest := s.values[r.scanned[s]:]; len(rest) > 0 && (logged.Position == 0 || logged.Position > s.at) {
			return delivery{Position: rest[0], QoS: min(r.log[rest[0]-1].qos, patterns[s.pattern]), Retain: true}, s
		}
	}
	return logged, nil
}

func (r *reference) nextLogged() delivery {
	for p := r.cursor + 1; p <= r.head(); p++ {
		var d delivery
		for pattern, sub := range r.subs {
			if m := r.log[p-1]; p > sub.start && topic.Match(pattern, m.topic) {
				d.Position, d.QoS = p, max(d.QoS, min(m.qos, patterns[pattern]))
			}
		}
		if d.QoS > 0 || d.Position > r.since {
			return d
		}
	}
	return delivery{}
}

func (r *reference) send(d delivery, s *scan) {
	switch {
	case d.Dup:
		r.sent++
		return
	case s != nil:
		r.scanned[s]++
	default:
		r.cursor = d.Position
	}
	if d.QoS > 0 {
		r.inflight, r.sent = append(r.inflight, d), r.sent+1
	}
}

func (r *reference) acknowledge(i int) {
	if r.inflight = slices.Delete(r.inflight, i, i+1); i < r.sent {
		r.sent--
	}
}
