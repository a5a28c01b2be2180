package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// Session is a client's state. It has no queue: what it is owed is whatever
// matches its subscriptions above Cursor, and Inflight.
type Session struct {
	// FirstEpoch is the first epoch of this session, and Epoch the latest.
	FirstEpoch, Epoch ident.Epoch
	Connected         bool
	// Shares means that the present connection has joined a shared group.
	Shares bool
	// SurvivesCutOff means that the latest connection outlives a cut, and has not itself left. What
	// it says then counts even after its node was declared lost.
	SurvivesCutOff bool
	// Reported means that Cursor has come from a Progress outside an island.
	Reported bool
	// ManySubscriptions means that the session has had very many subscriptions, and that none is in a replay. A
	// resume then changes none of them, so apply does not read them.
	ManySubscriptions bool
	Expiry            entry.Expiry
	// User is who the session belongs to. One without belongs to whoever connects next.
	User string
	// Producer is the numbered producer that the present connection is, if any.
	Producer string
	// DisconnectedAt is when the last connection ended.
	DisconnectedAt ident.RunTime
	// DisconnectReason is why. It outlasts a resume, to explain a client that keeps coming back.
	DisconnectReason entry.DisconnectReason
	Will             Will
	Cursor           ident.Position
	LastID           ident.PacketID
	Inflight         []entry.Inflight
	Served           entry.Served
	CarriedOver      CarriedOver
}

// Due is when the session's will or its end falls due, if either will.
func (s Session) Due() (due ident.RunTime, ever bool) {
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

// Will is the state of a session's will. The message itself is stored apart.
type Will struct {
	// Armed means that there is one, neither published nor dropped.
	Armed bool
	// ReplacesDelayed means that its connect dropped a will that was waiting out its delay.
	ReplacesDelayed bool
	// SurvivesCutOff means that its connection does, so that an island may publish it too.
	SurvivesCutOff bool
	Delay          entry.Expiry
	// Version is given when the connection ends, however long the delay.
	Version ident.Version
}

// Subscription is a filter and its place in the log.
type Subscription struct {
	entry.Filter
	// Start is the last position that the subscription is not owed.
	Start ident.Position
	Scan  entry.Scan
	// Resumed means that its replay was unfinished when the present connection began.
	// Asking for it again then means to carry on, however far it has got meanwhile.
	Resumed bool
	// Rebased means that Start has been taken back to an island's base.
	Rebased bool
}

// Producer is a numbered producer. Its Epoch is zero if the cluster knows none of that name.
type Producer struct {
	// Client, Epoch and Instance are those of its latest connection.
	Client    string
	Epoch     ident.Epoch
	Instance  string
	Connected bool
	// User is who it belongs to, as in a Session.
	User string
	// DisconnectedAt is when that ended.
	DisconnectedAt ident.RunTime
	Written        LastWrite
}

// LastWrite is a producer's highest logged number, and the instance that wrote it.
type LastWrite struct {
	Number   ident.Number
	Instance string
}

// Due is when the producer is forgotten, or zero.
func (p Producer) Due() ident.RunTime {
	if p.Connected || p.Epoch.IsZero() {
		return 0
	}
	return p.DisconnectedAt + ruleset.ProducerIdleMillis
}
