package rules

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/store/internal/schema"
)

func (m *Machine) connect(o *state.Origin, e entry.Entry, c *entry.Connect) error {
	s, err := m.loadSession(e.Client)
	if err != nil {
		return err
	}
	outdated, err := m.isProducerStale(c.Producer)
	if err != nil {
		return err
	}
	afresh := m.isNewOnIsland(s, e, c)
	if outdated || c.Previous != s.Epoch && !afresh {
		m.notify(e.Client, e.Epoch, state.StaleConnect{})
		return nil
	}
	// Published here, the will would outrank all that the device has said on the island since.
	s.islandPublishesWill = c.AcceptedOnIsland && m.sameSite(s.Epoch.Origin, e.Epoch.Origin)
	if err := m.makeWay(s, c.Clean || afresh); err != nil {
		return err
	}
	connected := state.Connected{Resumed: !s.Epoch.IsZero(), Trimmed: m.meta.Retention.Trimmed.Position}
	if !connected.Resumed {
		s.FirstEpoch, s.Cursor = e.Epoch, m.meta.Head.Position
	}
	s.Epoch, s.Connected, s.SurvivesCutOff, s.Expiry, s.DisconnectedAt = e.Epoch, true, c.SurvivesCutOff, c.Expiry, 0
	s.User = c.User
	displaces := s.Will.Armed
	m.dropWill(s) // the client is back within the delay [MQTT-3.1.3-9]
	if c.Will != nil {
		s.Will = state.Will{Armed: true, ReplacesDelayed: displaces, SurvivesCutOff: c.SurvivesCutOff, Delay: c.WillDelay}
		schema.PutWill(m.tables, e.Client, c.Will)
	}
	if connected.Resumed {
		if err := m.resumeSubscriptions(s, &connected); err != nil {
			return err
		}
	}
	if c.Producer != nil {
		if connected.Written, err = m.connectProducer(s, c.Producer); err != nil {
			return err
		}
	}
	o.DeclaredLost, o.LocalAck = false, o.LocalAck || c.SurvivesCutOff
	schema.PutConnection(m.tables, e.Epoch.Origin, e.Client)
	m.saveSession(s)
	connected.Session = s.Session
	m.notify(e.Client, e.Epoch, connected)
	return nil
}

func (m *Machine) resumeSubscriptions(s *session, connected *state.Connected) (err error) {
	if connected.Unreleased, err = schema.Unreleased(m.tables, s.client); err != nil {
		return err
	}
	read := schema.Subscriptions
	if s.ManySubscriptions && m.supportsManySubscriptions() {
		read = schema.SharedSubscriptions
	}
	subscriptions, err := read(m.tables, s.client)
	if err != nil {
		return err
	}
	s.ManySubscriptions = m.supportsManySubscriptions() && (s.ManySubscriptions || len(subscriptions) > ruleset.ListedSubscriptions)
	if err := m.dropTrimmedInflight(s); err != nil {
		return err
	}
	for _, sub := range subscriptions {
		if resumed := sub.Scan.Pending && sub.Scan.RequestHash != 0; resumed != sub.Resumed {
			sub.Resumed = resumed
			schema.PutSubscription(m.tables, s.client, sub)
		}
		s.ManySubscriptions = s.ManySubscriptions && !sub.Resumed
		if _, shared := topic.Shared(sub.Pattern); shared {
			if err := m.joinGroup(s, sub.Filter, false); err != nil {
				return err
			}
			g := m.groupsByPattern[sub.Pattern]
			if err := m.dropTrimmedPending(g); err != nil {
				return err
			}
			s.takeOverLosses(g)
		}
	}
	if !s.ManySubscriptions {
		connected.Subscriptions = subscriptions
	}
	return nil
}

// makeWay ends the session's connection, and all of it that is not to be resumed.
// It does not count on a tick: after an outage the client may well come first.
func (m *Machine) makeWay(s *session, clean bool) (err error) {
	if s.Connected {
		err = m.disconnect(s, state.TakenOver)
	} else {
		err = m.runDeadlines(s)
	}
	if err == nil && clean && !s.Epoch.IsZero() {
		err = m.endSession(s)
	}
	return err
}
