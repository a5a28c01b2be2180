package rules

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// fence is the first and the latest epoch of a session.
type fence struct{ born, latest ident.Epoch }

// resumedSince reports whether a later connection carried on the session that
// epoch had. Only then does the client send its unacknowledged publishes again.
func (f fence) resumedSince(epoch ident.Epoch) bool {
	return !epoch.Before(f.born) && epoch.Before(f.latest)
}

func (m *Machine) fence(client string) (fence, error) {
	if f, ok := m.fences[client]; ok {
		return f, nil
	}
	s, err := schema.GetSession(m.tables, client)
	m.cacheFence(client, s)
	return fence{s.Born, s.Epoch}, err
}

func (m *Machine) cacheFence(client string, s state.Session) {
	if s.Connected {
		m.fences[client] = fence{s.Born, s.Epoch}
	} else {
		delete(m.fences, client)
	}
}

func (m *Machine) putSession(client string, s state.Session) {
	schema.PutSession(m.tables, client, s)
	m.cacheFence(client, s)
}

func (m *Machine) tell(client string, epoch ident.Epoch, change state.Change) {
	m.events = append(m.events, state.SessionEvent{Client: client, Epoch: epoch, At: m.meta.Head.Position, Change: change})
}

func (m *Machine) sessionOp(e entry.Entry) error {
	s, err := schema.GetSession(m.tables, e.Client)
	if err != nil {
		return err
	}
	if connect, ok := e.Op.(*entry.Connect); ok {
		return m.connect(e, connect, s)
	}
	if disconnect, ok := e.Op.(*entry.Disconnect); ok && e.Epoch == s.Leaving {
		return m.handOver(e.Client, s, disconnect.Progress)
	}
	if !s.Connected || e.Epoch != s.Epoch {
		return nil
	}
	switch op := e.Op.(type) {
	case *entry.Subscribe:
		return m.subscribe(e, op)
	case *entry.Unsubscribe:
		for _, pattern := range op.Patterns {
			schema.DeleteSubscription(m.tables, e.Client, pattern)
		}
		m.tell(e.Client, e.Epoch, state.Unsubscribed{Patterns: op.Patterns})
		return nil
	case *entry.Progress:
		err := m.progress(e.Client, &s, op)
		m.putSession(e.Client, s)
		return err
	case *entry.Disconnect:
		if err := m.progress(e.Client, &s, op.Progress); err != nil {
			return err
		}
		s.Expiry = op.Expiry
		return m.disconnect(e.Client, s)
	}
	return fmt.Errorf("no rule for entry %T", e.Op)
}

func (m *Machine) connect(e entry.Entry, c *entry.Connect, s state.Session) error {
	if c.Previous != s.Epoch {
		m.tell(e.Client, e.Epoch, state.Outdated{})
		return nil
	}
	if s.Connected {
		schema.DeleteConnection(m.tables, s.Epoch.Origin, e.Client)
		s.Leaving = s.Epoch
	}
	var (
		connected = state.Connected{Resumed: !c.Clean && s.Expiry != entry.WithConnection}
		err       error
	)
	if connected.Resumed {
		connected.Subscriptions, err = schema.Subscriptions(m.tables, e.Client)
	} else {
		if !s.Epoch.IsZero() {
			err = m.deleteSubscriptions(e.Client)
		}
		s = state.Session{Born: e.Epoch, Cursor: m.meta.Head.Position}
	}
	s.Epoch, s.Connected, s.Expiry, s.Left = e.Epoch, true, c.Expiry, 0
	m.putSession(e.Client, s)
	schema.PutConnection(m.tables, e.Epoch.Origin, e.Client)
	connected.Session = s
	m.tell(e.Client, e.Epoch, connected)
	return err
}

// handOver takes the last word of a connection that was taken over, so that its
// successor does not repeat what it delivered.
func (m *Machine) handOver(client string, s state.Session, last *entry.Progress) error {
	if err := m.progress(client, &s, last); err != nil {
		return err
	}
	s.Leaving = ident.Epoch{}
	m.putSession(client, s)
	subscriptions, err := schema.Subscriptions(m.tables, client)
	m.tell(client, s.Epoch, state.HandedOver{Session: s, Subscriptions: subscriptions})
	return err
}

// progress closes the hand-over too: a connection that reports has stopped waiting.
func (m *Machine) progress(client string, s *state.Session, p *entry.Progress) error {
	if p == nil {
		return nil
	}
	s.Cursor, s.Inflight, s.Leaving = p.Cursor, p.Inflight, ident.Epoch{}
	for _, point := range p.Scans {
		sub, err := schema.GetSubscription(m.tables, client, point.Pattern)
		if err != nil {
			return err
		}
		if sub.Pattern != "" && sub.Scan.Round == point.Scan.Round {
			sub.Scan = point.Scan
			schema.PutSubscription(m.tables, client, sub)
		}
	}
	return nil
}

func (m *Machine) subscribe(e entry.Entry, op *entry.Subscribe) error {
	here := m.meta.Head.Position
	subscriptions := make([]state.Subscription, len(op.Filters))
	for i, filter := range op.Filters {
		sub, err := schema.GetSubscription(m.tables, e.Client, filter.Pattern)
		if err != nil {
			return err
		}
		// Most devices subscribe again at every connect. That must not skip their backlog.
		isNew := sub.Pattern == ""
		if isNew {
			sub.Start = here
		}
		sub.Filter = filter
		if filter.RetainHandling == entry.SendRetained || filter.RetainHandling == entry.SendRetainedIfNew && isNew {
			sub.Scan = entry.Scan{Round: e.Version, At: here, Pending: true}
		}
		schema.PutSubscription(m.tables, e.Client, sub)
		subscriptions[i] = sub
	}
	m.tell(e.Client, e.Epoch, state.Subscribed{Subscriptions: subscriptions})
	return nil
}

func (m *Machine) disconnect(client string, s state.Session) error {
	schema.DeleteConnection(m.tables, s.Epoch.Origin, client)
	if s.Expiry == entry.WithConnection {
		schema.DeleteSession(m.tables, client)
		delete(m.fences, client)
		return m.deleteSubscriptions(client)
	}
	s.Connected, s.Left = false, m.meta.Head.Time
	m.putSession(client, s)
	return nil
}

func (m *Machine) deleteSubscriptions(client string) error {
	subscriptions, err := schema.Subscriptions(m.tables, client)
	for _, sub := range subscriptions {
		schema.DeleteSubscription(m.tables, client, sub.Pattern)
	}
	return err
}

func (m *Machine) endConnections(origin ident.Incarnation) error {
	clients, err := schema.Connections(m.tables, origin)
	if err != nil {
		return err
	}
	for _, client := range clients {
		s, err := schema.GetSession(m.tables, client)
		if err != nil {
			return err
		}
		if err := m.disconnect(client, s); err != nil {
			return err
		}
	}
	return nil
}
