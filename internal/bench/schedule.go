package bench

import "time"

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
