package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/state"
)

// OmitPayloads follows a read of the store. It replaces each message that the read may have
// brought with what omit makes of it.
func (s *Session) OmitPayloads(omit func(*state.Message) *state.Message) {
	replace := func(messages []*state.Message) {
		for i, m := range messages {
			messages[i] = omit(m)
		}
	}
	replace(s.own.page.Messages)
	replace(s.resendMessages)
	if s.reading != nil {
		replace(s.reading.stream.page.Messages)
		replace(s.reading.pendingMessages)
	}
	if s.retainedPage != nil {
		replace(s.retainedPage.Messages)
	}
	if s.replayPage != nil {
		for i, item := range s.replayPage.Items {
			s.replayPage.Items[i].Message = omit(item.Message)
		}
	}
	for i, p := range s.held.deliveries {
		s.held.deliveries[i].Message = omit(p.Message)
	}
}

// HoldsMessages reports whether the session has messages in hand that Shed would let go of.
func (s *Session) HoldsMessages() bool {
	return len(s.resendMessages) > 0 || s.ownHoldsMessages() || slices.ContainsFunc(s.groups, (*group).holdsMessages) ||
		slices.ContainsFunc(s.held.deliveries, func(p outgoing) bool { return !p.stripped })
}

func (s *Session) ownHoldsMessages() bool {
	return s.own.holdsMessages() || s.retainedPage != nil || s.replayPage != nil
}

func (g *group) holdsMessages() bool {
	return g.stream.holdsMessages() || len(g.pendingMessages) > 0
}

func (st *stream) holdsMessages() bool { return len(st.page.Messages)+len(st.live.Messages) > 0 }

// ReleaseMessages lets go of the messages that can be read again, for a client that is not taking them.
// The streams that had any then wait for Stir, or they would read them again at once.
func (s *Session) ReleaseMessages() {
	s.held.stripMessages()
	s.resendMessages = nil
	if s.ownHoldsMessages() {
		s.own.releaseMessages()
		s.retainedPage, s.replayPage = nil, nil
	}
	for _, g := range s.groups {
		if g.holdsMessages() {
			g.stream.releaseMessages()
			g.pendingMessages = nil
		}
	}
}

// releaseMessages leaves the stream as if all that it had been fed lay in the store.
func (st *stream) releaseMessages() {
	st.paused = true
	if !st.holdsMessages() {
		return
	}
	through, skip := max(st.page.Through, st.live.Through), st.live.Unmatched
	if len(st.page.Messages) > 0 {
		skip = state.Span{After: st.cursor, Through: st.page.Messages[0].Position - 1}
	}
	st.page = state.LogPage{}
	st.live, st.hasLive = state.LivePage{After: through, LogPage: state.LogPage{Through: through}, Unmatched: skip}, true
}

// stripMessages needs no rest, since a parcel is read again only once it can be sent. Nothing is put in
// the outbox on an island, so its positions stay good.
func (o *holdQueue) stripMessages() {
	for i := range o.deliveries {
		if p := &o.deliveries[i]; !p.stripped {
			m := *p.Message // others may share it
			m.Properties, m.Payload, m.Omitted = nil, nil, nil
			p.Message, p.stripped = &m, true
		}
	}
}

// ResumeReads ends the wait that Shed began. It must follow whatever may let a delivery go on.
func (s *Session) ResumeReads() {
	s.own.paused = false
	for _, g := range s.groups {
		g.stream.paused = false
	}
}
