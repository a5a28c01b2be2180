// Package bench puts load on any MQTT broker, and checks what the broker delivers.
//
// A caller takes a [Spec] from [Workload.Spec], adjusts it, and passes it to [Run]. Each run has topics and client ids
// of its own, and cleans up afterwards. Start at Run, and go on to flow.go for the workloads that publish.
//
// The generator often shares its cores with the broker, so it has its own minimal MQTT client. Each connection has one
// goroutine, which handles all the packets of one read and answers them with one write. A message costs no allocation.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

// Run runs one workload against a broker. Even with an error, the result says what is left on the broker.
func Run(ctx context.Context, target Target, spec Spec, observer Observer) (Result, error) {
	if max(len(target.Username), len(target.Password)) > math.MaxUint16 {
		return Result{}, errors.New("MQTT allows a name or a password 65,535 bytes at most")
	}
	if err := spec.Check(); err != nil {
		return Result{}, err
	}
	routes, err := target.routes(spec.connections())
	if err != nil {
		return Result{}, err
	}
	r := &run{
		Spec: spec, target: target, routes: routes, observer: observer,
		name: strings.ToLower(rand.Text()[:8]), began: time.Now(), properties: userProperties(spec.Properties),
	}
	r.phase.Store(Connecting)
	defer r.reportProgress()()

	result := Result{Spec: spec, ClientPrefix: r.clientPrefix()}
	if spec.Workload.Publishes() {
		err = newFlow(r).measure(ctx, &result)
	} else {
		err = r.measureConnects(ctx, &result)
	}
	result.Retries = r.retries.Load()
	if result.Seconds > 0 {
		result.PerSecond = float64(result.Operations()) / result.Seconds
	}
	if !r.loginRefused(err) {
		r.cleanUp(context.WithoutCancel(ctx), &result)
	}
	return result, err
}

// run is the state that the clients of one run share.
type run struct {
	Spec
	target   Target
	routes   []*route
	observer Observer
	// name is random, and makes this run's topics and client ids unique.
	name  string
	began time.Time
	// properties are those of every message, encoded.
	properties []byte
	// clients has every client. Those of the publishers come last, and are embedded in pubs.
	clients []*client
	pubs    []*publisher

	phase                                                         atomic.Value
	connected, published, delivered, removed, reconnects, retries atomic.Uint64
}

// loginRefused reports whether the broker refused the credentials, and no client connected. All clients use the same
// credentials, so there are then no sessions to remove, even for clients whose CONNECT was not answered.
func (r *run) loginRefused(err error) bool {
	return r.connected.Load() == 0 && (errors.Is(err, badCredentials) || errors.Is(err, notAuthorized))
}

func (r *run) now() time.Duration { return time.Since(r.began) }

// clientPrefix is short enough to keep client ids within the 23 letters and digits that every broker must accept.
func (r *run) clientPrefix() string { return "bench" + r.name }

func (r *run) topic(level any) string { return fmt.Sprintf("%s/%s/%v", r.Topic, r.name, level) }

func (r *run) reportProgress() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for r.observer.Progress != nil && wake.Sleep(ctx, time.Second) {
			r.observer.Progress(Progress{r.phase.Load().(Phase), r.connected.Load(), r.published.Load(), r.delivered.Load(), r.removed.Load()})
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}

// timed records the duration and CPU time of work. The duration ends at the time of its last operation.
func (r *run) timed(result *Result, work func() (last time.Duration, _ error)) error {
	if r.observer.Began != nil {
		r.observer.Began()
	}
	cpu, began := cpuTime(), r.now()
	last, err := work()
	result.CPUSeconds, result.Seconds = (cpuTime() - cpu).Seconds(), max(last-began, 0).Seconds()
	if r.observer.Ended != nil {
		r.observer.Ended()
	}
	return err
}

// forEach calls do for 0 to n-1, Concurrency at a time. It starts no more calls once one has returned false.
func (r *run) forEach(n int, do func(i int) bool) {
	var workers sync.WaitGroup
	var next atomic.Int64
	for range min(n, r.Concurrency) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if !do(i) {
					next.Store(int64(n))
				}
			}
		})
	}
	workers.Wait()
}
