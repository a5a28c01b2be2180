package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// session is a session between loadSession and saveSession.
type session struct {
	state.Session
	client string
	// storedDue is the time of its stored timer, or zero.
	storedDue ident.RunTime
	// counted means that Meta.Sessions includes the session.
	counted bool
	// mayEndLater allows endSession to leave some subscriptions to later commits, because
	// nothing waits for the session's end. endsLater means that it has done so.
	mayEndLater, endsLater bool
	// islandPublishesWill means that the session's island has logged the will as a publish of its own.
	islandPublishesWill bool
}

func (s *session) exists() bool { return !s.Epoch.IsZero() }

// loadSession is short enough to be inlined, so that the session can stay on its caller's stack.
func (m *Machine) loadSession(client string) *session {
	s := &session{client: client}
	m.readSession(s)
	return s
}

func (m *Machine) readSession(s *session) {
	s.Session = must(schema.GetSession(m.tables, s.client))
	s.storedDue, _ = s.Due()
	s.counted = s.exists()
}

// saveSession stores a session, and updates the session count, its timer and its cached fence.
func (m *Machine) saveSession(s *session) {
	if s.exists() || s.CarriedOver.Count > 0 {
		schema.PutSession(m.tables, s.client, s.Session)
	} else {
		schema.DeleteSession(m.tables, s.client)
	}
	if s.counted {
		m.meta.Sessions--
	}
	if s.exists() {
		m.meta.Sessions++
	}
	due, _ := s.Due()
	m.moveTimer(schema.Timer{Due: s.storedDue, Kind: schema.SessionTimer, Name: s.client}, due)
	if _, cached := m.fences[s.client]; cached { // Only a publish adds one, so a client that just listens takes no memory.
		m.cacheFence(s.client, s.Session)
	}
}

func (m *Machine) updateSession(client string, update func(*session)) {
	s := m.loadSession(client)
	update(s)
	m.saveSession(s)
}

// applySessionOp applies an entry that only the session's current connection may write, and ignores it from any other.
func (m *Machine) applySessionOp(e entry.Entry) {
	s := m.loadSession(e.Client)
	if e.Epoch != s.Epoch || !s.Connected && !s.SurvivesCutOff {
		return
	}
	switch op := e.Op.(type) {
	case *entry.Subscribe:
		m.subscribe(s, op, e.Version)
	case *entry.Unsubscribe:
		m.unsubscribe(s, op)
	case *entry.Progress:
		m.notify(e.Client, e.Epoch, state.ProgressApplied{})
		m.applyProgress(s, op)
	case *entry.LossReported:
		s.CarriedOver.Lost -= min(op.Lost, s.CarriedOver.Lost)
	case *entry.Disconnect:
		m.applyDisconnect(s, op)
	default:
		fail("no rule for entry %T", e.Op)
	}
	m.saveSession(s)
}

func (m *Machine) applyProgress(s *session, p *entry.Progress) {
	switch {
	case p.Island != nil:
		m.applyIslandProgress(s, p)
	case m.fork != nil:
		m.applyClusterProgress(s, m.clipToBase(*p))
	default:
		m.applyClusterProgress(s, p)
	}
	if p.ReplayTruncated {
		m.countLost(s.owner(), &s.CarriedOver, 1)
	}
	m.releaseSessionHolds(s)
}

func (m *Machine) applyClusterProgress(s *session, p *entry.Progress) {
	inflight := m.applyGroupProgress(s, p)
	m.holdNewInflight(s, inflight)
	s.Cursor, s.LastID, s.Inflight, s.ServedAhead, s.CursorReported = p.Cursor, p.LastID, inflight, p.ServedAhead, true
	m.updateScans(s, p.Scans, maxPosition)
	if p.Rejoins {
		m.rejoinGroups(s)
	}
}

// updateScans stores the progress of a session's scans. One above base was begun on an island, where positions
// differ, so only its last topic and its end count.
func (m *Machine) updateScans(s *session, scans []entry.ScanProgress, base ident.Position) {
	for _, progress := range scans {
		sub := must(schema.GetSubscription(m.tables, s.client, progress.Pattern))
		switch scan := progress.Scan; {
		case sub.Pattern == "" || sub.Scan.SubscribeVersion != scan.SubscribeVersion:
			continue
		case scan.At <= base:
			sub.Scan = scan
		case !scan.Replays || !scan.Pending:
			sub.Scan.After, sub.Scan.Pending = scan.After, scan.Pending
		}
		m.putSubscription(s, sub)
	}
}
