package rules

import (
	"fmt"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// session is a session between being read and being saved.
type session struct {
	state.Session
	client string
	// storedDue is when its stored timer is due.
	storedDue ident.RunTime
	// counted means that Meta.Sessions has it.
	counted bool
	// islandPublishesWill means that a will which falls due now follows in its origin's log.
	islandPublishesWill bool
	// mayEndLater means that nothing waits for the session's end. endsLater means that it is left to a tick.
	mayEndLater, endsLater bool
}

func (m *Machine) loadSession(client string) (*session, error) {
	stored, err := schema.GetSession(m.tables, client)
	due, _ := stored.Due()
	return &session{Session: stored, client: client, storedDue: due, counted: !stored.Epoch.IsZero()}, err
}

func (m *Machine) saveSession(s *session) {
	if s.Epoch.IsZero() && s.CarriedOver.Count == 0 {
		schema.DeleteSession(m.tables, s.client)
	} else {
		schema.PutSession(m.tables, s.client, s.Session)
	}
	if s.counted {
		m.meta.Sessions--
	}
	if s.counted = !s.Epoch.IsZero(); s.counted {
		m.meta.Sessions++
	}
	due, _ := s.Due()
	m.moveTimer(schema.Timer{Due: s.storedDue, Kind: schema.SessionTimer, Name: s.client}, due)
	m.cacheFence(s.client, s.Session)
}

func (m *Machine) updateSession(client string, updateSession func(*session) error) error {
	s, err := m.loadSession(client)
	if err == nil {
		err = updateSession(s)
		m.saveSession(s)
	}
	return err
}

// applySessionOp carries out what only the session's present connection may do.
func (m *Machine) applySessionOp(e entry.Entry) error {
	s, err := m.loadSession(e.Client)
	if err != nil || !s.Connected && !s.SurvivesCutOff || e.Epoch != s.Epoch {
		return err
	}
	defer m.saveSession(s)
	switch op := e.Op.(type) {
	case *entry.Subscribe:
		return m.subscribe(s, op, e.Version)
	case *entry.Unsubscribe:
		m.notify(e.Client, e.Epoch, state.Unsubscribed{Patterns: op.Patterns})
		for _, pattern := range op.Patterns {
			if err := m.unsubscribe(s, pattern); err != nil {
				return err
			}
		}
		return nil
	case *entry.Progress:
		m.notify(e.Client, e.Epoch, state.ProgressApplied{})
		return m.applyProgress(s, op)
	case *entry.LossReported:
		s.CarriedOver.Lost -= min(op.Lost, s.CarriedOver.Lost)
		return nil
	case *entry.Disconnect:
		return m.applyDisconnect(s, op)
	}
	return fmt.Errorf("no rule for entry %T", e.Op)
}

func (m *Machine) applyProgress(s *session, p *entry.Progress) (err error) {
	switch {
	case p == nil:
		return nil
	case p.Island != nil:
		err = m.applyIslandProgress(s, p)
	case m.fork != nil:
		err = m.applyClusterProgress(s, m.clipToBase(*p))
	default:
		err = m.applyClusterProgress(s, p)
	}
	if err != nil {
		return err
	}
	if p.CutShort {
		m.countLost(s.owner(), &s.CarriedOver, 1)
	}
	return m.releaseSessionHolds(s)
}

func (m *Machine) applyClusterProgress(s *session, p *entry.Progress) error {
	inflight, err := m.applyGroupProgress(s, p)
	if err == nil {
		err = m.holdNewInflight(s, inflight)
	}
	if err != nil {
		return err
	}
	s.Cursor, s.LastID, s.Inflight, s.Served, s.Reported = p.Cursor, p.LastID, inflight, p.Served, true
	if err := m.updateScans(s, p.Scans, maxPosition); err != nil || !p.Rejoins {
		return err
	}
	return m.rejoinGroups(s)
}

// updateScans takes from a scan above base, which a fork has begun, only what holds in any log.
func (m *Machine) updateScans(s *session, points []entry.ScanProgress, base ident.Position) error {
	for _, point := range points {
		sub, err := schema.GetSubscription(m.tables, s.client, point.Pattern)
		switch scan := point.Scan; {
		case err != nil:
			return err
		case sub.Pattern == "" || sub.Scan.Round != scan.Round:
			continue
		case scan.At <= base:
			sub.Scan = scan
		case !scan.Replays || !scan.Pending:
			sub.Scan.After, sub.Scan.Pending = scan.After, scan.Pending
		}
		m.putSubscription(s, sub)
	}
	return nil
}
