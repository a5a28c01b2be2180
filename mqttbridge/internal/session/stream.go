package session

import (
	"math"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
)

const noLimit ident.Position = math.MaxUint64

// stream is a reader's position in the log, and the messages that it has been fed beyond that.
type stream struct {
	cursor ident.Position
	page   state.LogPage
	// live follows page. If it starts above the end of page, the gap must be read from the store.
	live    state.LivePage
	hasLive bool
	// paused lasts from ReleaseMessages to ResumeReads.
	paused bool
}

// advance moves the cursor over positions that did not match, but not past limit. Once the page is used up and no gap
// is left, the live messages become the page.
func (st *stream) advance(limit ident.Position) {
	for {
		unmatched := st.page.Through
		if len(st.page.Messages) > 0 {
			unmatched = st.page.Messages[0].Position - 1
		}
		st.cursor = max(st.cursor, min(unmatched, limit))
		if !st.exhausted() || !st.hasLive {
			return
		}
		if skip := st.live.Unmatched; st.cursor >= skip.After {
			st.cursor = max(st.cursor, min(skip.Through, limit))
		}
		if st.cursor < st.live.After {
			return
		}
		st.page, st.live, st.hasLive = st.live.LogPage, state.LivePage{}, false
	}
}

func (st *stream) exhausted() bool { return len(st.page.Messages) == 0 && st.cursor >= st.page.Through }

// peek returns the next message or, if there is none, the step that could bring one.
func (st *stream) peek() (*state.Message, Step) {
	switch {
	case len(st.page.Messages) > 0:
		return st.page.Messages[0], Publish
	case st.hasLive:
		return nil, ReadLog
	}
	return nil, Wait
}

func (st *stream) consume() { st.cursor = max(st.cursor, pop(&st.page.Messages).Position) }

func (s *Session) consumeOwn() {
	s.own.consume()
	s.unreported = true
}

// nextOwn returns the own stream's next step, from the log or from the scan that the cursor has reached. Its callees
// return Publish without a message when they have passed over something, and are then called again.
func (s *Session) nextOwn(out *outgoing, now ident.SteadyTime) (step Step) {
	if s.own.paused {
		return Wait
	}
	for step = Publish; step == Publish && out.Message == nil; {
		scanAt := s.nextScanAt()
		s.own.advance(scanAt)
		s.markPassedSubscribes()
		switch {
		case s.own.cursor < scanAt:
			step = s.nextFromLog(out, now)
		case s.scans[0].Scan.Replays:
			step = s.nextReplayed(out, now)
		default:
			step = s.nextRetained(out, now)
		}
	}
	return step
}

func (s *Session) nextFromLog(out *outgoing, now ident.SteadyTime) Step {
	m, step := s.own.peek()
	if m == nil {
		return step
	}
	if s.island != nil || !s.served.IsZero() {
		return s.nextWithIslands(out, m, now)
	}
	s.logDelivery(&out.Delivery, m, now)
	if ok := s.startDelivery(out, nil); !ok {
		return Wait
	}
	s.consumeOwn()
	return Publish
}

// logDelivery makes d one delivery of m for all the subscriptions that match it, or leaves it empty if m is not to be sent.
func (s *Session) logDelivery(d *Delivery, m *state.Message, now ident.SteadyTime) {
	s.subs.Match(m.Topic, func(sub *subscription) {
		if m.Position > sub.Start && s.passesNoLocal(sub, m) && (!m.Late || !sub.SkipLate) {
			s.addMatch(d, &sub.Filter, m)
		}
	})
	switch {
	case d.Message == nil:
	case d.QoS == 0 && m.Position <= s.conn.Since:
		*d = s.drop(stats.Offline)
	case d.QoS == 0 && m.Superseded: // A client that shows the last value received must not get an older one.
		*d = s.drop(stats.Superseded)
	case tooOld(m, s.conn.Since, now):
		*d = s.drop(stats.Expired)
	case !s.mayRead(m):
		*d = s.drop(stats.Denied)
	case d.Meta != nil:
		d.Meta.Token = s.tokenAfter(m)
	}
}

// pop removes the first item. It leaves no pointer behind, so that an idle session keeps no message alive.
func pop[T any](items *[]T) T {
	var zero T
	item := (*items)[0]
	(*items)[0], *items = zero, (*items)[1:]
	if len(*items) == 0 {
		*items = nil
	}
	return item
}
