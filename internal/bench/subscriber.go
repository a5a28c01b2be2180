package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

var errForeign = errors.New("the broker delivered a message that was not published to this subscriber, or not like this")

// stream is what one subscriber has had from one publisher.
type stream struct {
	from *publisher
	seen seqSet
	// reached is seen.next, for the publisher to read. It wants to be woken when that gets to awaited.
	reached, awaited atomic.Uint64
}

type subscriber struct {
	client
	// streams are those of the publishers from number first on.
	streams []stream
	first   uint32
	// moved are the streams that the current read has advanced.
	moved []*stream
	acks  []byte

	latency             histogram
	repeated, reordered uint64
	// last is the time of the newest delivery that was no repeat.
	last atomic.Int64
}

// receive returns only with an error, which means nothing once ctx has ended.
func (s *subscriber) receive(ctx context.Context) error {
	for {
		err := s.answer()
		if err == nil {
			err = s.read()
		}
		if err != nil {
			if err = s.failOver(ctx, err); err != nil {
				return err
			}
		}
	}
}

// answer handles all that is read, with one look at the clock and one write.
func (s *subscriber) answer() error {
	now := s.run.now()
	s.acks, s.moved = s.acks[:0], s.moved[:0]
	fresh, err := s.tally(now)
	if err == nil && len(s.acks) > 0 {
		err = s.write(s.acks)
	}
	for _, st := range s.moved {
		st.reached.Store(st.seen.next)
		if awaited := st.awaited.Load(); awaited != 0 && st.seen.next >= awaited {
			st.from.caughtUp.Raise()
		}
	}
	if fresh > 0 {
		s.last.Store(int64(now))
		s.run.delivered.Add(fresh)
	}
	return err
}

func (s *subscriber) tally(now time.Duration) (fresh uint64, _ error) {
	for {
		p, ok, err := s.next()
		if !ok {
			return fresh, err
		}
		if p.kind() != typePublish {
			return fresh, errMalformed
		}
		id, payload, err := p.message()
		if err != nil {
			return fresh, err
		}
		if len(payload) != s.run.Size {
			return fresh, errForeign
		}
		m := readStamp(payload)
		if m.publisher-s.first >= uint32(len(s.streams)) {
			return fresh, errForeign
		}
		if len(id) > 0 {
			s.acks = append(s.acks, typePuback, 2, id[0], id[1])
		}
		st := &s.streams[m.publisher-s.first]
		switch st.seen.add(m.seq) {
		case repeated:
			s.repeated++
			continue
		case reordered:
			s.reordered++
		case inOrder:
			if len(s.moved) == 0 || s.moved[len(s.moved)-1] != st {
				s.moved = append(s.moved, st)
			}
		}
		fresh++
		s.latency.add(now - m.at)
	}
}
