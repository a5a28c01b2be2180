package bench

import (
	"context"
	"errors"
	"sync"
	"time"
)

// measureConnects is the workload [Connect]. Its clients stay connected until the last has subscribed.
func (r *run) measureConnects(ctx context.Context, result *Result) error {
	var (
		mu      sync.Mutex
		conns   []*conn
		latency histogram
		last    time.Duration
		failure error
	)
	err := r.timed(result, func() (time.Duration, error) {
		began := r.now()
		r.forEach(r.Clients, func(i int) bool {
			c, dialed := r.subscriberClient(i, r.topic(i)), r.now()
			err := c.open(ctx, r.Patience)
			now := r.now()
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				conns, last = append(conns, c.conn), max(last, now)
				latency.add(now - dialed)
				r.connected.Add(1)
			} else {
				result.Failed++
			}
			if failure == nil || errors.Is(err, errOpenFiles) {
				failure = err
			}
			giveUp := errors.Is(failure, errOpenFiles) || len(conns) == 0 && int(result.Failed) >= r.Concurrency
			return !giveUp && ctx.Err() == nil && (r.Duration == 0 || now-began < r.Duration)
		})
		if len(conns) == 0 || errors.Is(failure, errOpenFiles) {
			return last, failure
		}
		return last, context.Cause(ctx)
	})
	for _, c := range conns {
		c.close()
	}
	result.Connected, result.Latency = uint64(len(conns)), latency.percentiles()
	if failure != nil {
		result.Failure = failure.Error()
	}
	return err
}
