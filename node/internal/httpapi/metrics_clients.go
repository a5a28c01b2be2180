package httpapi

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

func (s scrape) sockets(name string, sockets meter.Sockets) {
	service := label{"service", name}
	s.gauge("sockets", "Open sockets.", float64(sockets.Open.Depth), service)
	s.gauge("sockets_limit", "The number at which no more are accepted.", float64(sockets.Open.Limit), service)
	s.gauge("strangers", "Sockets that have yet to show who they are.", float64(sockets.Unauthenticated.Depth), service)
	s.gauge("strangers_limit", "The number at which the oldest makes way.", float64(sockets.Unauthenticated.Limit), service)
	s.counter("sockets_accepted_total", "Sockets that were let in.", sockets.Accepted, service)
	s.counter("strangers_expelled_total", "Strangers that were closed to make way.", sockets.Evicted, service)
	if name != "cluster" { // The handshakes of peers do not queue.
		s.admission(name+"-handshakes", sockets.Handshakes)
	}
}

func (s scrape) admission(name string, a meter.Admission) {
	step := label{"step", name}
	s.gauge("admission_running", "New clients that have their turn at a step of connecting.", float64(a.Running), step)
	s.gauge("admission_waiting", "New clients that wait for that turn.", float64(a.Waiting), step)
	s.counter("admission_refused_total", "New clients that were turned away, since their wait was too long.", a.Busy, step)
	s.counter("admission_abandoned_total", "New clients that gave up while they waited.", a.Abandoned, step)
}

func (s scrape) connections(m *stats.Clients, load stats.Load) {
	s.gauge("connections", "Connected MQTT clients.", float64(load.Connections.Depth))
	s.gauge("connections_limit", "The number at which more are refused.", float64(load.Connections.Limit))
	s.counter("connects_total", "CONNECT packets, whether accepted or not.", m.Connects.Load())
	s.latency("connect_seconds", "From reading a CONNECT that is accepted until its session is committed.", &m.Connect)
	for d := entry.Disconnected; d < entry.NodeLost; d++ { // Only the cluster gives the reason NodeLost, so no node counts it.
		reason := label{"reason", d.String()}
		s.counter("disconnects_total", "Connections that have ended.", m.Ended[d].Load(), reason)
		if d != entry.Disconnected {
			s.counter("refused_connections_total", "MQTT sockets that have ended without a session.", m.Refused[d].Load(), reason)
		}
	}
	for kind, count := range map[string]*meter.Gauge{"plain": &m.Subscriptions, "shared": &m.Shared} {
		s.gauge("subscriptions", "Subscriptions of the connected clients.", float64(count.Load()), label{"kind", kind})
	}
	s.counter("refused_subscriptions_total", "Filters that a SUBACK has refused.", m.RefusedFilters.Load())

	s.admission("passwords", load.Passwords)
	s.admission("connects", load.Connects)
	s.queue(inItems, "logins", meter.Queue{Depth: m.Logins.Load()})
	s.queue(inItems, "replays", load.Replays)
	s.queue(inBytes, "large-packets", load.Inbound)
	s.queueFull("large-packets", load.InboundWaits)
	s.queue(inBytes, "large-connects", load.ConnectPackets)
	s.queueFull("large-connects", load.ConnectPacketWaits)
	s.queue(inBytes, "inboxes", meter.Queue{Depth: load.Hub.Bytes})
	s.queueFull("inboxes", load.Hub.Overflows)
	s.queue(inItems, "inflight", meter.Queue{Depth: m.Inflight.Load()})
	s.queueFull("unanswered", m.UnansweredWaits.Load())
}

func (s scrape) messages(m *stats.Clients) {
	s.counter("messages_received_total", "PUBLISH packets from this node's clients.", m.In.Messages.Load())
	s.counter("messages_sent_total", "Deliveries to this node's clients.", m.Out.Messages.Load())
	s.counter("packets_received_total", "MQTT packets of any kind from this node's clients.", m.In.Packets.Load())
	s.counter("packets_sent_total", "MQTT packets of any kind to this node's clients.", m.Out.Packets.Load())
	s.counter("received_bytes_total", "Bytes of MQTT from this node's clients.", m.In.Bytes.Load())
	s.counter("sent_bytes_total", "Bytes of MQTT to this node's clients.", m.Out.Bytes.Load())

	for reason, count := range map[string]*meter.Counter{"denied": &m.Denied, "closing": &m.Skipped, "will-denied": &m.DeniedWills} {
		s.counter("dropped_publishes_total", "Publishes and wills that this node did not take.", count.Load(), label{"reason", reason})
	}
	s.counter("paced_publishes_total", "Publishes that waited for --max-publish-rate.", m.Paced.Load())

	for why := range m.Dropped {
		s.counter("dropped_deliveries_total", "Messages that matched a subscription and were not sent.", m.Dropped[why].Load(), label{"reason", stats.Drop(why).String()})
	}
	s.counter("resent_deliveries_total", "Deliveries that went again, with DUP, to a resumed session.", m.Resent.Load())
	s.latency("delivery_age_seconds", "From a message's commit time until it is sent, for the first of each write unless that is a retained value.", &m.Age)
	s.counter("stalls_total", "Times that a client took nothing for so long that its messages were left to the store.", m.Stalls.Load())
	s.latency("store_read_seconds", "Each read of the store for a subscriber: a page of its backlog, its retained values or its replay.", &m.Read)
}
