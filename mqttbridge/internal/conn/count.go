package conn

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// countEvery bounds the packets that a reader which never runs dry has yet to count.
const countEvery = 64

// tally gathers a run of packets on its goroutine's stack. All connections share the
// meters, so counting each packet there would have the cores fight over them.
type tally struct{ packets, messages, payload int }

func (t *tally) message(payloadSize int) { t.messages, t.payload = t.messages+1, t.payload+payloadSize }

func (t *tally) moveTo(traffic *stats.Traffic) {
	traffic.Packets.Add(t.packets)
	traffic.Messages.Add(t.messages)
	traffic.Payload.Add(t.payload)
	*t = tally{}
}

// countBytes takes what has come since the input had received so many.
func (c *conn) countBytes(before uint64) { c.Meters.In.Bytes.Add(int(c.input.received - before)) }

// countSent times the first message of a run. A retained value's age says nothing of delay.
func (w *writer) countSent(run *tally, d *session.Delivery, now ident.SteadyTime) {
	if run.messages == 0 && !d.Retain {
		w.Meters.Age.Observe(d.Message.Age(now))
	}
	if run.message(d.Message.PayloadSize()); d.Dup {
		w.Meters.Resent.Add(1)
	}
}

// countInflight follows whatever may have changed the window.
func (w *writer) countInflight() {
	now := 0
	if !w.finished {
		now = w.session.Inflight()
	}
	w.Meters.Inflight.Add(now - w.inflight)
	w.inflight = now
}

// Load takes no connection's lock.
func (b *Broker) Load() stats.Load {
	load := stats.Load{Hub: b.Hub.Load(), Replays: meter.Queue{Depth: int(b.replays.taken.Load()), Limit: b.Limits.Replays}}
	load.Connections = meter.Queue{Depth: load.Hub.Connections, Limit: b.Limits.Connections}
	load.Inbound, load.InboundWaits = b.Inbound.Load()
	load.ConnectPackets, load.ConnectPacketWaits = b.ConnectPackets.Load()
	load.Passwords, load.Connects = b.Gate.PasswordLoad(), b.connects.queue.Load()
	return load
}
