package httpapi

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/meter"
)

// gauge is one figure of the status, as a metric.
type gauge struct {
	name, help string
	of         func(*api.Status) float64
}

var gauges = []gauge{
	{"ready", "1 if the node would acknowledge a publish now.", func(s *api.Status) float64 { return truth(s.Ready) }},
	{"island", "1 while the node is cut off and serves its own clients.", func(s *api.Status) float64 { return truth(s.Island) }},
	{"position", "The position of the last message that the node has applied.", func(s *api.Status) float64 { return float64(s.Position) }},
	{"connections", "Connected MQTT clients.", func(s *api.Status) float64 { return float64(s.Connections) }},
	{"sessions", "The cluster's sessions, connected or not.", func(s *api.Status) float64 { return float64(s.Sessions) }},
	{"clock_offset_seconds", "How far the node's clock is ahead of its cluster's time; 0 within ten seconds.", func(s *api.Status) float64 { return s.ClockOffsetSeconds }},
	{"damaged", "1 if the node is the only voter, and goes on with a damaged store.", func(s *api.Status) float64 { return truth(s.Damage != "") }},
	{"reload_failed", "1 if the last reload met a bad file, so that older rules are in force.", func(s *api.Status) float64 { return truth(s.ReloadProblem != "") }},
	{"unshipped_entries", "Entries that the node has taken and not yet seen committed.", func(s *api.Status) float64 { return float64(s.OriginLog.Unshipped) }},
	{"unshipped_oldest_seconds", "The age of the oldest of them.", func(s *api.Status) float64 { return s.OriginLog.OldestSeconds }},
	{"origin_log_bytes", "The size of the origin log on disk.", func(s *api.Status) float64 { return float64(s.OriginLog.Bytes) }},
	{"origin_log_limit_bytes", "The size at which the node stops acknowledging.", func(s *api.Status) float64 { return float64(s.OriginLog.LimitBytes) }},
	{"origin_log_lost_entries", "Entries in the gaps of this node's origins.", func(s *api.Status) float64 { return float64(s.OriginLog.Lost) }},
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// statusCollector takes all gauges from one status.
type statusCollector struct{ *API }

func (c statusCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	status := c.currentStatus()
	for _, g := range gauges {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("braidmq_"+g.name, g.help, nil, nil), prometheus.GaugeValue, g.of(&status))
	}
	clients, replication, to := c.Bridge.Meters(), c.Replicator.Meters(), scrape(out)
	to.counter("messages_received_total", "PUBLISH packets from this node's clients.", &clients.Received)
	to.counter("messages_sent_total", "Deliveries to this node's clients.", &clients.Sent)
	to.counter("late_messages_total", "Late messages that this node has applied.", &replication.Late)
	to.latency("ack_seconds", "From taking an entry until it may be acknowledged, for the oldest such entry of each batch.", &replication.Origin.Ack)
	to.latency("commit_seconds", "From taking an entry until it is applied here, for the oldest entry of each batch.", &replication.Origin.Commit)
}

type scrape chan<- prometheus.Metric

func (s scrape) counter(name, help string, c *meter.Counter) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("braidmq_"+name, help, nil, nil), prometheus.CounterValue, float64(c.Load()))
}

func (s scrape) latency(name, help string, l *meter.Latency) {
	count, sum, buckets := l.Load()
	s <- prometheus.MustNewConstHistogram(prometheus.NewDesc("braidmq_"+name, help, nil, nil), count, sum, buckets)
}

func (a *API) newMetrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(statusCollector{a}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func (a *API) serveMetrics(w http.ResponseWriter, r *request) error {
	if err := http.NewResponseController(w).SetWriteDeadline(deadlineFor(0)); err != nil {
		return err
	}
	a.metrics.ServeHTTP(w, r.Request)
	return nil
}
