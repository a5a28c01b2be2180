package session

import (
	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// Need is what a Session lacks to go on.
type Need int

// The needs.
const (
	// Nothing comes with a delivery.
	Nothing Need = iota
	// Acknowledgement means that the window is full.
	Acknowledgement
	// Resends is met by FeedResends, with the messages at ResendPositions.
	Resends
	// Retained is met by FeedRetained, with the page that RetainedScan names.
	Retained
	// Log is met by FeedLog, with the matches of Filters that follow Cursor.
	Log
)

// Cursor is how far the log has been dealt with.
func (s *Session) Cursor() ident.Position { return s.cursor }

// Filters lists the subscribed patterns.
func (s *Session) Filters() []string { return s.subs.Filters() }

// ResendPositions lists the messages that must be sent again, in order.
func (s *Session) ResendPositions() []ident.Position {
	positions := make([]ident.Position, len(s.window.unsent))
	for i, f := range s.window.unsent {
		positions[i] = f.Position
	}
	return positions
}

// RetainedScan is the scan that is due.
func (s *Session) RetainedScan() entry.ScanPoint {
	return entry.ScanPoint{Pattern: s.scans[0].Pattern, Scan: s.scans[0].Scan}
}

// FeedResends takes the messages at the first of ResendPositions.
func (s *Session) FeedResends(messages []*state.Message) { s.again = messages }

// FeedRetained takes the next page of RetainedScan.
func (s *Session) FeedRetained(page state.RetainedPage) { s.retained = &page }

// FeedLog takes the next page of the log. It may hold more than what matches.
func (s *Session) FeedLog(page state.LogPage) {
	s.log = page
	s.stitch()
}

// Starved reports whether all of the log that was fed has been dealt with.
func (s *Session) Starved() bool { return len(s.log.Messages) == 0 && s.cursor >= s.log.Through }

// Next returns the next delivery, or what is needed before there can be one.
func (s *Session) Next() (codec.Delivery, Need) {
	if len(s.window.unsent) > 0 {
		return s.nextResend()
	}
	for {
		var (
			d    codec.Delivery
			need Need
		)
		s.stitch()
		switch {
		case len(s.scans) > 0 && s.cursor >= s.scans[0].Scan.At:
			d, need = s.nextRetained()
		case len(s.log.Messages) > 0:
			d, need = s.nextLogged()
		default:
			need = Log
		}
		if need != Nothing || d.Message != nil {
			return d, need
		}
	}
}

// stitch moves the cursor over positions that did not match, but not past a scan.
func (s *Session) stitch() {
	unmatched := s.log.Through
	if len(s.log.Messages) > 0 {
		unmatched = s.log.Messages[0].Position - 1
	}
	if len(s.scans) > 0 {
		unmatched = min(unmatched, s.scans[0].Scan.At)
	}
	s.cursor = max(s.cursor, unmatched)
}

func (s *Session) full() bool { return len(s.window.sent) >= s.conn.Window }

func (s *Session) nextResend() (codec.Delivery, Need) {
	if s.full() {
		return codec.Delivery{}, Acknowledgement
	}
	if len(s.again) == 0 {
		return codec.Delivery{}, Resends
	}
	m, f := pop(&s.again), s.window.resend()
	d := codec.Delivery{Message: m, ID: f.ID, QoS: 1, Retain: f.Retain, Dup: true}
	s.subs.Match(m.Topic, func(sub *state.Subscription) { identify(&d, sub) })
	return d, Nothing
}

func (s *Session) nextRetained() (codec.Delivery, Need) {
	sub, page := s.scans[0], s.retained
	if page == nil {
		return codec.Delivery{}, Retained
	}
	if len(page.Messages) == 0 {
		sub.Scan.After, s.retained = page.Last, nil
		if page.Done {
			sub.Scan.Pending, sub.Scan.After, s.changed = false, "", true
			if s.finished == nil {
				s.finished = map[string]bool{}
			}
			s.finished[sub.Pattern], s.scans = true, s.scans[1:]
		}
		return codec.Delivery{}, Nothing
	}
	m := page.Messages[0]
	var d codec.Delivery
	if s.hears(sub, m) {
		d = codec.Delivery{Message: m, QoS: min(m.QoS, sub.QoS), Retain: true}
		identify(&d, sub)
	}
	if !s.admit(&d) {
		return codec.Delivery{}, Acknowledgement
	}
	sub.Scan.After, s.changed = pop(&page.Messages).Topic, true
	return d, Nothing
}

// nextLogged makes one copy for all subscriptions that match, at their highest QoS.
func (s *Session) nextLogged() (codec.Delivery, Need) {
	m := s.log.Messages[0]
	var d codec.Delivery
	s.subs.Match(m.Topic, func(sub *state.Subscription) {
		if m.Position > sub.Start && s.hears(sub, m) {
			d.Message, d.QoS = m, max(d.QoS, min(m.QoS, sub.QoS))
			d.Retain = d.Retain || sub.RetainAsPublished && m.Retain && !m.Superseded
			identify(&d, sub)
		}
	})
	// Whoever shows the last value that it heard must not hear one that has lost.
	if d.QoS == 0 && (m.Superseded || m.Position <= s.conn.Since) {
		d = codec.Delivery{}
	}
	if !s.admit(&d) {
		return codec.Delivery{}, Acknowledgement
	}
	s.cursor = pop(&s.log.Messages).Position
	return d, Nothing
}

func (s *Session) hears(sub *state.Subscription, m *state.Message) bool {
	return !sub.NoLocal || m.Client != s.conn.Client
}

// admit puts a delivery above QoS 0 in flight, unless the window is full.
func (s *Session) admit(d *codec.Delivery) bool {
	if d.QoS == 0 {
		return true
	}
	if s.full() {
		return false
	}
	d.ID, s.changed = s.window.add(d.Message.Position, d.Retain), true
	return true
}

func identify(d *codec.Delivery, sub *state.Subscription) {
	if sub.ID != 0 {
		d.Subscriptions = append(d.Subscriptions, sub.ID)
	}
}

// pop leaves no pointer behind, so that an idle session keeps no message alive.
func pop(messages *[]*state.Message) *state.Message {
	m := (*messages)[0]
	if (*messages)[0], *messages = nil, (*messages)[1:]; len(*messages) == 0 {
		*messages = nil
	}
	return m
}
