package session

import (
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/token"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// resumeServed takes over what an island has served to an earlier connection.
func (s *Session) resumeServed(served entry.Served) {
	for _, e := range served.Early {
		if _, twice := s.early[e.Version]; twice || s.window.inUse[e.ID] {
			continue
		}
		if s.early == nil {
			s.early = map[ident.Version]entry.Inflight{}
		}
		s.early[e.Version], s.window.inUse[e.ID] = e.Inflight, true
	}
	served.Early = nil
	s.served = served
}

// Served is what the own stream need not send of the island's messages. ReadLog has to
// rejudge its page by it, and may pass over the messages up to done.
func (s *Session) Served() (served token.Served, done ident.Version) {
	if s.reader != nil {
		return served, 0
	}
	done = s.served.Through
	for version := range s.early {
		done = min(done, version-1)
	}
	return s.served.Served, done
}

// hasHad reports whether an island has dealt with m for this session.
func (s *Session) hasHad(m *state.Message) bool {
	return m.Position <= s.served.Passed && m.QoS < 2 || s.conn.Sites.Served(m, s.served.Served)
}

// resendEarly is the delivery of m that an earlier connection left unacknowledged, if any.
// It is found only when the stream comes to its message.
func (s *Session) resendEarly(m *state.Message) (d codec.Delivery, due bool) {
	f, due := s.early[m.Stamp.Version]
	if !due || s.conn.Sites(m.Stamp.Origin) != s.served.Site {
		return d, false
	}
	return codec.Delivery{Message: m, ID: f.ID, QoS: 1, Retain: f.Retain, Dup: true, Subscriptions: f.Subscriptions, Meta: f.Meta}, true
}

// moor gives the deliveries of m that are in flight since before the heal their position.
func (s *Session) moor(m *state.Message) {
	if !s.adrift[m.Stamp.Version] {
		return
	}
	for i := range s.window.sent {
		if f := &s.window.sent[i]; f.version == m.Stamp.Version {
			f.Position, f.version = m.Position, 0
		}
	}
}

// settleServed brings served up to date with the own stream, and forgets it once that is past all of it.
func (s *Session) settleServed() {
	s.passSubscribes()
	switch i := s.island; {
	case i != nil && i.held != 0:
		s.served.Passed = max(s.served.Passed, min(s.own.cursor, i.Base))
	case i == nil && !s.served.IsZero() && s.own.cursor >= s.served.Until:
		for _, f := range s.early {
			delete(s.window.inUse, f.ID)
		}
		s.served, s.early, s.adrift = entry.Served{}, nil, nil
	}
}

func (s *Session) reportServed() entry.Served {
	s.settleServed()
	served := s.served
	if served.Site == 0 {
		return served
	}
	for _, version := range slices.Sorted(maps.Keys(s.early)) {
		served.Early = append(served.Early, entry.Early{Version: version, Inflight: s.early[version]})
	}
	for _, f := range s.window.sent {
		if f.Position = 0; f.version != 0 {
			served.Early = append(served.Early, entry.Early{Version: f.version, Inflight: f.Inflight})
		}
	}
	return served
}

// tokenAfter resumes after m, which the own stream is about to pass.
func (s *Session) tokenAfter(m *state.Message) token.Token {
	t := token.Plain(s.outside(m.Position))
	if served, done := s.Served(); done != 0 && (s.island != nil || m.Position < s.served.Until) {
		t.Served = token.Served{Site: served.Site, Through: done}
	}
	if s.isEarly(m.Position) {
		t.Served = token.Served{Site: s.island.Site, Through: m.Stamp.Version}
	}
	return t
}

// valueToken is the token of a retained value. A fork's has it repeat the others.
func (s *Session) valueToken(t token.Token) token.Token {
	if !s.isEarly(t.UpperBound()) {
		return t
	}
	base := s.island.Base
	if t.IsPlain() { // the last of them
		return token.Token{After: s.outside(base), Served: s.served.Served}
	}
	return token.Token{After: base, Live: base, Values: base > 0}
}
