package simulation

import (
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

const (
	// socketPackets is how many deliveries a socket takes before a write blocks.
	socketPackets = 8
	progressEvery = 200 * time.Millisecond
)

// packet is a connack, a session.Ack or a session.Delivery on its way down. On its way up it
// is a *message, a session.Ack, a *entry.Subscribe, a *entry.Unsubscribe or a disconnect.
type packet any

type connack struct {
	resumed bool
	last    ident.Number
}

type disconnect struct{}

// serve carries out the duties that package session lists.
func (c *conn) serve() {
	for len(c.up) > 0 && (c.healing || c.chance(90)) {
		c.read(take(&c.up, 0))
	}
	if c.takeNews(); c.cause != nil {
		c.farewell.Progress = c.session.LastProgress()
		c.append(&c.farewell, nil)
		c.close()
		return
	}
	c.deliver()
	if c.chance(c.faultRates.shed) {
		c.inbox.SetStalled(true)
		c.session.ReleaseMessages()
	}
	for ; c.now() >= c.ticked+time.Second; c.ticked += time.Second {
		if c.session.InGroup() {
			c.session.Tick(len(c.down) >= socketPackets)
		}
	}
	if urgency := c.session.Urgency(); urgency == session.Now || urgency == session.Soon && c.now() >= c.reported+progressEvery {
		c.reporting, c.reported = c.session.Progress(), c.now()
		c.sawIf(slices.ContainsFunc(c.reporting.Groups, func(g entry.GroupProgress) bool { return g.Stalled }), memberStalled)
		c.append(c.reporting, nil)
	}
}

// read takes only what needs no answer once the connection is to end.
func (c *conn) read(p packet) {
	switch p := p.(type) {
	case disconnect:
		c.farewell.DropWill = true
		c.end(errLeft)
	case session.Ack:
		if p.Kind != session.Pubrel {
			if c.session.Acknowledge(p) == session.UnknownID && p.Kind == session.Pubrec {
				c.answer(packets.Pubrel, p.ID)
			}
		} else if c.cause == nil {
			c.append(&entry.Release{ID: p.ID}, func() { c.answer(packets.Pubcomp, p.ID) })
		}
	case *message:
		if c.cause == nil {
			c.publish(p)
		}
	case entry.Op:
		if c.cause == nil {
			c.append(p, nil)
		}
	}
}

func (c *conn) answer(kind byte, id ident.PacketID) {
	if !c.closed {
		c.down = append(c.down, session.Ack{Kind: session.AckKind(kind), ID: id})
	}
}

func (c *conn) publish(l *message) {
	p, sent := c.audit.newPublish(c, l)
	if l.qos == 0 {
		c.append(p, nil)
		return
	}
	receipt := packets.Puback
	if p.AwaitsQuorum = true; l.qos == 2 {
		p.ID, receipt = l.id, packets.Pubrec
	}
	if c.op.Producer != nil {
		c.numbering = entry.Numbering{Producer: c.op.Producer.Name, Number: l.number, Follows: max(c.numbering.Follows, c.numbering.Number)}
		p.Numbering = &c.numbering
	}
	c.append(p, func() {
		c.audit.acknowledged(sent)
		c.answer(receipt, l.id)
	})
}

func (c *conn) deliver() {
	c.inbox.SetStalled(false)
	c.session.ResumeReads()
	for len(c.down) < socketPackets {
		switch d, step := c.session.Next(c.store.SteadyNow()); step {
		case session.Publish:
			c.sawIf(d.Dup, resent)
			c.down = append(c.down, d)
		case session.Release:
			c.answer(packets.Pubrel, d.ID)
		case session.Wait:
			if !c.takeNews() {
				return
			}
		default:
			c.sawIf(step == session.ReadLog, backlogRead)
			c.must(c.source.Read(c.session, step))
		}
	}
}

func (c *conn) takeNews() bool {
	events, lives := c.inbox.Take(nil, c.session.NeedsInput)
	c.handle(events)
	isNews := len(events) > 0
	for _, live := range lives {
		c.session.FeedLive(live.Group, live.LivePage)
		isNews = isNews || !c.session.NeedsInput(live.Group)
	}
	return isNews
}

func (c *conn) handle(events []state.SessionEvent) {
	for _, event := range events {
		switch change := event.Change.(type) {
		case state.ProgressApplied:
			c.reporting = nil
		case state.Granted:
			if slices.ContainsFunc(change.Lanes, func(l state.Lane) bool { return l.Deadline != 0 }) {
				c.saw(laneStopping)
				c.handingOver = c.node
			}
			c.sawIf(c.reporting != nil && outdates(change, c.reporting), oldGrant)
		}
		c.session.Handle(event)
	}
}

// outdates reports whether a progress that is still on its way names a grant that has ended.
func outdates(granted state.Granted, p *entry.Progress) bool {
	grants := map[ident.Lane]ident.Grant{}
	for _, lane := range granted.Lanes {
		grants[lane.Number] = lane.Grant
	}
	return slices.ContainsFunc(p.Groups, func(g entry.GroupProgress) bool {
		return slices.ContainsFunc(g.Lanes, func(l entry.LaneProgress) bool { return grants[l.Lane] != l.Grant })
	})
}
