package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
)

// NeedsInput reports whether a stream has dealt with all that it was fed, and with the
// scans that this made due. group is the pattern of a shared subscription,
// or "" for the session's own stream.
func (s *Session) NeedsInput(pattern string) bool {
	if pattern == "" {
		return s.own.exhausted() && !s.own.hasLive && s.own.cursor < s.scanDue()
	}
	sh := s.byPattern[pattern]
	return sh != nil && sh.log.exhausted() && !sh.log.hasLive
}

// FeedLive gives a starved stream what has been dispatched since it was last fed.
// That may hold more than what matches.
func (s *Session) FeedLive(pattern string, live state.LivePage) {
	if pattern == "" {
		s.own.live, s.own.hasLive = live, true
		s.own.advance(s.scanDue())
	} else if sh := s.byPattern[pattern]; sh != nil {
		sh.log.live, sh.log.hasLive = live, true
		sh.log.advance(noLimit)
	}
}

// Positions is what ReadMessages is to read. A part from the front will do.
func (s *Session) Positions() (positions []ident.Position) {
	switch {
	case s.reader != nil:
		return s.reader.redo
	case len(s.window.unsent) > 0:
		for _, f := range s.window.unsent {
			if f.Awaits != entry.Pubcomp {
				positions = append(positions, f.Position)
			}
		}
	default:
		for _, p := range s.outbox.parcels {
			if p.hollow {
				positions = append(positions, p.Message.Position)
			}
		}
	}
	return positions
}

// FeedMessages completes ReadMessages.
func (s *Session) FeedMessages(messages []*state.Message) {
	switch {
	case s.reader != nil:
		s.reader.again = messages
	case len(s.window.unsent) > 0:
		s.again = messages
	default:
		for i := range s.outbox.parcels {
			if p := &s.outbox.parcels[i]; p.hollow && len(messages) > 0 {
				m := pop(&messages)
				p.Message.Properties, p.Message.Payload, p.hollow = m.Properties, m.Payload, false
			}
		}
	}
}

// RetainedScan is what ReadRetained is to read.
func (s *Session) RetainedScan() entry.ScanProgress {
	return entry.ScanProgress{Pattern: s.scans[0].Pattern, Scan: s.scans[0].Scan}
}

// FeedRetained completes ReadRetained.
func (s *Session) FeedRetained(page state.RetainedPage) { s.retained = &page }

// Backlog is what ReadLog is to read. Its first page will do.
func (s *Session) Backlog() (filters []string, after, through ident.Position) {
	if sh := s.reader; sh != nil {
		filter, _ := topic.Shared(sh.pattern)
		return []string{filter}, sh.log.cursor, sh.log.live.After
	}
	return s.subs.Filters(), s.own.cursor, s.own.live.After
}

// Share is the part of a group's backlog that ReadLog is to read, or nil if it reads the session's own.
func (s *Session) Share() *state.Share {
	if s.reader == nil {
		return nil
	}
	share := &state.Share{Routing: s.reader.routing}
	for number := range s.reader.lanes {
		share.Lanes[number] = true
	}
	return share
}

// Owner is whose backlog ReadLog is to read.
func (s *Session) Owner() entry.Owner {
	if s.reader != nil {
		return entry.Owner{IsGroup: true, Name: s.reader.pattern}
	}
	return entry.Owner{Name: s.conn.Client}
}

// WouldMissQoS0 reports whether a subscription at QoS 0, for which nothing is carried
// over or counted, could miss messages if the own stream skipped the log up to through.
func (s *Session) WouldMissQoS0(through ident.Position) bool {
	return slices.ContainsFunc(s.subs.Filters(), func(pattern string) bool {
		sub, _ := s.subs.Get(pattern)
		return sub.QoS == 0 && through > max(s.conn.Since, sub.Start)
	})
}

// FeedBacklog completes ReadLog.
func (s *Session) FeedBacklog(page state.LogPage) {
	if s.reader != nil {
		s.reader.log.page = page
	} else {
		s.own.page = page
	}
}
