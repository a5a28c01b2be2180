package session

import (
	"time"

	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/model/token"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Step is what a Session asks its user to do.
type Step int

// The steps.
const (
	// Wait until there is an event, an acknowledgement or more of the log.
	Wait Step = iota
	// Publish the delivery, or Discard it.
	Publish
	// Release the delivery's ID with a PUBREL.
	Release
	// ReadMessages at Positions, for FeedMessages.
	ReadMessages
	// ReadRetained from RetainedScan, for FeedRetained.
	ReadRetained
	// ReadReplay as Replay says, for FeedReplay or CutShort.
	ReadReplay
	// ReadLog as Backlog says, for FeedBacklog.
	ReadLog
)

// Delivery is a message as one client is to get it.
type Delivery struct {
	Message *state.Message
	// ID is zero at QoS 0.
	ID            ident.PacketID
	QoS           ident.QoS
	Retain, Dup   bool
	Subscriptions []entry.SubscriptionID
	// Expiry is the time that the message has left. It is written if the message expires.
	Expiry entry.Expiry
	// Meta, if not nil, asks for a Message that is Labelled. Publish does not look at it.
	Meta *entry.Meta
	// Serial, and Lane in a shared group, are for a client that commits. They too ask for labels.
	Serial extension.Serial
	Lane   *ident.Lane
	// OmitsPayload leaves the payload, which ends the packet, for the caller to send. It must be set if that is omitted.
	OmitsPayload bool
}

// Next returns the next step. now is the time that messages expire by.
func (s *Session) Next(now ident.SteadyTime) (Delivery, Step) {
	d, step := s.next(now)
	d.Meta = s.clusterMeta(d.Meta)
	if step == Publish && d.Message.Expires {
		d.Expiry = d.Message.Remaining(now)
	}
	return d, step
}

func (s *Session) next(now ident.SteadyTime) (Delivery, Step) {
	for {
		if pubrels := &s.held.pubrels; len(*pubrels) > 0 && (*pubrels)[0].waitsFor <= s.clusterProgress() {
			return Delivery{ID: pop(pubrels).id}, Release
		}
		if len(s.window.toResend) == 0 {
			break
		}
		if d, step := s.nextResend(); step != Publish || d.Message != nil {
			return d, step
		}
	}
	if d, step := s.held.take(s.clusterProgress()); step != Wait {
		s.reading = nil
		return d, step
	}
	for s.held.bytes < limits.UnboundBytes {
		p, step := s.nextFromStreams(now)
		if step != Publish || p.waitsFor == 0 && len(s.held.deliveries) == 0 {
			return p.Delivery, step
		}
		p.size = p.Message.Size()
		s.held.deliveries = append(s.held.deliveries, p)
		s.held.bytes += p.size
	}
	return Delivery{}, Wait
}

// nextResend does not look at expiry: the delivery has begun [MQTT-4.3.3-7].
func (s *Session) nextResend() (Delivery, Step) {
	s.reading = nil
	switch {
	case s.window.toResend[0].Awaits == entry.Pubcomp:
		return Delivery{ID: s.window.resend().ID}, Release
	case s.windowFull():
		// A full window holds back only PUBLISH [MQTT-3.3.4-10].
		for _, f := range s.window.toResend {
			if f.Awaits == entry.Pubcomp {
				s.window.skipResend(f.ID)
				return Delivery{ID: f.ID}, Release
			}
		}
		return Delivery{}, Wait
	case len(s.resendMessages) == 0:
		return Delivery{}, ReadMessages
	}
	f := s.window.resend()
	d := redelivery(pop(&s.resendMessages), f.Inflight)
	if f.Awaits == entry.Pubrec {
		d.QoS = 2
	}
	if !s.mayResend(d.Message) {
		s.Discard(d)
		return s.drop(stats.Denied), Publish
	}
	if s.commits() {
		s.trackUnacked(&d)
	}
	return d, Publish
}

func redelivery(m *state.Message, f entry.Inflight) Delivery {
	return Delivery{Message: m, ID: f.ID, QoS: 1, Retain: f.Retain, Dup: true, Subscriptions: f.Subscriptions, Meta: f.Meta}
}

// mayResend judges a delivery that an earlier connection began. It counts as history if only
// a replay can have brought it: it is older than every subscription that matches it.
func (s *Session) mayResend(m *state.Message) bool {
	if s.conn.MayRead == nil {
		return true
	}
	var owed, replayed bool
	s.subs.Match(m.Topic, func(sub *state.Subscription) {
		owed, replayed = owed || m.Position > sub.Start, replayed || isRequestedReplay(sub)
	})
	if replayed && !owed {
		return s.mayReplay(m)
	}
	return s.mayRead(m)
}

// nextFromStreams lets the streams take turns, so that a backlog in one starves no other.
func (s *Session) nextFromStreams(now ident.SteadyTime) (p outgoing, step Step) {
	for tries := len(s.groups) + 1; tries > 0 && step == Wait; tries-- {
		if s.turn++; s.turn > len(s.groups) {
			s.turn, s.reading = 0, nil
			p, step = s.nextOwn(now)
		} else {
			s.reading = s.groups[s.turn-1]
			p, step = s.nextFromGroup(s.reading, now)
		}
	}
	return p, step
}

// startDelivery puts a delivery above QoS 0 in flight, unless the window is full. from is
// its lane, if it has one.
func (s *Session) startDelivery(d Delivery, from *lane) (p outgoing, ok bool) {
	if d.QoS == 0 {
		return outgoing{Delivery: d, lane: from}, true
	}
	if s.windowFull() {
		return outgoing{}, false
	}
	f := inflight{Inflight: entry.Inflight{ID: d.ID, Position: d.Message.Position, Retain: d.Retain, Subscriptions: d.Subscriptions, Meta: d.Meta}, lane: from}
	if s.island != nil {
		s.adaptToIsland(&d, &f)
	}
	if d.QoS == 2 {
		f.Awaits = entry.Pubrec
		// Otherwise no other connection could ever be sent this message in its place.
		if s.conn.Persistent || from != nil {
			p.waitsFor = s.requestProgress()
		}
	}
	d.ID = s.window.add(f)
	if s.commits() {
		s.trackUnacked(&d)
		p.waitsFor = s.requestCommitProgress()
	}
	p.Delivery, p.lane = d, from
	s.noteChange(from)
	if from != nil {
		from.inflight++
		from.group.inflight++
	}
	return p, true
}

// addMatch adds what one subscription asks of a logged message. To a client that commits,
// everything goes at QoS 1 and with its token.
func (s *Session) addMatch(d *Delivery, filter *entry.Filter, m *state.Message) {
	d.Message, d.QoS = m, max(d.QoS, min(m.QoS, filter.QoS))
	if s.commits() {
		d.QoS = 1
	}
	d.Retain = d.Retain || filter.RetainAsPublished && m.Retain && !m.Superseded
	if (filter.Meta || s.commits()) && d.Meta == nil {
		d.Meta = &entry.Meta{Token: token.Plain(m.Position)}
	}
	if filter.ID != 0 {
		d.Subscriptions = append(d.Subscriptions, filter.ID)
	}
}

func (s *Session) passesNoLocal(sub *state.Subscription, m *state.Message) bool {
	return !sub.NoLocal || m.Client != s.conn.Client
}

func (s *Session) mayRead(m *state.Message) bool {
	return s.conn.MayRead == nil || s.conn.MayRead(m.Topic)
}

func (s *Session) mayReplay(m *state.Message) bool {
	return s.conn.MayRead == nil || s.conn.MayRead(acl.ReplayPrefix+m.Topic)
}

// tooOld reports whether it is too late to send m. An interval of zero reaches only
// those who have been listening since before it, and are not behind.
func tooOld(m *state.Message, since ident.Position, now ident.SteadyTime) bool {
	if m.Expires && m.Expiry == 0 && m.Position > since {
		return m.Age(now) >= time.Second
	}
	return m.Expired(now)
}

// drop returns the delivery of nothing. That needs no room in the window, so its
// message is passed at once, and counted once.
func (s *Session) drop(why stats.Drop) Delivery {
	if s.conn.Dropped != nil {
		s.conn.Dropped[why].Add(1)
	}
	return Delivery{}
}
