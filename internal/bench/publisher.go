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
	maxWriteBytes = 64 * limits.KiB
	// If nothing is delivered for the silence timeout divided by stallTimeoutDivisor, a publisher that waits for its
	// subscribers assumes that the broker has dropped the messages, and goes on.
	stallTimeoutDivisor = 10
)

// publisher numbers its messages from 0. It is limited by its window, its schedule, and its slowest subscriber.
type publisher struct {
	client
	number   uint32
	template template
	streams  []*stream
	caughtUp wake.Signal
	schedule schedule
	tally    *tally
	timer    *time.Timer
	out      []byte

	// sent counts messages. It may rise to quota, which is this publisher's share of Count, and for now to allowed,
	// which is Ahead beyond its slowest subscriber.
	sent, quota, allowed uint64
	// acked holds the acknowledged messages. At QoS 0 every sent message counts as acknowledged.
	acked seqSet
	// released counts the PUBRELs that have been sent, at QoS 2.
	released uint64
	// starts is a ring of the stamp times of the unacknowledged messages, which sendAgain needs after a failover.
	starts []time.Duration

	lastAck, longestPause time.Duration
}

// publish sends until the quota or the duration is reached, and returns once everything is acknowledged.
func (p *publisher) publish(ctx context.Context, began time.Duration) error {
	r := p.run
	p.schedule, p.lastAck = newSchedule(began, r.Rate, int(p.number), len(r.pubs)), began
	p.timer = time.NewTimer(r.SilenceTimeout)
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
		case unacked > 0 && (finished || held || unacked >= p.window()):
			err = p.readAcks()
		case due > now && r.QoS == 2 && p.released < p.sent: // Some brokers deliver a message only at its PUBREL.
			err = p.readAcks()
		case held:
			p.awaitSubscribers(ctx, end)
		case due > now:
			p.timer.Reset(due - now) // wake.Sleep would allocate a timer for each message.
			wake.Await(ctx, p.timer.C)
			p.schedule.woke = r.now()
			p.tally.Lock()
			p.tally.lateness.add(p.schedule.woke - due)
			p.tally.Unlock()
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

func (p *publisher) window() uint64 { return uint64(min(p.run.Window, p.receiveMax)) }

// send puts all that is due and within the limits in one write.
func (p *publisher) send(now time.Duration) error {
	from, to := p.sent, min(p.quota, p.allowed)
	if p.run.QoS > 0 {
		to = min(to, p.acked.firstMissing()+p.window())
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

// readAcks reads once, and answers the PUBRECs in one write.
func (p *publisher) readAcks() error {
	if err := p.read(); err != nil {
		return err
	}
	if p.run.Workload == Pause {
		now := p.run.now()
		p.lastAck, p.longestPause = now, max(p.longestPause, now-p.lastAck)
	}
	for p.out = p.out[:0]; ; {
		ack, ok, err := p.next()
		if !ok && err == nil && len(p.out) > 0 {
			return p.write(p.out)
		} else if !ok {
			return err
		}
		id, err := ack.acknowledged()
		if err != nil {
			return err
		}
		// Packet ids wrap around, so the id stands for the newest message that had it.
		back := (p.sent + packetIDs - uint64(binary.BigEndian.Uint16(id))) % packetIDs
		switch kind, qos := ack.kind(), p.run.QoS; {
		case back >= p.sent:
			return errMalformed
		case kind == typePubrec && qos == 2:
			p.out = append(p.out, typePubrel|flagQoS1, 2, id[0], id[1])
			p.released++
		case kind == typePuback && qos == 1, kind == typePubcomp && qos == 2:
			p.acked.add(p.sent - 1 - back)
		default:
			return errMalformed
		}
	}
}

// raiseAllowed succeeds once the slowest subscriber is within half of Ahead. Waiting for half keeps the writes large.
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

// awaitSubscribers waits until raiseAllowed would succeed. That never happens if the broker dropped the newest
// messages, so it also lets the publisher go on once nothing is being delivered to anyone.
func (p *publisher) awaitSubscribers(ctx context.Context, end time.Duration) {
	half := uint64(p.run.Ahead) / 2
	for _, st := range p.streams {
		st.awaited.Store(p.sent - half)
		for st.reached.Load() < p.sent-half && p.sent >= p.allowed && ctx.Err() == nil && p.run.now() < end {
			delivered := p.run.delivered.Load()
			p.timer.Reset(p.run.SilenceTimeout / stallTimeoutDivisor)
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

// schedule says when a publisher's messages are due at a set rate. It is an open loop: the times do not depend on the broker.
type schedule struct {
	first time.Duration
	// interval is in nanoseconds, and zero for a publisher that goes as fast as it can.
	interval float64
	// woke is when the publisher last woke from sleeping until a message was due.
	woke time.Duration
}

// newSchedule staggers the publishers, so that together they publish at even intervals.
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

// start returns the time from which a message's latency counts. If the message fell due while the publisher overslept,
// that is when the publisher woke. Otherwise it is when the message was due, so any time for which the broker held the
// publisher up is included.
func (s *schedule) start(seq uint64, now time.Duration) time.Duration {
	if s.interval == 0 {
		return now
	}
	return max(s.due(seq), s.woke)
}
