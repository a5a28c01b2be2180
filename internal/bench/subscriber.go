package bench

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

var errUnexpectedMessage = errors.New("the broker delivered a message that was not published to this subscriber, or not like this")

// stream tracks the messages that one subscriber, or one shared group, has received from one publisher.
type stream struct {
	from *publisher
	seen seqSet
	// reached is a copy of seen.next that the publisher can read. If awaited is not zero, the publisher is waiting to
	// be woken when reached gets that far.
	reached, awaited atomic.Uint64
}

// tally holds the counts of many clients, since a histogram for each would take most of the generator's memory. Its
// lock also guards the streams of its subscribers, so the members of a group have the same tally.
type tally struct {
	sync.Mutex
	latency, lateness   histogram
	repeated, reordered uint64
	// last is the time of the latest delivery that was not a repeat.
	last time.Duration
}

type subscriber struct {
	client
	// streams[i] is the stream from publisher number first+i. The members of a group have the same streams.
	streams []stream
	first   uint32
	tally   *tally
	// advanced lists the streams that got newer messages in the current read.
	advanced []*stream
	acks     []byte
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

// handlePackets reads the clock once for all the packets in the buffer, and answers them in one write.
func (s *subscriber) handlePackets() error {
	now := s.run.now()
	s.acks, s.advanced = s.acks[:0], s.advanced[:0]
	s.tally.Lock()
	delivered, err := s.countDeliveries(now)
	for _, st := range s.advanced {
		st.reached.Store(st.seen.next)
	}
	s.tally.Unlock()
	if err == nil && len(s.acks) > 0 {
		err = s.write(s.acks)
	}
	for _, st := range s.advanced {
		if awaited := st.awaited.Load(); awaited != 0 && st.reached.Load() >= awaited {
			st.from.caughtUp.Raise()
		}
	}
	s.run.delivered.Add(delivered)
	return err
}

// countDeliveries queues the answers, and returns how many deliveries were not repeats.
func (s *subscriber) countDeliveries(now time.Duration) (delivered uint64, _ error) {
	for {
		p, ok, err := s.next()
		switch {
		case !ok:
			return delivered, err
		case p.kind() == typePubrel && len(p.body) >= 2:
			s.acks = append(s.acks, typePubcomp, 2, p.body[0], p.body[1])
			continue
		case p.kind() != typePublish:
			return delivered, p.unexpected()
		}
		id, properties, payload, err := p.message(s.version)
		if err != nil {
			return delivered, err
		}
		if len(payload) != s.run.Size || len(properties) < len(s.run.properties) {
			return delivered, errUnexpectedMessage
		}
		m := readStamp(payload)
		if m.publisher-s.first >= uint32(len(s.streams)) {
			return delivered, errUnexpectedMessage
		}
		switch p.qos() {
		case 1:
			s.acks = append(s.acks, typePuback, 2, id[0], id[1])
		case 2:
			s.acks = append(s.acks, typePubrec, 2, id[0], id[1])
		}
		st := &s.streams[m.publisher-s.first]
		switch st.seen.add(m.seq) {
		case repeated:
			s.tally.repeated++
			continue
		case reordered:
			s.tally.reordered++
		case inOrder:
			if len(s.advanced) == 0 || s.advanced[len(s.advanced)-1] != st {
				s.advanced = append(s.advanced, st)
			}
		}
		delivered++
		s.tally.latency.add(now - m.at)
		s.tally.last = max(s.tally.last, now)
	}
}
