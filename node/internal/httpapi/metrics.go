package httpapi

import (
	"bytes"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

const metricPrefix = "braidmq_"

// withMetrics registers the node's metrics, and counts the requests to handler.
func (a *API) withMetrics(handler http.Handler, limiters map[string]*accept.Limiter) http.Handler {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "http_requests_total", Help: "HTTP requests that have ended, by status code."}, []string{"code"})
	requests.WithLabelValues("200") // Otherwise the first scrape would lack this sample.
	open := prometheus.NewGauge(prometheus.GaugeOpts{Name: metricPrefix + "http_requests", Help: "HTTP requests under way, with streams and this one."})
	a.registry, a.gathering, a.encoding = prometheus.NewRegistry(), newSharedJob[[]*dto.MetricFamily](), fair.NewScheduler(1)
	a.registry.MustRegister(requests, open, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(func(s scrape) {
		a.collect(s)
		for service, limiter := range limiters {
			s.sockets(service, limiter.Load())
		}
	}))
	return promhttp.InstrumentHandlerInFlight(open, promhttp.InstrumentHandlerCounter(requests, handler))
}

// getMetrics lets concurrent scrapes share one gathering, and then take turns to encode it in the format that each asks
// for. These turns are separate from the store's, so a node that is busy with reads still reports its metrics.
func (a *API) getMetrics(w http.ResponseWriter, r *request) error {
	if err := http.NewResponseController(w).SetWriteDeadline(deadlineFor(0)); err != nil {
		return err
	}
	families, failed := a.gathering.result(r.Context(), a.registry.Gather)
	gathered := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return families, failed })
	body, err := fair.Do(r.Context(), a.encoding, &socketOf(r.Request).scrapes, func() ([]byte, error) {
		held := bufferedResponse{ResponseWriter: w}
		promhttp.HandlerFor(gathered, promhttp.HandlerOpts{}).ServeHTTP(&held, r.Request)
		return held.body.Bytes(), nil
	})
	if err != nil || write(w, body) != nil {
		panic(http.ErrAbortHandler) // The caller has closed its connection.
	}
	return nil
}

// bufferedResponse keeps a response's body in memory, so that no turn is held while a slow client reads it.
type bufferedResponse struct {
	http.ResponseWriter
	body bytes.Buffer
}

func (h *bufferedResponse) Write(p []byte) (int, error) { return h.body.Write(p) }

func (a *API) collect(s scrape) {
	a.collectFromStore(s)
	s.gauge("ready", "1 if the node would acknowledge a publish now.", oneIf(a.Ready() == nil))
	s.replication(a.Replicator.Meters(), a.Replicator.Load())
	s.applied(&a.Replicator.Meters().Applied)
	s.connections(a.Bridge.Meters(), a.Bridge.Load())
	s.messages(a.Bridge.Meters())
	reads := a.Store.Reads()
	s.queue(inItems, "store-reads", meter.Queue{Depth: reads.Waiting()})
	s.latency("store_read_wait_seconds", "The wait of each read of the store that found no slot free.", &reads.Waited)
	s.latency("store_flush_seconds", "Each flush of the store.", a.Store.Flushes())
	bodies, waits := a.bodyMemory.Load()
	s.queue(inBytes, "http-bodies", bodies)
	s.queueFull("http-bodies", waits)
	for name, memory := range map[string]*memoryBudget{"http-merges": a.mergeMemory, "http-answers": a.answerMemory} {
		s.queue(inBytes, name, meter.Queue{Depth: memory.used.Load(), Limit: memory.size})
		s.queueFull(name, memory.waits.Load())
	}
	waiting, refused := 0, uint64(0)
	for _, queue := range a.readQueues {
		waiting, refused = waiting+queue.Waiting(), refused+queue.refused.Load()
	}
	s.queue(inItems, "http-reads", meter.Queue{Depth: waiting})
	s.queueFull("http-reads", refused)
	a.watchers.mu.Lock()
	streams := a.watchers.count
	a.watchers.mu.Unlock()
	s.queue(inItems, "http-streams", meter.Queue{Depth: streams, Limit: limits.Streams})
}

// storeStatusTimeout is how long a scrape waits for the store's lock, which stays held while the disk hangs.
const storeStatusTimeout = 2 * time.Second

// storeFigures need the store's lock.
type storeFigures struct {
	status    api.Status
	origins   []state.Origin
	unflushed int
}

// collectFromStore lets scrapes share one query, so that only one goroutine waits for a hung store.
func (a *API) collectFromStore(s scrape) {
	stalled := false
	select {
	case read := <-a.storeQuery.DoChan("stored", func() (any, error) {
		return storeFigures{a.currentStatus(), a.Store.Origins(), a.Store.Unflushed()}, nil
	}):
		figures := read.Val.(storeFigures)
		s.status(figures.status)
		s.origins(figures.origins)
		s.queue(inBytes, "unflushed", meter.Queue{Depth: figures.unflushed, Limit: limits.MostUnflushedBytes})
	case <-time.After(storeStatusTimeout):
		stalled = true
	}
	s.gauge("store_stalled", "1 if the store did not answer this scrape, which then lacks its figures.", oneIf(stalled))
}

// collector is a prometheus.Collector that describes no metrics in advance, because members come and go.
type collector func(scrape)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// scrape receives the metrics of one gathering.
type scrape chan<- prometheus.Metric

// label is a metric's label. Its value is a fixed word or a node's name, and never text that a client has chosen.
type label struct{ name, value string }

func newDesc(name, help string, labels []label) *prometheus.Desc {
	fixed := prometheus.Labels{}
	for _, l := range labels {
		fixed[l.name] = l.value
	}
	return prometheus.NewDesc(metricPrefix+name, help, nil, fixed)
}

func (s scrape) gauge(name, help string, value float64, labels ...label) {
	s <- prometheus.MustNewConstMetric(newDesc(name, help, labels), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, count uint64, labels ...label) {
	s <- prometheus.MustNewConstMetric(newDesc(name, help, labels), prometheus.CounterValue, float64(count))
}

func (s scrape) latency(name, help string, l *meter.Latency) {
	count, sum, buckets := l.Load()
	s <- prometheus.MustNewConstHistogram(newDesc(name, help, nil), count, sum, buckets)
}

type unit string

const (
	inBytes unit = "bytes"
	inItems unit = "items"
)

func (s scrape) queue(in unit, name string, q meter.Queue) {
	s.gauge("queue_"+string(in), "What a queue holds.", float64(q.Depth), label{"queue", name})
	if q.Limit > 0 {
		s.gauge("queue_limit_"+string(in), "What a queue may hold.", float64(q.Limit), label{"queue", name})
	}
}

func (s scrape) queueFull(queue string, times uint64) {
	s.counter("queue_full_total", "Times that a queue had no room.", times, label{"queue", queue})
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
