package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

const (
	// A run checks at these intervals whether the broker has fallen silent, and whether all deliveries have arrived.
	// Neither affects the result, which is timed to the last delivery.
	silenceCheckInterval = 50 * time.Millisecond
	drainCheckInterval   = 2 * time.Millisecond
	drainTimeouts        = 3
)

// flow runs a workload in which messages go from publishers to subscribers. It connects the clients, publishes, waits
// for the remaining deliveries (the drain), and counts the result.
type flow struct {
	*run
	pubs []*publisher
	subs []*subscriber
	// subClients and pubClients are the clients that subs and pubs embed.
	subClients, pubClients []*client
	// fail ends the run and closes every connection. Only the first cause is kept.
	fail       context.CancelCauseFunc
	goroutines sync.WaitGroup
	// drainTimedOut means that time ran out while deliveries were still arriving.
	drainTimedOut bool
}

func newFlow(r *run) *flow {
	f := &flow{run: r}
	payload := make([]byte, r.Size)
	_, _ = rand.Read(payload) // Read never fails. Zeroes would favour a broker that compresses.
	for i := range r.publishers() {
		p := &publisher{
			client: r.publisherClient(i), number: uint32(i), template: newTemplate(r.topic(i), r.QoS, payload),
			caughtUp: wake.NewSignal(), starts: make([]time.Duration, r.Window), quota: math.MaxUint64,
		}
		if r.Count > 0 {
			p.quota = uint64(r.Count-1-i+r.publishers()) / uint64(r.publishers())
		}
		if r.Ahead == 0 {
			p.allowed = math.MaxUint64
		}
		f.pubs, f.pubClients = append(f.pubs, p), append(f.pubClients, &p.client)
	}
	for i := range r.subscribers() {
		from, filter := f.pubs, r.topic("#")
		switch r.Workload {
		case Pairs:
			from, filter = f.pubs[i:i+1], r.topic(i)
		case FanOut, FanOut0:
			filter = r.topic(0)
		default:
		}
		s := &subscriber{client: r.subscriberClient(i, filter), streams: make([]stream, len(from)), first: from[0].number}
		for j, p := range from {
			s.streams[j].from = p
			p.streams = append(p.streams, &s.streams[j])
		}
		f.subs, f.subClients = append(f.subs, s), append(f.subClients, &s.client)
	}
	return f
}

func (f *flow) measure(ctx context.Context, result *Result) error {
	ctx, f.fail = context.WithCancelCause(ctx)
	err := f.runPhases(ctx, result)
	f.fail(errors.New("the run is over"))
	f.goroutines.Wait()
	for _, c := range slices.Concat(f.subClients, f.pubClients) {
		if c.conn != nil {
			c.close()
		}
	}
	f.count(result)
	return err
}

func (f *flow) runPhases(ctx context.Context, result *Result) error {
	if f.Workload == Backlog {
		return f.runBacklog(ctx, result)
	}
	if err := f.connect(ctx); err != nil {
		return err
	}
	f.startSubscribers(ctx)
	return f.timed(result, func() (time.Duration, error) {
		if err := f.publish(ctx); err != nil {
			return 0, err
		}
		return f.drain(ctx)
	})
}

// runBacklog subscribes on one node and disconnects, publishes, and then times the drain on the next node.
func (f *flow) runBacklog(ctx context.Context, result *Result) error {
	s := f.subs[0]
	s.node--
	if err := f.connect(ctx); err != nil {
		return err
	}
	s.disconnectAndWait()
	if err := f.publish(ctx); err != nil {
		return err
	}
	s.node++
	return f.timed(result, func() (time.Duration, error) {
		if err := s.open(ctx, f.SilenceTimeout); err != nil {
			return 0, err
		}
		f.startSubscribers(ctx)
		return f.drain(ctx)
	})
}

// connect begins with the subscribers, so that every subscription exists before the first publish.
func (f *flow) connect(ctx context.Context) error {
	for _, clients := range [...][]*client{f.subClients, f.pubClients} {
		f.forEach(len(clients), func(i int) bool {
			if err := clients[i].open(ctx, f.SilenceTimeout); err != nil {
				f.fail(err)
				return false
			}
			f.connected.Add(1)
			return true
		})
	}
	return context.Cause(ctx)
}

