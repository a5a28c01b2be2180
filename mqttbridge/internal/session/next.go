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

// Step is what a Session asks its caller to do.
type Step int

// For each Read step, reads.go has the methods that say what to read and the Feed method that takes the result.
const (
	Wait    Step = iota // Call Next again after an event, an acknowledgement or more live messages.
	Publish             // Send the delivery, or Discard it.
	Release             // Send a PUBREL with the delivery's ID.
	ReadMessages
	ReadRetained
	ReadReplay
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
	// Expiry is the time that the message has left, if it expires.
	Expiry entry.Expiry
	// Meta is nil unless the client is to get the braid-meta properties.
	Meta *entry.Meta
	// Serial, and Lane in a shared group, are set for a client that commits, which gets them as properties.
	Serial extension.Serial
	Lane   *ident.Lane
	// OmitsPayload is set by a caller that sends the payload itself, as it must if the Message lacks it.
	OmitsPayload bool
}

// Next returns the next step, with the delivery for a Publish or a Release. now is the time that messages expire by.
func (s *Session) Next(now ident.SteadyTime) (Delivery, Step) {
	s.expand()
	var out outgoing
	step := s.next(&out, now)
	if step == Publish {
		out.Meta = s.clusterMeta(out.Meta)
		if out.Message.Expires {
			out.Expiry = out.Message.Remaining(now)
		}
	}
	return out.Delivery, step
}

// next tries in this order: a PUBREL that is due, a delivery of an earlier connection, a held delivery, and a new one.
// It and its callees fill in out, which is too large to return for each message. They are given it empty, and leave
// it so unless they have something to send.
func (s *Session) next(out *outgoing, now ident.SteadyTime) (step Step) {
	for {
		if pubrels := s.held.pubrels; len(pubrels) > 0 && pubrels[0].waitsFor <= s.clusterProgress() {
			out.ID = s.held.takePubrel()
			return Release
		}
		if len(s.window.toResend) == 0 {
			break
		}
		if out.Delivery, step = s.nextResend(); step != Publish || out.Message != nil {
			return step
		}
	}
	if step = s.held.take(out, s.clusterProgress()); step != Wait {
		s.readingGroup = nil
		return step
	}
	for s.held.bytes < limits.HeldDeliveryBytes {
		if step = s.nextFromStreams(out, now); step != Publish || out.waitsFor == 0 && len(s.held.deliveries) == 0 {
			return step
		}
		s.held.add(out)
		*out = outgoing{}
	}
	return Wait
}

// nextResend ignores message expiry, because the delivery has begun [MQTT-4.3.3-7]. It returns Publish without a message
// if it has dropped the delivery.
func (s *Session) nextResend() (Delivery, Step) {
	s.readingGroup = nil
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

// mayResend checks the client's present rights to a message that an earlier connection began to deliver. The message
// counts as replayed if only a replay can have brought it: it is older than every subscription that matches it.
func (s *Session) mayResend(m *state.Message) bool {
	if s.conn.MayRead == nil {
		return true
	}
	var owed, replayed bool
	s.subs.Match(m.Topic, func(sub *subscription) {
		owed, replayed = owed || m.Position > sub.Start, replayed || isRequestedReplay(sub)
	})
	if replayed && !owed {
		return s.mayReplay(m)
	}
	return s.mayRead(m)
}

// nextFromStreams lets the streams take turns, so that a backlog in one starves no other.
func (s *Session) nextFromStreams(out *outgoing, now ident.SteadyTime) (step Step) {
	for tries := len(s.groups) + 1; tries > 0 && step == Wait; tries-- {
		if s.turn++; s.turn > len(s.groups) {
			s.turn, s.readingGroup = 0, nil
			step = s.nextOwn(out, now)
		} else {
			s.readingGroup = s.groups[s.turn-1]
			step = s.nextFromGroup(out, s.readingGroup, now)
		}
	}
	return step
}

// startDelivery gives a delivery above QoS 0 a packet id and a place in the window. If that is full, it empties out and
// reports false.
func (s *Session) startDelivery(out *outgoing, from *lane) bool {
	d := &out.Delivery
	if d.QoS == 0 {
		if d.Message != nil {
			out.lane = from
		}
		return true
	}
	if s.windowFull() {
		*out = outgoing{}
		return false
	}
	f := s.window.add(d.ID)
	f.Position, f.Retain, f.Subscriptions, f.Meta, f.lane = d.Message.Position, d.Retain, d.Subscriptions, d.Meta, from
	d.ID, out.lane = f.ID, from
	if s.island != nil {
		s.adaptToIsland(d, f)
	}
	if d.QoS == 2 {
		f.Awaits = entry.Pubrec
		// The id must be committed first only if another connection could be sent this message.
		if s.conn.Persistent || from != nil {
			out.waitsFor = s.requestProgress()
		}
	}
	if s.commits() {
		s.trackUnacked(d)
		out.waitsFor = s.requestCommitProgress()
	}
	s.noteChange(from)
	if from != nil {
		from.inflight++
		from.group.inflight++
	}
	return true
}

// addMatch merges into d what one matching subscription asks for.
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

func (s *Session) passesNoLocal(sub *subscription, m *state.Message) bool {
	return !sub.NoLocal || m.Client != s.conn.Client
}

func (s *Session) mayRead(m *state.Message) bool {
	return s.conn.MayRead == nil || s.conn.MayRead(m.Topic)
}

func (s *Session) mayReplay(m *state.Message) bool {
	return s.conn.MayRead == nil || s.conn.MayRead(acl.ReplayPrefix+m.Topic)
}

// tooOld reports whether m has expired for a reader that has listened from position since. A message with an expiry
// interval of zero still reaches those who were listening when it was logged, for one second.
func tooOld(m *state.Message, since ident.Position, now ident.SteadyTime) bool {
	if m.Expires && m.Expiry == 0 && m.Position > since {
		return m.Age(now) >= time.Second
	}
	return m.Expired(now)
}

// drop counts a message that is not sent, and returns an empty delivery, which Next passes over. An empty delivery needs
// no place in the window, so it is never tried and counted again.
func (s *Session) drop(why stats.Drop) Delivery {
	if s.conn.Dropped != nil {
		s.conn.Dropped[why].Add(1)
	}
	return Delivery{}
}
