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
	replace(s.again)
	if s.reader != nil {
		replace(s.reader.log.page.Messages)
		replace(s.reader.again)
	}
	if s.retained != nil {
		replace(s.retained.Messages)
	}
	if s.replayed != nil {
		for i, item := range s.replayed.Items {
			s.replayed.Items[i].Message = omit(item.Message)
		}
	}
	for i, p := range s.outbox.parcels {
		s.outbox.parcels[i].Message = omit(p.Message)
	}
}
