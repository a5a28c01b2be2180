package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// loadedProducer is the producer that a commit has used last. A batch usually has many publishes of only one.
type loadedProducer struct {
	state.Producer
	name              string
	isLoaded, changed bool
}

// loadProducer returns a producer, which is valid until another is loaded or saveProducer is called.
func (m *Machine) loadProducer(name string) *loadedProducer {
	if !m.producer.isLoaded || m.producer.name != name {
		m.saveProducer()
		m.producer = loadedProducer{Producer: must(schema.GetProducer(m.tables, name)), name: name, isLoaded: true}
	}
	return &m.producer
}

// saveProducer stores the loaded producer if it has changed, and unloads it.
func (m *Machine) saveProducer() {
	switch p := &m.producer; {
	case !p.changed:
	case p.Epoch.IsZero():
		schema.DeleteProducer(m.tables, p.name)
	default:
		schema.PutProducer(m.tables, p.name, p.Producer)
	}
	m.producer = loadedProducer{}
}

func (m *Machine) isProducerStale(c *entry.ProducerConnect) bool {
	return c != nil && m.loadProducer(c.Name).Epoch != c.Previous
}

// connectProducer fences the producer's earlier connections, and returns its last write, in one step.
func (m *Machine) connectProducer(s *session, c *entry.ProducerConnect) (last state.LastWrite) {
	s.Producer = c.Name
	m.updateProducer(c.Name, func(p *state.Producer) {
		if p.Connected {
			m.notify(p.Client, p.Epoch, state.ProducerReplaced{})
		}
		last = p.Written
		*p = state.Producer{Client: s.client, Epoch: s.Epoch, Instance: c.Instance, Connected: true, User: s.User, Written: last}
	})
	return last
}

// checkProducer reads the producer of a publish, if any. The publish is fenced if the producer has connected again,
// or if the one before it is not logged: a damaged origin log, or a seal over a gap, must not let the producer's
// last number pass a missing message.
func (m *Machine) checkProducer(e entry.Entry, n *entry.Numbering) (p *loadedProducer, fenced bool) {
	if n == nil {
		return nil, false
	}
	p = m.loadProducer(n.Producer)
	if p.Epoch == e.Epoch && n.Follows > p.Written.Number {
		m.notify(e.Client, e.Epoch, state.PublishLost{})
		return p, true
	}
	return p, p.Epoch != e.Epoch
}

// disconnectProducer starts the idle time of the connection's producer, or retires it at once.
func (m *Machine) disconnectProducer(s *session, retire bool) {
	if s.Producer == "" {
		return
	}
	m.updateProducer(s.Producer, func(p *state.Producer) {
		switch {
		case p.Epoch != s.Epoch: // A newer connection has the producer.
		case retire:
			*p = state.Producer{}
		default:
			p.Connected, p.DisconnectedAt = false, m.meta.Head.RunTime()
		}
	})
	s.Producer = ""
}

// updateProducer first forgets a producer that has been idle too long: after an outage its client may precede the tick.
func (m *Machine) updateProducer(name string, update func(*state.Producer)) {
	p := m.loadProducer(name)
	timer := schema.Timer{Due: p.Due(), Kind: schema.ProducerTimer, Name: name}
	if timer.Due != 0 && timer.Due <= m.meta.Head.RunTime() {
		p.Producer = state.Producer{}
	}
	update(&p.Producer)
	p.changed = true
	m.moveTimer(timer, p.Due())
}