func (f *flow) startSubscribers(ctx context.Context) {
	for _, s := range f.subs {
		f.goroutines.Go(func() { f.fail(s.receive(ctx)) })
	}
}

// publish fails the run if the broker stays silent for too long.
func (f *flow) publish(ctx context.Context) error {
	f.phase.Store(Publishing)
	began, finished := f.now(), make(chan struct{}, len(f.pubs))
	for _, p := range f.pubs {
		f.goroutines.Go(func() {
			if err := p.publish(ctx, began); err != nil {
				f.fail(err)
			}
			finished <- struct{}{}
		})
	}
	check, silence := time.Tick(silenceCheckInterval), silenceTimer{lastCheck: began}
	for left := len(f.pubs); left > 0; {
		select {
		case <-finished:
			left--
		case <-check:
			// At a set rate, the wait between two messages is not the broker's silence. Pause exists to measure
			// silence, so it tolerates any until its duration is over.
			now, allowed := f.now(), f.SilenceTimeout
			if f.Rate > 0 {
				allowed += time.Second / time.Duration(f.Rate)
			}
			silent := silence.length(now, f.published.Load()+f.delivered.Load()) > allowed
			if silent && (f.Workload != Pause || now > began+f.Duration) {
				f.fail(fmt.Errorf("the broker has left messages unacknowledged for %s", f.SilenceTimeout))
			}
		}
	}
	return context.Cause(ctx)
}

// drain waits until everything is delivered, the broker falls silent or time runs out. last is the last delivery's time.
func (f *flow) drain(ctx context.Context) (last time.Duration, _ error) {
	f.phase.Store(Draining)
	owed, began := f.published.Load()*uint64(len(f.pubs[0].streams)), f.now()
	silence := silenceTimer{lastCheck: began}
	for !f.drainTimedOut && f.delivered.Load() < owed && wake.Sleep(ctx, drainCheckInterval) {
		now := f.now()
		if silence.length(now, f.delivered.Load()) > f.SilenceTimeout {
			break
		}
		f.drainTimedOut = f.Duration > 0 && now-began > f.Duration+drainTimeouts*f.SilenceTimeout
	}
	for _, s := range f.subs {
		last = max(last, time.Duration(s.last.Load()))
	}
	return last, context.Cause(ctx)
}

// count adds up the clients' counters. Their goroutines must have ended.
func (f *flow) count(result *Result) {
	var latency, lateness histogram
	var missing uint64
	for _, p := range f.pubs {
		if f.QoS > 0 {
			result.Acknowledged += p.acked.countIn(span{0, p.sent})
		}
		for _, st := range p.streams {
			missing += p.acked.countMissingFrom(&st.seen)
		}
		lateness.merge(&p.lateness)
		result.PauseSeconds = max(result.PauseSeconds, p.longestPause.Seconds())
	}
	for _, s := range f.subs {
		result.Repeated += s.repeated
		result.Reordered += s.reordered
		latency.merge(&s.latency)
	}
	if f.drainTimedOut {
		result.Undrained = missing
	} else {
		result.Lost = missing
	}
	if f.Workload != Backlog {
		result.Latency = latency.percentiles()
	}
	result.Published, result.Delivered, result.Reconnects = f.published.Load(), f.delivered.Load(), f.reconnects.Load()
	result.TimerLateness = lateness.percentiles()
}

// silenceTimer measures how long a counter has not changed. A long gap between two checks counts as a short one,
// because the generator itself was then stalled, and has yet to read what the broker sent meanwhile.
type silenceTimer struct {
	count          uint64
	lastCheck, sum time.Duration
}

func (s *silenceTimer) length(now time.Duration, count uint64) time.Duration {
	s.sum += min(now-s.lastCheck, 2*silenceCheckInterval)
	if count != s.count {
		s.sum = 0
	}
	s.count, s.lastCheck = count, now
	return s.sum
}
