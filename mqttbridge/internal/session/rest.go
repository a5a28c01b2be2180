package session

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/state"
)

// HoldsMessages reports whether the session has messages in hand that Shed would let go of.
func (s *Session) HoldsMessages() bool {
	return len(s.again) > 0 || s.ownLaden() || slices.ContainsFunc(s.shares, (*share).laden) ||
		slices.ContainsFunc(s.outbox.parcels, func(p parcel) bool { return !p.hollow })
}

func (s *Session) ownLaden() bool { return s.own.laden() || s.retained != nil || s.replayed != nil }

func (sh *share) laden() bool { return sh.log.laden() || len(sh.again) > 0 }

func (st *stream) laden() bool { return len(st.page.Messages)+len(st.live.Messages) > 0 }

// ReleaseMessages lets go of the messages that can be read again, for a client that is not taking them.
// The streams that had any then wait for Stir, or they would read them again at once.
func (s *Session) ReleaseMessages() {
	s.outbox.shed()
	s.again = nil
	if s.ownLaden() {
		s.own.shed()
		s.retained, s.replayed = nil, nil
	}
	for _, sh := range s.shares {
		if sh.laden() {
			sh.log.shed()
			sh.again = nil
		}
	}
}

// ResumeReads ends the wait that Shed began. It must follow whatever may let a delivery go on.
func (s *Session) ResumeReads() {
	s.own.resting = false
	for _, sh := range s.shares {
		sh.log.resting = false
	}
}

// shed leaves the stream as if all that it had been fed lay in the store.
func (st *stream) shed() {
	st.resting = true
	if !st.laden() {
		return
	}
	through, quiet := max(st.page.Through, st.live.Through), st.live.Unmatched
	if len(st.page.Messages) > 0 {
		quiet = state.Span{After: st.cursor, Through: st.page.Messages[0].Position - 1}
	}
	st.page = state.LogPage{}
	st.live, st.hasLive = state.LivePage{After: through, LogPage: state.LogPage{Through: through}, Unmatched: quiet}, true
}

// shed needs no rest, since a parcel is read again only once it can be sent. Nothing is put in
// the outbox on an island, so its positions stay good.
func (o *outbox) shed() {
	for i := range o.parcels {
		if p := &o.parcels[i]; !p.hollow {
			m := *p.Message // others may share it
			m.Properties, m.Payload, m.Omitted = nil, nil, nil
			p.Message, p.hollow = &m, true
		}
	}
}
