package session

import (
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/token"
)

// resumeServed takes over what an island has served to an earlier connection.
func (s *Session) resumeServed(served entry.Served) {
	for _, e := range served.Unpositioned {
		if _, twice := s.early[e.Version]; twice { // as a value too
			continue
		}
		if s.early == nil {
			s.early = map[ident.Version]entry.Inflight{}
		}
		e.ID = s.window.claim(e.ID)
		s.early[e.Version] = e.Inflight
	}
	served.Unpositioned = nil
	s.served = served
}

// serve notes that the own stream has dealt with the island's messages up to version.
func (s *Session) serve(version ident.Version) {
	if s.served.Site != s.island.Site { // the other island's messages will be repeated
		s.forgetEarly()
		s.served.Served = token.Served{Site: s.island.Site}
	}
	s.served.Through = max(s.served.Through, version)
	s.changed(nil)
}

func (s *Session) forgetEarly() {
	for _, f := range s.early {
		s.window.inUse.remove(f.ID)
	}
	s.early = nil
}

// Served is what an island has dealt with for the stream that is to be read. ReadLog has to
// rejudge its page by it, and may pass over what is sent.
func (s *Session) Served() (served entry.Served, sent token.Served) {
	if s.reader != nil {
		return served, sent
	}
	return s.served, s.sent()
}

// sent stops short of what has to go again.
func (s *Session) sent() token.Served {
	sent := s.served.Served
	for version := range s.early {
		sent.Through = min(sent.Through, version-1)
	}
	return sent
}

// resendEarly is the delivery of m that an earlier connection left unacknowledged, if any.
// It is found only when the stream comes to its message.
func (s *Session) nextAfterIsland(m *state.Message, now ident.SteadyTime) (parcel, Step) {
	var d Delivery
	f, resend := s.early[m.Stamp.Version]
	resend = resend && s.conn.Sites(m.Stamp.Origin) == s.served.Site
	switch {
	case resend && s.mayRead(m):
		d = redelivery(m, f)
	case resend:
		s.window.inUse.remove(f.ID)
		d = s.leaveOut(stats.Denied)
	case m.Position <= s.served.Passed && m.QoS < 2 || s.conn.Sites.Served(m, s.served.Served):
		s.moor(m)
	default:
		d = s.logged(m, now)
	}
	byVersion := s.isIslands(m)
	if byVersion {
		d.QoS = min(d.QoS, 1) // Only a will can have QoS 2 here.
	} else if s.holds(m, d) {
		d = Delivery{}
	}
	p, ok := s.admit(d, nil)
	if !ok {
		return parcel{}, Wait
	}
	if resend {
		delete(s.early, m.Stamp.Version)
	}
	if byVersion {
		s.serve(m.Stamp.Version)
	}
	s.own.pass()
	return p, Publish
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
		s.forgetEarly()
		s.served, s.adrift = entry.Served{}, nil
	}
}

func (s *Session) reportServed() entry.Served {
	s.settleServed()
	served := s.served
	if s.island != nil {
		served.Until = 0 // may be the fork's
	}
	if served.Site == 0 {
		return served
	}
	for _, version := range slices.Sorted(maps.Keys(s.early)) {
		served.Unpositioned = append(served.Unpositioned, entry.Unpositioned{Version: version, Inflight: s.early[version]})
	}
	for _, f := range s.window.sent {
		if f.version != 0 {
			f.Position = 0
			served.Unpositioned = append(served.Unpositioned, entry.Unpositioned{Version: f.version, Inflight: f.Inflight})
		}
	}
	return served
}
