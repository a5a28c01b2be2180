package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
)

// NeedsInput reports whether a stream has used up all that it was fed, and has no scan due. pattern names a shared
// subscription, or is "" for the own stream.
func (s *Session) NeedsInput(pattern string) bool {
	s.expand()
	if pattern == "" {
		return s.own.exhausted() && !s.own.hasLive && s.own.cursor < s.nextScanAt()
	}
	g := s.groupByPattern[pattern]
	return g != nil && g.stream.exhausted() && !g.stream.hasLive
}

// FeedLive gives a stream that NeedsInput what the hub has dispatched since, which may be more than what matches.
func (s *Session) FeedLive(pattern string, live state.LivePage) {
	s.expand()
	if pattern == "" {
		s.own.live, s.own.hasLive = live, true
		s.own.advance(s.nextScanAt())
	} else if g := s.groupByPattern[pattern]; g != nil {
		g.stream.live, g.stream.hasLive = live, true
		g.stream.advance(noLimit)
	}
}

// PositionsToRead lists the messages for ReadMessages. It is enough to read the first few.
func (s *Session) PositionsToRead() (positions []ident.Position) {
	switch {
	case s.readingGroup != nil:
		return s.readingGroup.pending
	case len(s.window.toResend) > 0:
		for _, f := range s.window.toResend {
			if f.Awaits != entry.Pubcomp {
				positions = append(positions, f.Position)
			}
		}
	default:
		for _, out := range s.held.deliveries {
			if out.stripped {
				positions = append(positions, out.Message.Position)
			}
		}
	}
	return positions
}

// FeedMessages completes ReadMessages.
func (s *Session) FeedMessages(messages []*state.Message) {
	switch {
	case s.readingGroup != nil:
		s.readingGroup.pendingMessages = messages
	case len(s.window.toResend) > 0:
		s.resendMessages = messages
	default:
		for i := range s.held.deliveries {
			if out := &s.held.deliveries[i]; out.stripped && len(messages) > 0 {
				m := pop(&messages)
				out.Message.Properties, out.Message.Payload, out.stripped = m.Properties, m.Payload, false
			}
		}
	}
}

// RetainedToRead is the scan that ReadRetained is to continue.
func (s *Session) RetainedToRead() entry.ScanProgress {
	return entry.ScanProgress{Pattern: s.scans[0].Pattern, Scan: s.scans[0].Scan.entry()}
}

// FeedRetained completes ReadRetained.
func (s *Session) FeedRetained(page state.RetainedPage) { s.retainedPage = &page }

// ReplayToRead is the scan that ReadReplay is to continue, with the filters of all the subscriptions that share it.
func (s *Session) ReplayToRead() (filters []string, scan entry.Scan, skipLate bool) {
	first, skipLate := s.scans[0], true
	for _, sub := range s.scans {
		if sameReplay(first, sub) {
			// SkipLate can differ if the client has subscribed to one of the filters again.
			filters, skipLate = append(filters, sub.Pattern), skipLate && sub.SkipLate
		}
	}
	return filters, first.Scan.entry(), skipLate
}

// FeedReplay completes ReadReplay, unless AbortReplay does.
func (s *Session) FeedReplay(page state.ReplayPage) { s.replayPage = &page }

// BacklogToRead is the part of the log for ReadLog. It is enough to read its first page.
func (s *Session) BacklogToRead() (filters []string, after, through ident.Position) {
	if g := s.readingGroup; g != nil {
		filter, _ := topic.Shared(g.pattern)
		return []string{filter}, g.stream.cursor, g.stream.live.After
	}
	return s.subs.Filters(), s.own.cursor, s.own.live.After
}

// LanesToRead is the lanes that ReadLog is to read, or nil if it reads for the own stream.
func (s *Session) LanesToRead() *state.Share {
	if s.readingGroup == nil {
		return nil
	}
	share := &state.Share{Routing: s.readingGroup.routing}
	for number := range s.readingGroup.lanes {
		share.Lanes[number] = true
	}
	return share
}

// BacklogOwner is the session or the group whose backlog ReadLog is to read.
func (s *Session) BacklogOwner() entry.Owner {
	if s.readingGroup != nil {
		return entry.Owner{IsGroup: true, Name: s.readingGroup.pattern}
	}
	return entry.Owner{Name: s.conn.Client}
}

// WouldMissQoS0 reports whether a QoS 0 subscription could miss messages if the own stream skipped the log up to
// through. Retention neither carries over such messages nor counts them as lost.
func (s *Session) WouldMissQoS0(through ident.Position) bool {
	return slices.ContainsFunc(s.subs.Filters(), func(pattern string) bool {
		sub, _ := s.subs.Get(pattern)
		return sub.QoS == 0 && through > max(s.conn.Since, sub.Start)
	})
}

// FeedBacklog completes ReadLog.
func (s *Session) FeedBacklog(page state.LogPage) {
	if s.readingGroup != nil {
		s.readingGroup.stream.page = page
	} else {
		s.own.page = page
	}
}
