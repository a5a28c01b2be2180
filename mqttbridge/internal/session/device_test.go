package session_test

import (
	"fmt"
	"math"

	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
	"github.com/braidmq/braidmq/store"
)

// device is a client that keeps to the specification.
type device struct {
	name   string
	expiry entry.Expiry
	hub    *hub.Hub
	// commits is nil unless it commits.
	commits *session.CommitOptions
	// link is its latest connection.
	link *link
	// received are the QoS 2 ids that await their PUBREL. They outlast a connection.
	received map[ident.PacketID]bool
	// released are the ids for which a PUBREL was written, whether or not it arrived.
	released map[ident.PacketID]bool
	// stuck means that it reads nothing.
	stuck bool
}

func (c *cluster) newDevice(expiry entry.Expiry) *device {
	n := len(c.devices)
	d := &device{name: fmt.Sprint("device", n), expiry: expiry, hub: c.hubs[n%len(c.hubs)]}
	c.devices = append(c.devices, d)
	return d
}

// connect forces its way in, if the last connection's end is not committed.
func (c *cluster) connect(d *device, window int) *link {
	n := len(c.links) + 1
	origin := ident.Origin{Node: fmt.Sprint("node", n), Incarnation: storetest.Origin + ident.Incarnation(n)}
	l := c.newLink(d, ident.Epoch{Version: ident.Version(n), Origin: origin.Incarnation}, c.store.Store)
	l.origin = origin
	for {
		stored, err := c.store.Session(d.name)
		c.must(err)
		l.append(&entry.Connect{Previous: stored.Epoch, Expiry: d.expiry})
		c.commitAmid(l.ship(1))
		// Unless the session ended earlier in that commit.
		if _, ok := l.begin(window); ok {
			return l
		}
	}
}

func (c *cluster) newLink(d *device, epoch ident.Epoch, from *store.Store) *link {
	l := &link{cluster: c, device: d, epoch: epoch, unanswered: map[ident.PacketID]bool{}, fed: map[string]ident.Position{}}
	l.source = source.Source{Cluster: from, CarriedThrough: math.MaxUint64}
	l.inbox = d.hub.Open(epoch, wake.NewSignal(), func(error) { l.interrupted = true })
	c.links, d.link, d.stuck = append(c.links, l), l, false
	return l
}

// begin takes the answer to the connect.
func (l *link) begin(window int) (_ state.Connected, ok bool) {
	d, events := l.device, l.inbox.TakeEvents()
	connected, ok := events[0].Change.(state.Connected)
	if !ok {
		return connected, false
	}
	if !connected.Resumed {
		d.received, d.released = map[ident.PacketID]bool{}, map[ident.PacketID]bool{}
	}
	l.conn = session.Connection{Client: d.name, Since: events[0].At, Window: window, Persistent: d.expiry != entry.WithConnection, Sites: l.source.Site}
	l.conn.Commits = d.commits
	l.session = session.New(l.conn, connected.Session, connected.Subscriptions)
	l.handle(events[1:])
	return connected, true
}

// read has the client read and answer the first n packets.
func (l *link) read(n int) {
	received := l.device.received
	for _, p := range l.wire[:n] {
		if p.Message != nil && (p.QoS < 2 || !received[p.ID]) {
			l.observe.arrived(l, p)
		}
		switch {
		case p.Message == nil:
			delete(received, p.ID)
			l.answers = append(l.answers, session.Ack{Kind: session.Pubcomp, ID: p.ID})
		case p.QoS == 2:
			if received[p.ID] {
				l.reached["repeat held back by the client"]++
			}
			received[p.ID] = true
			l.answers = append(l.answers, session.Ack{Kind: session.Pubrec, ID: p.ID})
		case p.QoS == 1:
			l.answers = append(l.answers, session.Ack{Kind: session.Puback, ID: p.ID})
		}
	}
	l.wire = l.wire[n:]
}

// exchange moves some packets each way. An application with several workers may
// answer out of order.
func (l *link) exchange() {
	l.read(len(l.wire) - rapid.IntRange(0, len(l.wire)).Draw(l.t, "unread"))
	if n := len(l.answers); n > 1 && oneIn(l.t, 4, "out of order") {
		l.answers[0], l.answers[n-1] = l.answers[n-1], l.answers[0]
	}
	l.hear(len(l.answers) - rapid.IntRange(0, len(l.answers)).Draw(l.t, "unheard"))
	l.schedule()
}
