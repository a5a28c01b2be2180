package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// isProducerStale keeps a connect that was stuck on a cut-off node from fencing a newer one.
func (m *Machine) isProducerStale(claim *entry.ProducerConnect) (bool, error) {
	if claim == nil {
		return false, nil
	}
	p, err := schema.GetProducer(m.tables, claim.Name)
	return p.Epoch != claim.Previous, err
}

// connectProducer fences the producer's earlier connections and reads its last write, in one step.
func (m *Machine) connectProducer(s *session, claim *entry.ProducerConnect) (last state.LastWrite, _ error) {
	s.Producer = claim.Name
	err := m.updateProducer(claim.Name, func(p *state.Producer) {
		if last = p.Written; p.Connected {
			m.notify(p.Client, p.Epoch, state.ProducerReplaced{})
		}
		*p = state.Producer{Client: s.client, Epoch: s.Epoch, Instance: claim.Instance, Connected: true, User: s.User, Written: last}
	})
	return last, err
}

// checkProducer reads the producer of a publish, and reports whether that is fenced by it.
func (m *Machine) checkProducer(e entry.Entry, n *entry.Numbering) (p state.Producer, fenced bool, err error) {
	if n == nil {
		return p, false, nil
	}
	if p, err = schema.GetProducer(m.tables, n.Producer); err != nil || p.Epoch != e.Epoch {
		return p, true, err
	}
	if fenced = n.Follows > p.Written.Number; fenced {
		m.notify(e.Client, e.Epoch, state.PublishLost{})
	}
	return p, fenced, nil
}

// takeNumber reports whether a publish is new, and then makes it the producer's last.
func (m *Machine) takeNumber(name string, p state.Producer, number ident.Number) (isNew bool) {
	if isNew = number > p.Written.Number; isNew {
		p.Written = state.LastWrite{Number: number, Instance: p.Instance}
		schema.PutProducer(m.tables, name, p)
	}
	return isNew
}

// disconnectProducer starts the idle time of the connection's producer, or forgets it at once.
func (m *Machine) disconnectProducer(s *session, retire bool) error {
	name := s.Producer
	if s.Producer = ""; name == "" {
		return nil
	}
	return m.updateProducer(name, func(p *state.Producer) {
		switch {
		case p.Epoch != s.Epoch:
		case retire:
			*p = state.Producer{}
		default:
			p.Connected, p.DisconnectedAt = false, m.meta.Head.RunTime()
		}
	})
}

// updateProducer forgets a producer that is due before it shows it to change. It does not
// count on a tick: after an outage the client may well come first.
func (m *Machine) updateProducer(name string, change func(*state.Producer)) error {
	p, err := schema.GetProducer(m.tables, name)
	if err != nil {
		return err
	}
	timer := schema.Timer{Due: p.Due(), Kind: schema.ProducerTimer, Name: name}
	if timer.Due != 0 && timer.Due <= m.meta.Head.RunTime() {
		p = state.Producer{}
	}
	if change(&p); p.Epoch.IsZero() {
		schema.DeleteProducer(m.tables, name)
	} else {
		schema.PutProducer(m.tables, name, p)
	}
	m.moveTimer(timer, p.Due())
	return nil
}
