package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

var errUnexpectedMessage = errors.New("the broker delivered a message that was not published to this subscriber, or not like this")

// stream tracks the messages that one subscriber has received from one publisher.
type stream struct {
	from *publisher
	seen seqSet
	// reached is a copy of seen.next that the publisher can read. If awaited is not zero, the publisher is waiting to
	// be woken when reached gets that far.
	reached, awaited atomic.Uint64
}

type subscriber struct {
	client
	// streams[i] is the stream from publisher number first+i.
	streams []stream
	first   uint32
	// advanced lists the streams that got newer messages in the current read.
	advanced []*stream
	acks     []byte

	latency             histogram
	repeated, reordered uint64
	// last is the time of the latest delivery that was not a repeat.
	last atomic.Int64
}

// receive always ends with an error, which is expected once ctx has ended.
func (s *subscriber) receive(ctx context.Context) error {
	for {
		err := s.handlePackets()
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

// handlePackets reads the clock once for all the packets in the buffer, and sends their PUBACKs in one write.
func (s *subscriber) handlePackets() error {
	now := s.run.now()
	s.acks, s.advanced = s.acks[:0], s.advanced[:0]
	delivered, err := s.countDeliveries(now)
	if err == nil && len(s.acks) > 0 {
		err = s.write(s.acks)
	}
	for _, st := range s.advanced {
		st.reached.Store(st.seen.next)
		if awaited := st.awaited.Load(); awaited != 0 && st.seen.next >= awaited {
			st.from.caughtUp.Raise()
		}
	}
	if delivered > 0 {
		s.last.Store(int64(now))
		s.run.delivered.Add(delivered)
	}
	return err
}

// countDeliveries queues the PUBACKs, and returns how many deliveries were not repeats.
func (s *subscriber) countDeliveries(now time.Duration) (delivered uint64, _ error) {
	for {
		p, ok, err := s.next()
		if !ok {
			return delivered, err
		}
		if p.kind() != typePublish {
			return delivered, errMalformed
		}
		id, payload, err := p.message()
		if err != nil {
			return delivered, err
		}
		if len(payload) != s.run.Size {
			return delivered, errUnexpectedMessage
		}
		m := readStamp(payload)
		if m.publisher-s.first >= uint32(len(s.streams)) {
			return delivered, errUnexpectedMessage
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
			if len(s.advanced) == 0 || s.advanced[len(s.advanced)-1] != st {
				s.advanced = append(s.advanced, st)
			}
		}
		delivered++
		s.latency.add(now - m.at)
	}
}
