package session

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/token"
)

// This file keeps a session from getting an island's messages twice. Say that an island forks at position 100 and delivers
// its own messages A and B, as 101 and 102 of the fork. At the heal the cluster logs them as 150 and 151. The session
// cannot keep the fork's positions, so its cursor stays at 100, and s.served says "this site's messages up to B's
// version". It then reads the log from 100, and passes over 150 and 151.
//
// A delivery that is still in flight is known by its version until the stream meets its message. Those of this connection
// are in s.awaitingPosition, and then only get their positions. Those of an earlier one are in s.unpositioned, and are resent.

// resumeServed restores what an island served to an earlier connection, and reserves the ids that were in flight.
func (s *Session) resumeServed(served entry.ServedAhead) {
	for _, e := range served.Unpositioned {
		if _, twice := s.unpositioned[e.Version]; twice { // The message was also in flight as a retained value.
			continue
		}
		if s.unpositioned == nil {
			s.unpositioned = map[ident.Version]entry.Inflight{}
		}
		e.ID = s.window.reserveID(e.ID)
		s.unpositioned[e.Version] = e.Inflight
	}
	served.Unpositioned = nil
	s.served = served
}

// nextWithIslands is nextFromLog for a session that is on an island, or has yet to get past what one served. An
// unpositioned delivery is sent again only when the stream reaches its message, which it knows by the version.
func (s *Session) nextWithIslands(out *outgoing, m *state.Message, now ident.SteadyTime) Step {
	d := &out.Delivery
	f, resend := s.unpositioned[m.Stamp.Version]
	resend = resend && s.conn.Sites(m.Stamp.Origin) == s.served.Site
	switch {
	case resend && s.mayRead(m):
		*d = redelivery(m, f)
	case resend:
		s.window.inUse.remove(f.ID)
		*d = s.drop(stats.Denied)
	case m.Position <= s.served.QoS01Through && m.QoS < 2 || s.conn.Sites.WasServed(m, s.served.ServedByIsland): // An island has served m.
		s.assignPosition(m)
	default:
		s.logDelivery(d, m, now)
	}
	byVersion := s.tracksByVersion(m)
	if byVersion {
		d.QoS = min(d.QoS, 1) // Only a will can have QoS 2 here.
	} else if s.defersToHeal(m, *d) {
		*d = Delivery{}
	}
	if ok := s.startDelivery(out, nil); !ok {
		return Wait
	}
	if resend {
		delete(s.unpositioned, m.Stamp.Version)
	}
	if byVersion {
		s.markServed(m.Stamp.Version)
	}
	s.consumeOwn()
	return Publish
}

// tracksByVersion reports whether the session is on an island that counts m as served by its version. That includes the
// wills of an earlier island on this node, which would otherwise count as served with the next version, although never sent.
func (s *Session) tracksByVersion(m *state.Message) bool {
	return s.isForkPosition(m.Position) || s.island != nil && m.QoS == 2 && !m.AwaitsQuorum && s.conn.Sites(m.Stamp.Origin) == s.island.Site
}

// defersToHeal reports whether the delivery d of m is left for after the heal. Once one is, so is every later QoS 2
// message, so that served.QoS01Through can tell the deferred ones by their QoS alone.
func (s *Session) defersToHeal(m *state.Message, d Delivery) bool {
	i := s.island
	if i == nil || m.QoS < 2 || i.firstDeferred == 0 && !s.awaitsQuorum(d) {
		return false
	}
	i.firstDeferred = cmp.Or(i.firstDeferred, m.Position)
	return true
}

// assignPosition gives m's position in the cluster's log to its deliveries that are in flight since before the heal.
func (s *Session) assignPosition(m *state.Message) {
	if !s.awaitingPosition[m.Stamp.Version] {
		return
	}
	for i := range s.window.sent {
		if f := &s.window.sent[i]; f.islandVersion == m.Stamp.Version {
			f.Position, f.islandVersion = m.Position, 0
		}
	}
}

// tokenAfter returns the token that resumes after m, which is the own stream's next message.
func (s *Session) tokenAfter(m *state.Message) token.Token {
	t := token.Plain(m.Position)
	if s.isForkPosition(m.Position) {
		t.ServedByIsland = token.ServedByIsland{Site: s.island.Site, Through: m.Stamp.Version}
	} else if s.island != nil || m.Position < s.served.Until {
		t.ServedByIsland = s.servedBeforeResends()
	}
	return t
}

// markServed notes that the own stream has dealt with the island's messages up to version.
func (s *Session) markServed(version ident.Version) {
	if s.served.Site != s.island.Site { // Only one island is remembered, so the other's messages will be repeated.
		s.forgetUnpositioned()
		s.served.ServedByIsland = token.ServedByIsland{Site: s.island.Site}
	}
	s.served.Through = max(s.served.Through, version)
	s.noteChange(nil)
}

// markPassedSubscribes counts as served all that the node wrote before a subscribe which the stream has reached.
// The new subscription would otherwise get those messages after the heal.
func (s *Session) markPassedSubscribes() {
	for i := s.island; i != nil && len(i.subscribes) > 0 && i.subscribes[0].at <= s.own.cursor; {
		s.markServed(pop(&i.subscribes).version)
	}
}

func (s *Session) forgetUnpositioned() {
	for _, f := range s.unpositioned {
		s.window.inUse.remove(f.ID)
	}
	s.unpositioned = nil
}

// Served tells ReadLog what an island has dealt with. The read uses served to work out again which messages are
// superseded, and sent to skip messages. Both results are zero for a group.
func (s *Session) Served() (served entry.ServedAhead, sent token.ServedByIsland) {
	if s.readingGroup != nil {
		return served, sent
	}
	return s.served, s.servedBeforeResends()
}

// servedBeforeResends is what was served, up to the first delivery that must be sent again.
func (s *Session) servedBeforeResends() token.ServedByIsland {
	sent := s.served.ServedByIsland
	for version := range s.unpositioned {
		sent.Through = min(sent.Through, version-1)
	}
	return sent
}

// reportServed is the next progress's ServedAhead. It lists the island's deliveries in flight by their versions.
func (s *Session) reportServed() entry.ServedAhead {
	s.updateServed()
	served := s.served
	if s.island != nil {
		served.Until = 0 // It may be a position of the fork, and apply sets it for an island.
	}
	if served.Site == 0 {
		return served
	}
	for _, version := range slices.Sorted(maps.Keys(s.unpositioned)) {
		served.Unpositioned = append(served.Unpositioned, entry.Unpositioned{Version: version, Inflight: s.unpositioned[version]})
	}
	for _, f := range s.window.sent {
		if f.islandVersion != 0 {
			f.Position = 0
			served.Unpositioned = append(served.Unpositioned, entry.Unpositioned{Version: f.islandVersion, Inflight: f.Inflight})
		}
	}
	return served
}

// updateServed brings served up to date with the own stream, and forgets it once the stream is past all of it.
func (s *Session) updateServed() {
	s.markPassedSubscribes()
	switch i := s.island; {
	case i != nil && i.firstDeferred != 0:
		s.served.QoS01Through = max(s.served.QoS01Through, min(s.own.cursor, i.Base))
	case i == nil && !s.served.IsZero() && s.own.cursor >= s.served.Until:
		s.forgetUnpositioned()
		s.served, s.awaitingPosition = entry.ServedAhead{}, nil
	}
}
