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
	subs []*subscriber
	// subClients and pubClients are the clients that subs and pubs embed.
	subClients, pubClients []*client
	tallies                [16]tally
	// fail ends the run and closes every connection. Only the first cause is kept.
	fail       context.CancelCauseFunc
	goroutines sync.WaitGroup
	// drainTimedOut means that time ran out while deliveries were still arriving.
	drainTimedOut bool
}

func newFlow(r *run) *flow {
	f := &flow{run: r}
	layout, publishers, receivers := r.shape()
	payload := make([]byte, r.Size)
	_, _ = rand.Read(payload) // Read never fails. Zeroes would favour a broker that compresses.
	for i := range publishers {
		f.addPublisher(i, publishers, payload)
	}
	for i := range receivers {
		switch layout {
		case allToOne:
			f.addReceiver(i, f.pubs, []string{r.topic("#")})
		case oneToOne:
			f.addReceiver(i, f.pubs[i:i+1], f.filtersFor(f.pubs[i:i+1]))
		case allToAll:
			f.addReceiver(i, f.pubs, f.filtersFor(f.pubs))
		}
	}
	r.clients = slices.Concat(f.subClients, f.pubClients)
	return f
}

func (f *flow) addPublisher(i, publishers int, payload []byte) {
	share := func(total int) int { return total/publishers + min(max(total%publishers-i, 0), 1) }
	p := &publisher{
		client: f.publisherClient(i), number: uint32(i), template: f.newTemplate(f.topic(i), share(f.Topics), payload),
		caughtUp: wake.NewSignal(), tally: &f.tallies[i%len(f.tallies)], starts: make([]time.Duration, f.Window), quota: math.MaxUint64,
	}
	if f.Count > 0 {
		p.quota = uint64(share(f.Count))
	}
	if f.Ahead == 0 {
		p.allowed = math.MaxUint64
	}
	if f.Workload == Fleet { // A device has a session and waits for commands, though none is sent.
		p.clean, p.filters = f.Clean, []string{f.topic(i) + "/command"}
	}
	f.pubs, f.pubClients = append(f.pubs, p), append(f.pubClients, &p.client)
}

// filtersFor returns a filter for the topics of each publisher.
func (f *flow) filtersFor(pubs []*publisher) (filters []string) {
	for _, p := range pubs {
		filter := f.topic(p.number)
		if f.Topics > 0 {
			filter += "/+"
		}
		filters = append(filters, filter)
	}
	return filters
}

// addReceiver adds one subscriber, or the members of one shared group, to get the messages of some publishers.
func (f *flow) addReceiver(i int, from []*publisher, filters []string) {
	streams := make([]stream, len(from))
	for j, p := range from {
		streams[j].from = p
		p.streams = append(p.streams, &streams[j])
	}
	if f.Members > 0 {
		for j, filter := range filters {
			filters[j] = fmt.Sprintf("$share/%sg%d/%s", f.clientPrefix(), i, filter)
		}
	}
	for range max(f.Members, 1) {
		s := &subscriber{client: f.subscriberClient(len(f.subs), filters), streams: streams, first: from[0].number, tally: &f.tallies[i%len(f.tallies)]}
		f.subs, f.subClients = append(f.subs, s), append(f.subClients, &s.client)
	}
}

func (f *flow) measure(ctx context.Context, result *Result) error {
	ctx, f.fail = context.WithCancelCause(ctx)
	err := f.runPhases(ctx, result)
	f.fail(errors.New("the run is over"))
	f.goroutines.Wait()
	closeAll(f.clients)
	f.count(result)
	return err
}

func (f *flow) runPhases(ctx context.Context, result *Result) error {
	if f.Workload == Backlog {
		return f.runBacklog(ctx, result)
	}
	if err := f.connectAll(ctx); err != nil {
		return err
	}
	for _, s := range f.subs {
		f.startReceiving(ctx, s)
	}
	err := f.timed(result, func() (time.Duration, error) {
		if err := f.publish(ctx); err != nil {
			return 0, err
		}
		return f.drain(ctx)
	})
	if err == nil && f.Workload == Fleet {
		return f.reconnectPublishers(ctx, result)
	}
	return err
}

// runBacklog subscribes on one node and disconnects, publishes, and then times the drain on the next node.
func (f *flow) runBacklog(ctx context.Context, result *Result) error {
	moveBy(f.subClients, -1)
	if err := f.connectAll(ctx); err != nil {
		return err
	}
	f.forEach(len(f.subs), func(i int) bool {
		f.subs[i].disconnectAndWait()
		return true
	})
	if err := f.publish(ctx); err != nil {
		return err
	}
	moveBy(f.subClients, 1)
	return f.timed(result, func() (time.Duration, error) {
		if err := f.connect(ctx, f.subClients, func(i int) { f.startReceiving(ctx, f.subs[i]) }); err != nil {
			return 0, err
		}
		return f.drain(ctx)
	})
}

// reconnectPublishers disconnects every publisher, and times their return on the next node.
func (f *flow) reconnectPublishers(ctx context.Context, result *Result) error {
	f.phase.Store(Reconnecting)
	f.connected.Store(uint64(len(f.subs)))
	closeAll(f.pubClients)
	moveBy(f.pubClients, 1)
	began := f.now()
	err := f.connect(ctx, f.pubClients, func(int) { f.connected.Add(1) })
	result.ReconnectSeconds = (f.now() - began).Seconds()
	return err
}

func moveBy(clients []*client, nodes int) {
	for _, c := range clients {
		c.node += nodes
	}
}

// connectAll begins with the subscribers, so that every subscription exists before the first publish.
func (f *flow) connectAll(ctx context.Context) error {
	count := func(int) { f.connected.Add(1) }
	if err := f.connect(ctx, f.subClients, count); err != nil {
		return err
	}
	return f.connect(ctx, f.pubClients, count)
}

// connect calls connected with the index of each client once that is in. It fails the run if a client cannot connect.
func (f *flow) connect(ctx context.Context, clients []*client, connected func(i int)) error {
	began := f.now()
	f.forEach(len(clients), func(i int) bool {
		f.awaitTurn(ctx, began, i)
		if err := clients[i].open(ctx); err != nil {
			f.fail(err)
			return false
		}
		connected(i)
		return true
	})
	return context.Cause(ctx)
}

func (f *flow) startReceiving(ctx context.Context, s *subscriber) {
	f.goroutines.Go(func() { f.fail(s.receive(ctx)) })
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
	for i := range f.tallies {
		t := &f.tallies[i]
		t.Lock()
		last = max(last, t.last)
		t.Unlock()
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
		result.PauseSeconds = max(result.PauseSeconds, p.longestPause.Seconds())
	}
	for i := range f.tallies {
		t := &f.tallies[i]
		result.Repeated += t.repeated
		if f.Members <= 1 { // The members of a group overtake each other.
			result.Reordered += t.reordered
		}
		latency.merge(&t.latency)
		lateness.merge(&t.lateness)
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
