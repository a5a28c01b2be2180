package session

import "github.com/braidmq/braidmq/internal/model/state"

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
