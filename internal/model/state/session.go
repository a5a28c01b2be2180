package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// Session is a client's MQTT session. It has no queue: it is owed the messages above Cursor that match its
// subscriptions, and those in Inflight.
type Session struct {
	// FirstEpoch is the session's first connection, and Epoch its latest. Both are zero if there is no session.
	FirstEpoch, Epoch ident.Epoch
	Connected         bool
	// InGroups means that the current connection has joined a shared group.
	InGroups bool
	// SurvivesCutOff means that the latest connection goes on if its node is cut off, and has not written a Disconnect.
	// Its entries then apply even after its node was declared lost.
	SurvivesCutOff bool
	// CursorReported means that Cursor has been set by a Progress that was not made on an island.
	CursorReported bool
	// ManySubscriptions means that the session has had very many subscriptions, and that none is in a replay. A resume
	// then changes none of them, so apply does not read them.
	ManySubscriptions bool
	Expiry            entry.Expiry
	// User is the session's owner. A session without one goes to whoever connects next.
	User string
	// Producer is the name of the current connection's numbered producer, if any.
	Producer string
	// DisconnectedAt is when the last connection ended.
	DisconnectedAt ident.RunTime
	// DisconnectReason is why it ended. It outlasts a resume, to explain a client that keeps reconnecting.
	DisconnectReason entry.DisconnectReason
	Will             Will
	// Cursor and the next three fields come from the session's last entry.Progress.
	Cursor      ident.Position
	LastID      ident.PacketID
	Inflight    []entry.Inflight
	ServedAhead entry.ServedAhead
	CarriedOver CarriedOver
}

// Due returns when a disconnected session publishes its will or else expires, and whether either will happen.
func (s Session) Due() (due ident.RunTime, ok bool) {
	switch {
	case s.Connected || s.Epoch.IsZero():
		return 0, false
	case s.Will.Armed:
		return min(s.Will.Delay, s.Expiry).After(s.DisconnectedAt), true
	case s.Expiry == entry.Never:
		return 0, false
	}
	return s.Expiry.After(s.DisconnectedAt), true
}

// Will is the state of a session's will. The message itself is stored separately.
type Will struct {
	// Armed means that the session has a will that is neither published nor dropped.
	Armed bool
	// ReplacesDelayed means that the will's connect dropped an earlier will that was waiting out its delay.
	ReplacesDelayed bool
	// SurvivesCutOff means that the will's connection survives a cut-off, so an island may publish the will too.
	SurvivesCutOff bool
	Delay          entry.Expiry
	// Version is assigned when the connection ends, however long the delay is.
	Version ident.Version
}

// Subscription is a filter that a session has subscribed to, and its place in the log.
type Subscription struct {
	entry.Filter
	// Start is the last position before the subscription was made. It is owed only later messages.
	Start ident.Position
	Scan  entry.Scan
	// Resumed means that the subscription's replay was unfinished when the current connection began. A subscribe that
	// asks for the same replay then does not start it again, even if it has finished meanwhile.
	Resumed bool
	// Rebased means that Start has been moved back to an island's base.
	Rebased bool
}

// Producer is a client that numbers its publishes, so that apply can skip repeats. Its Epoch is zero if it is unknown.
type Producer struct {
	// Client, Epoch and Instance are those of its latest connection.
	Client    string
	Epoch     ident.Epoch
	Instance  string
	Connected bool
	// User is the producer's owner, as in a Session.
	User string
	// DisconnectedAt is when its latest connection ended.
	DisconnectedAt ident.RunTime
	Written        LastWrite
}

// LastWrite is a producer's highest logged number, and the instance that wrote it.
type LastWrite struct {
	Number   ident.Number
	Instance string
}

// Due returns when an idle producer is forgotten, or zero.
func (p Producer) Due() ident.RunTime {
	if p.Connected || p.Epoch.IsZero() {
		return 0
	}
	return p.DisconnectedAt + ruleset.ProducerIdleMillis
}
