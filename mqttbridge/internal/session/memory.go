package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/state"
)

// OmitPayloads replaces each message that the last read of the store may have brought with omit's result for it.
func (s *Session) OmitPayloads(omit func(*state.Message) *state.Message) {
	replace := func(messages []*state.Message) {
		for i, m := range messages {
			messages[i] = omit(m)
		}
	}
	replace(s.own.page.Messages)
	replace(s.resendMessages)
	if s.readingGroup != nil {
		replace(s.readingGroup.stream.page.Messages)
		replace(s.readingGroup.pendingMessages)
	}
	if s.retainedPage != nil {
		replace(s.retainedPage.Messages)
	}
	if s.replayPage != nil {
		for i, item := range s.replayPage.Items {
			s.replayPage.Items[i].Message = omit(item.Message)
		}
	}
	for i, d := range s.held.deliveries {
		s.held.deliveries[i].Message = omit(d.Message)
	}
}

// HoldsMessages reports whether ReleaseMessages would free anything.
func (s *Session) HoldsMessages() bool {
	s.expand()
	return len(s.resendMessages) > 0 || s.ownHoldsMessages() || slices.ContainsFunc(s.groups, (*group).holdsMessages) ||
		slices.ContainsFunc(s.held.deliveries, func(d outgoing) bool { return !d.stripped })
}

func (s *Session) ownHoldsMessages() bool {
	return s.own.holdsMessages() || s.retainedPage != nil || s.replayPage != nil
}

func (g *group) holdsMessages() bool {
	return g.stream.holdsMessages() || len(g.pendingMessages) > 0
}

func (st *stream) holdsMessages() bool { return len(st.page.Messages)+len(st.live.Messages) > 0 }

// ReleaseMessages frees the messages that can be read again, for a client that has stopped taking them. Each stream
// that had any is paused until ResumeReads, because it would otherwise read them again at once.
func (s *Session) ReleaseMessages() {
	s.expand()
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

// releaseMessages pauses the stream, and turns all that it was fed into a gap to be read from the store.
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

// stripMessages frees the held deliveries' properties and payloads. They are read again only once they can be sent, so
// no pause is needed. An island adds nothing to the queue, so the positions in it stay valid.
func (q *holdQueue) stripMessages() {
	for i := range q.deliveries {
		if d := &q.deliveries[i]; !d.stripped {
			m := *d.Message // Other sessions may share the message.
			m.Properties, m.Payload, m.Omitted = nil, nil, nil
			d.Message, d.stripped = &m, true
		}
	}
}

// ResumeReads ends the pause that ReleaseMessages began. It must follow each acknowledgement, commit and event.
func (s *Session) ResumeReads() {
	s.expand()
	s.own.paused = false
	for _, g := range s.groups {
		g.stream.paused = false
	}
}
