package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// connect gives a client's session to a new connection, and resumes the session if it can. It applies only if
// the session and the producer still have the epochs that its node last saw, so a connect that was stuck on a
// cut-off node cannot wipe a newer session or fence a newer producer.
func (m *Machine) connect(o *state.Origin, e entry.Entry, c *entry.Connect) {
	s := m.loadSession(e.Client)
	newOnIsland := m.isNewOnIsland(s, e, c)
	if c.Previous != s.Epoch && !newOnIsland || m.isProducerStale(c.Producer) {
		m.notify(e.Client, e.Epoch, state.StaleConnect{})
		return
	}
	s.islandPublishesWill = c.AcceptedOnIsland && m.sameSite(s.Epoch.Origin, e.Epoch.Origin)

	// End the previous connection, and the session too unless it is to be resumed.
	if s.Connected {
		m.disconnect(s, state.TakenOver)
	} else {
		m.runDeadlines(s) // After an outage, the client may come before the tick that would expire its session.
	}
	if (c.Clean || newOnIsland) && s.exists() {
		m.endSession(s)
	}

	connected := state.Connected{Resumed: s.exists(), Trimmed: m.meta.Retention.Trimmed.Position}
	if !connected.Resumed {
		s.FirstEpoch, s.Cursor = e.Epoch, m.meta.Head.Position
	}
	s.Epoch, s.Connected, s.DisconnectedAt = e.Epoch, true, 0
	s.User, s.Expiry, s.SurvivesCutOff = c.User, c.Expiry, c.SurvivesCutOff
	hadDelayedWill := s.Will.Armed
	m.dropWill(s) // The client is back within the will's delay [MQTT-3.1.3-9].
	if c.Will != nil {
		s.Will = state.Will{Armed: true, ReplacesDelayed: hadDelayedWill, SurvivesCutOff: c.SurvivesCutOff, Delay: c.WillDelay}
		schema.PutWill(m.tables, e.Client, c.Will)
	}
	if connected.Resumed {
		connected.Unreleased = must(schema.Unreleased(m.tables, s.client))
		m.dropTrimmedInflight(s)
		connected.Subscriptions = m.resumeSubscriptions(s)
	}
	if c.Producer != nil {
		connected.Written = m.connectProducer(s, c.Producer)
	}

	o.DeclaredLost, o.LocalAck = false, o.LocalAck || c.SurvivesCutOff
	schema.PutConnection(m.tables, e.Epoch.Origin, e.Client)
	m.saveSession(s)
	connected.Session = s.Session
	m.notify(e.Client, e.Epoch, connected)
}

// resumeSubscriptions flags a session's unfinished replays as resumed, and joins its shared groups. It returns
// the subscriptions as they were stored, or nil if the connection is to read them itself.
func (m *Machine) resumeSubscriptions(s *session) []state.Subscription {
	read := schema.Subscriptions
	if s.ManySubscriptions && m.supportsManySubscriptions() {
		read = schema.SharedSubscriptions
	}
	subscriptions := must(read(m.tables, s.client))
	s.ManySubscriptions = m.supportsManySubscriptions() && (s.ManySubscriptions || len(subscriptions) > ruleset.SubscriptionsPerResume)
	for _, sub := range subscriptions {
		if resumed := sub.Scan.Pending && sub.Scan.RequestHash != 0; resumed != sub.Resumed {
			sub.Resumed = resumed
			schema.PutSubscription(m.tables, s.client, sub)
		}
		s.ManySubscriptions = s.ManySubscriptions && !sub.Resumed
		if isShared(sub.Pattern) {
			g := m.joinGroup(s, sub.Filter, false)
			m.dropTrimmedPending(g)
			s.takeOverLosses(g)
		}
	}
	if s.ManySubscriptions {
		return nil
	}
	return subscriptions
}
