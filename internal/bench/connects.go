package bench

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

// awaitTurn waits until client i is due to connect, and returns the time from which its latency counts. As for a
// message, that includes any time for which the broker held it up, and not the lateness of the generator's timer.
func (r *run) awaitTurn(ctx context.Context, began time.Duration, i int) time.Duration {
	if r.ConnectRate > 0 {
		due := began + time.Duration(i)*time.Second/time.Duration(r.ConnectRate)
		if due <= r.now() {
			return due
		}
		wake.Sleep(ctx, due-r.now())
	}
	return r.now()
}

// measureConnects runs the workloads that do not publish. Their clients stay connected until the last is in.
func (r *run) measureConnects(ctx context.Context, result *Result) error {
	var (
		mu      sync.Mutex
		latency histogram
		last    time.Duration
		failure error
	)
	isOwnLimit := func(err error) bool { return errors.Is(err, errOpenFiles) || errors.Is(err, errPorts) }
	for i := range r.Clients {
		var filters []string
		if r.Workload == Connect {
			filters = []string{r.topic(i)}
		}
		r.clients = append(r.clients, new(r.subscriberClient(i, filters)))
	}
	err := r.timed(result, func() (time.Duration, error) {
		began := r.now()
		r.forEach(r.Clients, func(i int) bool {
			start := r.awaitTurn(ctx, began, i)
			err := r.clients[i].open(ctx)
			now := r.now()
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				last = max(last, now)
				latency.add(now - start)
				r.connected.Add(1)
			} else {
				result.Failed++
			}
			if failure == nil || isOwnLimit(err) {
				failure = err
			}
			giveUp := isOwnLimit(failure) || latency.count == 0 && int(result.Failed) >= r.Concurrency
			return !giveUp && ctx.Err() == nil && (r.Duration == 0 || now-began < r.Duration)
		})
		if latency.count == 0 || isOwnLimit(failure) {
			return last, failure
		}
		return last, context.Cause(ctx)
	})
	closeAll(r.clients)
	result.Connected, result.Latency = latency.count, latency.percentiles()
	if failure != nil {
		result.Failure = failure.Error()
	}
	return err
}

func closeAll(clients []*client) {
	for _, c := range clients {
		if c.conn != nil {
			c.close()
		}
	}
}
