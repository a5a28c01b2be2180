package bench

import (
	"context"
	"encoding/binary"
	"math"
	"time"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// maxWriteBytes is where a write is cut.
	maxWriteBytes = 64 * limits.KiB
	// stallTimeoutDivisor sets how soon a publisher takes what its subscribers lack for dropped, and goes on.
	stallTimeoutDivisor = 10
)

type publisher struct {
	client
	number   uint32
	template template
	streams  []*stream
	caughtUp wake.Signal
	schedule schedule
	timer    *time.Timer
	out      []byte

	// quota is the publisher's part of the count, and allowed is how far its subscribers let it go.
	sent, quota, allowed uint64
	// acked has every sent message at QoS 0.
	acked seqSet
	// starts are the stamps' times of the window, for sending it again.
	starts []time.Duration

	lastAck, longestPause time.Duration
	lateness              histogram
}

// publish returns once all that it has sent is acknowledged.
func (p *publisher) publish(ctx context.Context, began time.Duration) error {
	r := p.run
	p.schedule, p.lastAck = newSchedule(began, r.Rate, int(p.number), r.publishers()), began
	p.timer = time.NewTimer(r.Patience)
	defer p.timer.Stop()
	end := time.Duration(math.MaxInt64)
	if r.Duration > 0 {
		end = began + r.Duration
	}
	for ctx.Err() == nil {
		now, unacked := r.now(), p.sent-p.acked.firstMissing()
		due := p.schedule.due(p.sent)
		finished := p.sent == p.quota || max(now, due) >= end
		held := p.sent >= p.allowed && !p.raiseAllowed()
		var err error
		switch {
		case finished && unacked == 0:
			return nil
		case unacked > 0 && (finished || held || unacked == uint64(r.Window)):
			err = p.readAcks()
		case held:
			p.awaitSubscribers(ctx, end)
		case due > now:
			p.timer.Reset(due - now) // wake.Sleep would allocate a timer for each message.
			select {
			case <-ctx.Done():
			case <-p.timer.C:
			}
			p.schedule.woke = r.now()
			p.lateness.add(p.schedule.woke - due)
		default:
			err = p.send(now)
		}
		for err != nil {
			if err = p.failOver(ctx, err); err != nil {
				return err
			}
			err = p.sendAgain()
		}
	}
	return context.Cause(ctx)
}

// send writes all that may go now.
func (p *publisher) send(now time.Duration) error {
	from, to := p.sent, min(p.quota, p.allowed)
	if p.run.QoS > 0 {
		to = min(to, p.acked.firstMissing()+uint64(p.run.Window))
	}
	for p.out = p.out[:0]; p.sent < to && len(p.out) < maxWriteBytes && p.schedule.due(p.sent) <= now; p.sent++ {
		start := p.schedule.start(p.sent, now)
		p.starts[p.sent%uint64(len(p.starts))] = start
		p.out = p.template.append(p.out, stamp{p.number, p.sent, start})
	}
	if p.run.QoS == 0 {
		p.acked.next = p.sent
	}
	p.run.published.Add(p.sent - from)
	return p.write(p.out)
}

func (p *publisher) sendAgain() error {
	p.out = p.out[:0]
	for seq := p.acked.firstMissing(); seq < p.sent; seq++ {
		at := len(p.out)
		p.out = p.template.append(p.out, stamp{p.number, seq, p.starts[seq%uint64(len(p.starts))]})
		p.out[at] |= flagDup
	}
	return p.write(p.out)
}

func (p *publisher) readAcks() error {
	if err := p.read(); err != nil {
		return err
	}
	if p.run.Workload == Pause {
		now := p.run.now()
		p.lastAck, p.longestPause = now, max(p.longestPause, now-p.lastAck)
	}
	for {
		ack, ok, err := p.next()
		if !ok {
			return err
		}
		if ack.kind() != typePuback || len(ack.body) != 2 {
			return errMalformed
		}
		// The id is that of the newest message which had it.
		back := (p.sent + packetIDs - uint64(binary.BigEndian.Uint16(ack.body))) % packetIDs
		if back >= p.sent {
			return errMalformed
		}
		p.acked.add(p.sent - 1 - back)
	}
}

// raiseAllowed reports whether the slowest subscriber has made room for half of Ahead, so that writes stay large.
func (p *publisher) raiseAllowed() bool {
	slowest, ahead := p.sent, uint64(p.run.Ahead)
	for _, st := range p.streams {
		slowest = min(slowest, st.reached.Load())
	}
	if p.sent-slowest > ahead/2 {
		return false
	}
	p.allowed = slowest + ahead
	return true
}

// awaitSubscribers waits until lookBack holds. If the newest messages were dropped it never will,
// so the publisher also goes on once nothing is delivered to anyone.
func (p *publisher) awaitSubscribers(ctx context.Context, end time.Duration) {
	half := uint64(p.run.Ahead) / 2
	for _, st := range p.streams {
		st.awaited.Store(p.sent - half)
		for st.reached.Load() < p.sent-half && p.sent >= p.allowed && ctx.Err() == nil && p.run.now() < end {
			delivered := p.run.delivered.Load()
			p.timer.Reset(p.run.Patience / stallTimeoutDivisor)
			select {
			case <-ctx.Done():
			case <-p.caughtUp:
			case <-p.timer.C:
				if p.run.delivered.Load() == delivered {
					p.allowed = p.sent + max(half, 1)
				}
			}
		}
		st.awaited.Store(0)
	}
}

// schedule is one publisher's part of an open loop: when each message is due does not depend on the broker.
type schedule struct {
	first time.Duration
	// interval is in nanoseconds, and zero for a publisher that goes as fast as it can.
	interval float64
	// woke is when the publisher last came back from waiting for its own timer.
	woke time.Duration
}

// newSchedule has the publishers take turns.
func newSchedule(began time.Duration, rate, publisher, publishers int) schedule {
	if rate == 0 {
		return schedule{}
	}
	step := float64(time.Second) / float64(rate)
	return schedule{first: began + time.Duration(step*float64(publisher)), interval: step * float64(publishers)}
}

func (s *schedule) due(seq uint64) time.Duration {
	return s.first + time.Duration(s.interval*float64(seq))
}

// start is when a message's latency begins. One that fell due while the publisher overslept starts
// when that woke. One that fell due while the broker held the publisher up starts when it was due.
func (s *schedule) start(seq uint64, now time.Duration) time.Duration {
	if s.interval == 0 {
		return now
	}
	return max(s.due(seq), s.woke)
}
