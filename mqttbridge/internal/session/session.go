// Package session decides what one connected client is sent next. It does no
// I/O and reads no clock. Its user must
//
//  1. call Next until it names a need, and send each delivery in that order,
//  2. meet the need with the matching Feed method, or wait for an Acknowledge, and
//  3. pass on a change of subscriptions before it feeds the log past that change.
//
// The order is: what was in flight, then the log by position, with each
// subscription's retained values at the place where it was made.
package session

import (
	"cmp"
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
)

// Connection is what a Session knows of the connection that it serves.
type Connection struct {
	Client string
	// Since is where the log ended when it connected. QoS 0 is not kept from before.
	Since ident.Position
	// Window is how many deliveries may be unacknowledged.
	Window int
}

// Session is not safe for concurrent use.
type Session struct {
	conn   Connection
	subs   topic.Index[*state.Subscription]
	cursor ident.Position
	window window
	// scans are the subscriptions that are owed retained values, by their place in the log.
	scans []*state.Subscription
	// finished are the patterns whose scans ended since the last Progress. It is a
	// set of live subscriptions, so it stays bounded where Progress is never called.
	finished map[string]bool
	changed  bool

	// What has been fed and not yet dealt with.
	log      state.LogPage
	retained *state.RetainedPage
	again    []*state.Message
}

// New resumes a stored session.
func New(conn Connection, stored state.Session, subscriptions []state.Subscription) *Session {
	s := &Session{conn: conn, cursor: stored.Cursor, window: newWindow(stored.Inflight)}
	s.Subscribe(subscriptions)
	slices.SortStableFunc(s.scans, func(a, b *state.Subscription) int { return cmp.Compare(a.Scan.At, b.Scan.At) })
	return s
}

// Subscribe adds or changes subscriptions, as apply made them.
func (s *Session) Subscribe(subscriptions []state.Subscription) {
	for _, sub := range subscriptions {
		if old, ok := s.subs.Get(sub.Pattern); ok && old.Scan.Round == sub.Scan.Round {
			old.Filter = sub.Filter // the scan here is ahead of the stored one
			continue
		}
		s.Unsubscribe(sub.Pattern)
		s.subs.Set(sub.Pattern, &sub)
		if sub.Scan.Pending {
			s.scans = append(s.scans, &sub)
		}
	}
}

// Unsubscribe reports whether there was such a subscription. What is in flight stays so.
func (s *Session) Unsubscribe(pattern string) bool {
	if sub, ok := s.subs.Get(pattern); ok && sub.Scan.Pending {
		i := slices.Index(s.scans, sub)
		if s.scans = slices.Delete(s.scans, i, i+1); i == 0 {
			s.retained = nil
		}
	}
	delete(s.finished, pattern)
	return s.subs.Delete(pattern)
}

// Acknowledge completes a delivery. An unknown id is ignored.
func (s *Session) Acknowledge(id ident.PacketID) {
	unsent := len(s.window.unsent)
	if s.window.release(id) {
		s.changed = true
	}
	if len(s.window.unsent) != unsent {
		s.again = nil
	}
}

// Changed reports whether a resume from the last Progress would repeat something.
func (s *Session) Changed() bool { return s.changed }

// Progress is what to commit. Each one must be appended, in order.
func (s *Session) Progress() *entry.Progress {
	patterns := slices.Collect(maps.Keys(s.finished))
	for _, sub := range s.scans {
		patterns = append(patterns, sub.Pattern)
	}
	return s.progress(patterns)
}

// LastProgress is the Progress that a connection ends with. It relies on no
// earlier one, since a takeover voids those that were still on their way.
func (s *Session) LastProgress() *entry.Progress { return s.progress(s.subs.Filters()) }

func (s *Session) progress(patterns []string) *entry.Progress {
	p := &entry.Progress{Cursor: s.cursor, Inflight: slices.Concat(s.window.sent, s.window.unsent)}
	slices.Sort(patterns)
	for _, pattern := range patterns {
		if sub, _ := s.subs.Get(pattern); sub.Scan != (entry.Scan{}) {
			p.Scans = append(p.Scans, entry.ScanPoint{Pattern: pattern, Scan: sub.Scan})
		}
	}
	s.finished, s.changed = nil, false
	return p
}
