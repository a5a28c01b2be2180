package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// fence is the first and the latest epoch of a session.
type fence struct{ first, latest ident.Epoch }

// resumedSince reports whether a later connection carried on the session that
// epoch had. Only then does the client send its unacknowledged publishes again.
func (f fence) resumedSince(epoch ident.Epoch) bool {
	return !epoch.Before(f.first) && epoch.Before(f.latest)
}

func (m *Machine) fenceOf(client string) (fence, error) {
	if f, ok := m.fences[client]; ok {
		return f, nil
	}
	s, err := schema.GetSession(m.tables, client)
	m.cacheFence(client, s)
	return fence{s.FirstEpoch, s.Epoch}, err
}

func (m *Machine) cacheFence(client string, s state.Session) {
	if s.Connected {
		m.fences[client] = fence{s.FirstEpoch, s.Epoch}
	} else {
		delete(m.fences, client)
	}
}

// publish logs a client's message, unless it is fenced or a repeat by its packet id or its number.
func (m *Machine) publish(e entry.Entry, p *entry.Publish, seq ident.Seq, head []byte) error {
	if p.WillOf != nil {
		if keep, err := m.acceptIslandWill(e, p); !keep || err != nil {
			return err
		}
	}
	if !p.AwaitsQuorum {
		return m.write(e, p, head)
	}
	f, err := m.fenceOf(e.Client)
	if err != nil {
		return err
	}
	producer, fenced, err := m.checkProducer(e, p.Numbering)
	if err != nil {
		return err
	}
	// What a seal releases is never acknowledged, and would overtake the resend of what the gap lost.
	fenced = fenced || m.origins[e.Epoch.Origin].Sealed
	// Once its session is gone, nothing can tell whether a QoS 2 publish is a repeat.
	if fenced || f.resumedSince(e.Epoch) || p.QoS == 2 && f.latest != e.Epoch {
		m.events = append(m.events, state.Fenced{Origin: e.Epoch.Origin, Seq: seq})
		m.counts[state.FencedPublish]++
		return nil
	}
	if p.QoS == 2 {
		if repeat, err := schema.IsUnreleased(m.tables, e.Client, p.ID); repeat || err != nil {
			m.counts[state.RepeatedID]++
			return err
		}
		schema.PutUnreleased(m.tables, e.Client, p.ID)
	}
	if n := p.Numbering; n != nil && n.Number != 0 && !m.takeNumber(n.Producer, producer, n.Number) {
		m.counts[state.RepeatedNumber]++
		return nil
	}
	return m.write(e, p, head)
}

// releaseID is fenced aloud: after a PUBCOMP the client would use the id again,
// and its new message would be taken for a repeat.
func (m *Machine) releaseID(e entry.Entry, r *entry.Release, seq ident.Seq) error {
	f, err := m.fenceOf(e.Client)
	if f.latest == e.Epoch {
		schema.DeleteUnreleased(m.tables, e.Client, r.ID)
	} else {
		m.events = append(m.events, state.Fenced{Origin: e.Epoch.Origin, Seq: seq})
	}
	return err
}
