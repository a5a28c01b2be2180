package reading

import (
	"errors"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// ErrSessionLost ends a machine whose session was deleted while it was disconnected.
var ErrSessionLost = errors.New("the session has expired or was wiped, and what it was owed with it")

// Config configures a Machine.
type Config struct {
	// Group is the filter of the shared subscription, with its $share prefix, or "".
	Group string
	// Reset replaces the client id's existing session, if it has one.
	Reset bool
	// HasHooks means that the program is told when a grant ends, and then expects its uncommitted messages again.
	HasHooks bool
}

// connection numbers a machine's connections, from 1.
type connection uint64

// Machine is the state of one Reader, whose messages have type M. It is not safe for concurrent use.
type Machine[M any] struct {
	config Config

	connection connection
	connected  bool
	// subscribed means that a SUBACK has arrived, and subscribing that this connection has sent a SUBSCRIBE.
	subscribed, subscribing bool
	// lost counts the messages that retention has dropped, and that the program has not been told about.
	lost uint64

	// unfinished indexes the messages that are neither committed nor abandoned.
	unfinished map[messageKey]*Item[M]
	// arrivals are this connection's deliveries, from the first that the program has not read. The packet ids of
	// earlier deliveries wait in pubacks until they are sent.
	arrivals  []arrival[M]
	pubacks   []ident.PacketID
	handedOut map[Lane]int

	// commitQueue has the messages for the next commit request, and commitsSent those of the request in flight.
	commitQueue, commitsSent []*Item[M]
	// requestID is the packet id of the request in flight, or zero.
	requestID, lastID ident.PacketID
	// grantsKnown means that the notices which follow the connect have arrived. A member without lanes gets no notice,
	// so each connection starts with an empty request, whose confirmation comes after any such notice.
	grantsKnown bool
	// allLanesRevoked means that the group has taken back every lane, perhaps because it thinks the program is stuck.
	// signOfLifeDue means that the program has called Read since then, and a request must tell the group so.
	allLanesRevoked, signOfLifeDue bool

	grants map[Lane]*grant
	// hooks are to be run in this order. toRelease has the stopped grants, which the next request releases.
	hooks     []Hook
	toRelease []*grant

	closing bool
	err     error
}

// New returns a machine that has not connected. Outside a group, the caller itself runs the start hook of SessionLane.
func New[M any](config Config) *Machine[M] {
	own := &grant{lane: SessionLane, phase: active, started: config.Group == ""}
	return &Machine[M]{config: config, unfinished: map[messageKey]*Item[M]{}, handedOut: map[Lane]int{}, grants: map[Lane]*grant{SessionLane: own}}
}

// CleanStart reports whether the next CONNECT should start a new session.
func (m *Machine[M]) CleanStart() bool { return m.config.Reset && !m.subscribed }

// Connected handles a CONNACK. lost is the number of the session's messages that retention has dropped.
func (m *Machine[M]) Connected(resumed bool, lost uint64) {
	if m.subscribed && !resumed {
		m.Fail(ErrSessionLost)
	}
	m.connection++
	m.connected, m.subscribing, m.grantsKnown, m.lost = m.err == nil, false, m.config.Group == "", m.lost+lost
}

// Disconnected drops the unread messages, which the node will send again, and queues the unconfirmed commits again.
func (m *Machine[M]) Disconnected() {
	m.connected, m.requestID = false, 0
	m.abandonBuffered(func(*Item[M]) bool { return true })
	m.pubacks = nil
	m.requeueCommits(func(*Item[M]) bool { return true })
	for lane, g := range m.grants {
		g.stale = lane != SessionLane
	}
}

// NextSubscribe returns a packet id if a SUBSCRIBE should be sent now.
func (m *Machine[M]) NextSubscribe() (_ ident.PacketID, ok bool) {
	if !m.connected || m.subscribed || m.subscribing {
		return 0, false
	}
	m.subscribing = true
	return m.newID(), true
}

// Subscribed handles a SUBACK that has granted every filter.
func (m *Machine[M]) Subscribed() { m.subscribed = true }

// IsSubscribed reports whether the cluster has the subscription.
func (m *Machine[M]) IsSubscribed() bool { return m.subscribed }

// TakeLost returns how many messages were lost since the last call.
func (m *Machine[M]) TakeLost() (lost uint64) {
	lost, m.lost = m.lost, 0
	return lost
}

// Close stops handing out messages, and stops every grant by the deadline. Commits continue.
func (m *Machine[M]) Close(deadline time.Time) {
	m.closing = true
	m.abandonBuffered(func(*Item[M]) bool { return true })
	for _, g := range m.sortedGrants() {
		m.stop(g, deadline)
	}
}

// Closing reports whether Close was called.
func (m *Machine[M]) Closing() bool { return m.closing }

// Drained reports whether all commits are confirmed and all hooks have run.
func (m *Machine[M]) Drained() bool { return len(m.commitQueue)+len(m.commitsSent)+len(m.hooks) == 0 }

// Fail ends the machine, unless it has already ended. The stop hooks must still be run.
func (m *Machine[M]) Fail(cause error) {
	if m.err != nil {
		return
	}
	m.err = cause
	m.Disconnected()
	m.commitQueue = nil
	for _, g := range m.sortedGrants() {
		m.endGrant(g)
	}
}

// Err returns why the machine has ended, or nil.
func (m *Machine[M]) Err() error { return m.err }

// currentSerial returns the item's serial, or zero if the item was not delivered on this connection.
func (m *Machine[M]) currentSerial(item *Item[M]) extension.Serial {
	if item.connection != m.connection {
		return 0
	}
	return item.serial
}
