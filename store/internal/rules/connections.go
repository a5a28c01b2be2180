package rules

import (
	"math"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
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

// applyDisconnect ends a connection by its own word. A withdrawn one leaves no new session,
// which its client would be told of at its next try, and no will but in place of another.
func (m *Machine) applyDisconnect(s *session, op *entry.Disconnect) error {
	if err := m.applyProgress(s, op.Progress); err != nil {
		return err
	}
	if err := m.disconnectProducer(s, op.Retires); err != nil {
		return err
	}
	if s.Expiry = op.Expiry; op.Withdrawn && s.FirstEpoch == s.Epoch {
		s.Expiry = entry.WithConnection
	}
	if op.DropWill || op.Withdrawn && !s.Will.ReplacesDelayed {
		m.dropWill(s)
	}
	s.mayEndLater = true
	if s.SurvivesCutOff, s.DisconnectReason = false, op.Reason; !s.Connected {
		return m.runDeadlines(s)
	}
	return m.disconnect(s, state.Left)
}

func (m *Machine) disconnect(s *session, cause state.EndCause) error {
	schema.DeleteConnection(m.tables, s.Epoch.Origin, s.client)
	m.notify(s.client, s.Epoch, state.Ended{Cause: cause})
	if err := m.leaveGroups(s, cause); err != nil {
		return err
	}
	if err := m.disconnectProducer(s, false); err != nil {
		return err
	}
	head := &m.meta.Head
	s.Connected, s.DisconnectedAt = false, head.RunTime()
	switch cause {
	case state.TakenOver:
		s.DisconnectReason = entry.TakenOver
	case state.Lost:
		s.DisconnectReason = entry.NodeLost
	default:
	}
	// Stamped now, so that it outranks all that the connection said, and nothing that
	// is said by anyone who has seen the connection end.
	if s.Will.Armed {
		head.Version++
		if cause == state.Lost || cause == state.Deleted { // its node may yet ship what the connection said until now
			head.Version = max(head.Version, head.Time.Version())
		}
		s.Will.Version = head.Version
	}
	return m.runDeadlines(s)
}

// endConnections ends some connections of a lost or sealed origin, from a client on.
// It leaves the rest to a tick, so that a large node's end does not hold up apply.
func (m *Machine) endConnections(o *state.Origin, from string) error {
	clients, err := schema.Connections(m.tables, o.Incarnation, from, ruleset.DisconnectsPerStep+1)
	if err != nil {
		return err
	}
	if len(clients) > ruleset.DisconnectsPerStep {
		rest := schema.Timer{Kind: schema.OriginTimer, Origin: o.Incarnation, Name: clients[ruleset.DisconnectsPerStep]}
		m.moveTimer(rest, max(m.meta.Head.RunTime(), 1))
		clients = clients[:ruleset.DisconnectsPerStep]
	}
	end := func(s *session) error {
		if s.SurvivesCutOff && !s.Will.Armed && !o.Sealed {
			return m.revokeLanes(s)
		}
		s.mayEndLater = true
		return m.disconnect(s, state.Lost)
	}
	for _, client := range clients {
		if err := m.updateSession(client, end); err != nil {
			return err
		}
	}
	return nil
}

// endMoreConnections stops if the origin is back: it ends what it has closed itself.
func (m *Machine) endMoreConnections(t schema.Timer) error {
	m.moveTimer(t, 0)
	if o := m.peekOrigin(t.Origin); o.DeclaredLost || o.Sealed {
		return m.endConnections(o, t.Name)
	}
	return nil
}

// runDeadlines carries out what is due in a session that has no connection.
func (m *Machine) runDeadlines(s *session) (err error) {
	for due, ever := s.Due(); err == nil && ever && !s.endsLater && due <= m.meta.Head.RunTime(); due, ever = s.Due() {
		if s.Will.Armed {
			err = m.publishWill(s)
			continue
		}
		err = m.expire(s)
	}
	return err
}

// ageInSteps is age for a tick, which may leave the end of a large session to later ones.
func (m *Machine) ageInSteps(s *session) error {
	s.mayEndLater = true
	return m.runDeadlines(s)
}

// deleteSubscriptions deletes those of a session that is ending, or sets endsLater if the commit has no room for
// them all. The session then stays due, so nobody resumes it: a connect first finishes its end.
func (m *Machine) deleteSubscriptions(s *session) error {
	room := math.MaxInt - 1
	// An island may yet speak for a connection that stays, and revive its session.
	if s.mayEndLater && !s.SurvivesCutOff && m.meta.Rules >= ruleset.Level2 {
		room = max(ruleset.DropsPerCommit-m.deletedSubscriptions, ruleset.DropsPerSession)
	}
	patterns, err := schema.Patterns(m.tables, s.client, room+1)
	if s.endsLater = len(patterns) > room; err == nil && s.endsLater {
		s.User = "" // Its client id is free for any user, as that of a session that has ended.
		// It leaves its groups now, or it could become a last member and be kept with half of its subscriptions.
		var shared []string
		shared, err = schema.SharedPatterns(m.tables, s.client)
		patterns = slices.Concat(shared, slices.DeleteFunc(patterns[:room], func(p string) bool { return strings.HasPrefix(p, topic.SharePrefix) }))
	}
	m.deletedSubscriptions += len(patterns)
	for i := 0; err == nil && i < len(patterns); i++ {
		err = m.deleteSubscription(s, patterns[i])
	}
	return err
}

// endSession cuts a will's delay short [MQTT-3.1.2-8].
func (m *Machine) endSession(s *session) error {
	if err := m.publishWill(s); err != nil {
		return err
	}
	if err := m.deleteSubscriptions(s); err != nil || s.endsLater {
		return err
	}
	unreleased, err := schema.Unreleased(m.tables, s.client)
	if err != nil {
		return err
	}
	for _, id := range unreleased {
		schema.DeleteUnreleased(m.tables, s.client, id)
	}
	s.Session = state.Session{CarriedOver: state.CarriedOver{Count: s.CarriedOver.Count, Size: s.CarriedOver.Size, Releasing: s.CarriedOver.Releasing}}
	return m.releaseSessionHolds(s)
}

func (m *Machine) publishWill(s *session) error {
	if !s.Will.Armed {
		return nil
	}
	will, err := schema.GetWill(m.tables, s.client)
	if err != nil {
		return err
	}
	e := entry.Entry{Version: s.Will.Version, Client: s.client, Epoch: ident.Epoch{Origin: ident.Cluster}, Op: will}
	stays := s.Will.SurvivesCutOff
	switch m.dropWill(s); {
	case m.fork != nil:
		m.leaveWillToIsland(s, will)
		return nil
	case s.islandPublishesWill:
		return nil
	case stays:
		will.WillOf = new(s.Epoch)
		schema.PutPublishedWill(m.tables, s.Epoch, schema.Twin{Position: m.meta.Head.Position + 1})
	}
	m.counts[state.PublishedWill]++
	encoded := e.Append(nil)
	return m.write(e, will, encoded[:len(encoded)-len(will.Payload)])
}

func (m *Machine) dropWill(s *session) {
	if s.Will.Armed {
		schema.DeleteWill(m.tables, s.client)
		s.Will = state.Will{}
	}
}
