package simulation

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

// clientHistory is a client's connections and wills, in the order of the log.
type clientHistory struct {
	// conn has the session, or is nil. displaces says that it has cancelled a will.
	conn      *conn
	displaces bool
	// ousted is the connection that the connect being applied has ended.
	ousted ident.Epoch
	// dead is the connection whose will is to come at due, or nil.
	dead *conn
	due  ident.CommitTime
	// will is the version of the last one.
	will ident.Version
}

func (a *audit) sessionEvent(e state.SessionEvent, now ident.CommitTime) {
	if a.lives[e.Client] == nil {
		a.lives[e.Client] = new(clientHistory)
	}
	c, l := a.conns[e.Epoch], a.lives[e.Client]
	a.note("  %s is told %T", c, e.Change)
	switch change := e.Change.(type) {
	case state.Connected:
		a.connected(c, l, now)
	case state.Ended:
		a.ended(c, l, change.Cause, now)
	case state.Subscribed:
		for _, sub := range change.Subscriptions {
			a.subscribed(c, sub.Filter)
		}
	case state.Unsubscribed:
		a.unsubscribed(c, change.Patterns[0])
	case state.Granted:
		a.granted(c, change)
	case state.StaleConnect:
		a.saw(outdated)
	case state.Evicted:
		a.saw(evicted)
	case state.ProducerReplaced:
		a.saw(producerOusted)
	case state.PublishLost:
		a.saw(producerBroken)
	}
}

func (a *audit) connected(c *conn, l *clientHistory, now ident.CommitTime) {
	switch {
	case l.conn != nil:
		a.fail("%s and %s have one session", l.conn, c)
	case !l.ousted.IsZero() && l.ousted != c.op.Previous:
		a.fail("the connect of %s has ended %s, which is newer", c, a.conns[l.ousted])
	case l.dead != nil && l.due <= now:
		a.fail("one will for each death: that of %s is due, and %s has cancelled it", l.dead, c)
	}
	a.sawIf(l.dead != nil, willCancelled)
	l.conn, l.displaces, l.dead, l.ousted = c, l.dead != nil, nil, ident.Epoch{}
	a.latestConns[c.device] = latestConn{conn: c, after: l.will}
}

func (a *audit) ended(c *conn, l *clientHistory, cause state.EndCause, now ident.CommitTime) {
	if l.conn != c {
		a.fail("%s ends, and does not have its session", c)
	}
	if l.conn = nil; cause == state.TakenOver {
		a.saw(takenOver)
		l.ousted = c.epoch
	}
	spared := cause == state.Disconnected && (c.farewell.DropWill || c.farewell.Withdrawn && !l.displaces)
	if c.op.Will != nil && !spared {
		l.dead, l.due = c, now+ident.CommitTime(c.op.WillDelay)*1000
	}
	if !c.device.persistent {
		for _, filter := range c.device.filters {
			a.unsubscribed(c, filter.Pattern)
		}
	}
}

func (a *audit) willLogged(s *sending, m *state.Message) {
	l := a.lives[m.Client]
	if l.dead != s.conn || m.Time < l.due {
		a.fail("one will for each death: the %s is published, and is not due", s.name)
	}
	if m.Stamp.Version <= s.conn.said && s.conn.op.WillDelay == 0 { // a delayed one is stamped before it is logged
		a.fail("the %s is older than what that had published", s.name)
	}
	l.dead, l.will = nil, m.Stamp.Version
	a.saw(willSent)
	a.sawIf(s.conn.op.WillDelay > 0, willDelayed)
}

// latestConn is a device's latest connection, and the will that came before it.
type latestConn struct {
	conn  *conn
	after ident.Version
}

func (a *audit) checkLatestConn(s *sending, m *state.Message) {
	d := s.conn.device
	switch latest := a.latestConns[d]; {
	case latest.conn == s.conn && m.Stamp.Version <= latest.after:
		a.fail("%s is older than the will of the connection before", s.name)
	case latest.conn != s.conn && s.qos > 0 && (d.persistent || d.producer):
		a.fail("the fence: %s is logged from %s, after %s has connected", s.name, s.conn, latest.conn)
	}
	s.conn.said = m.Stamp.Version
}
