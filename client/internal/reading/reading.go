package reading

import (
	"errors"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// ErrSessionLost ends a machine whose session has gone while it was disconnected.
var ErrSessionLost = errors.New("the session has expired or was wiped, and what it was owed with it")

// Config sets up a Machine.
type Config struct {
	// Group is the pattern of the shared subscription, if there is one.
	Group string
	// Reset replaces any session that the client id has.
	Reset bool
	// HasHooks means that the program is told when a grant ends, and then expects what it has
	// not committed to come again.
	HasHooks bool
}

// connection counts a machine's connections, from 1.
type connection uint64

// Machine is not safe for concurrent use.
type Machine[M any] struct {
	config Config

	connection connection
	connected  bool
	// subscribed means that a SUBACK has come, and subscribing that this connection has asked for one.
	subscribed, subscribing bool
	lost                    uint64

	// unfinished has the messages that are neither committed nor given up.
	unfinished map[messageKey]*Item[M]
	// arrivals are this connection's deliveries, from the first that the program has not read.
	arrivals []arrival[M]
	pubacks  []ident.PacketID
	// handedOut counts, by lane, the messages that the program has read and not committed.
	handedOut map[Lane]int

	// commitQueue are to go in the next request, and asked are in the one that awaits its confirmation.
	commitQueue, commitsSent []*Item[M]
	// requestID is that request's packet id, or zero.
	requestID, lastID ident.PacketID
	// grantsKnown means that the notices of this connection's connect have come.
	grantsKnown bool
	// allLanesRevoked means that the group has taken all its lanes, perhaps for being stuck, and lively
	// that the program has since asked for work, which a request must tell.
	allLanesRevoked, signOfLifeDue bool

	grants map[Lane]*grant
	// hooks are owed in this order, and yielded are the grants to release.
	hooks     []Hook
	toRelease []*grant

	closing bool
	err     error
}

// New returns a machine that has not connected. The caller runs the start hook of Own.
func New[M any](config Config) *Machine[M] {
	own := &grant{lane: SessionLane, phase: active, started: config.Group == ""}
	return &Machine[M]{config: config, unfinished: map[messageKey]*Item[M]{}, handedOut: map[Lane]int{}, grants: map[Lane]*grant{SessionLane: own}}
}

// CleanStart reports whether the next CONNECT is to start a new session.
func (m *Machine[M]) CleanStart() bool { return m.config.Reset && !m.subscribed }

// Connected takes a CONNACK. lost is what retention has dropped of the session's messages.
func (m *Machine[M]) Connected(resumed bool, lost uint64) {
	if m.subscribed && !resumed {
		m.Fail(ErrSessionLost)
	}
	m.connection++
	m.connected, m.subscribing, m.grantsKnown, m.lost = m.err == nil, false, m.config.Group == "", m.lost+lost
}

// Disconnected forgets what the program has not read, which comes again, and asks once more
// for the commits whose confirmation it has missed.
func (m *Machine[M]) Disconnected() {
	m.connected, m.requestID = false, 0
	m.abandonBuffered(func(*Item[M]) bool { return true })
	m.pubacks = nil
	m.requeueCommits(func(*Item[M]) bool { return true })
	for lane, g := range m.grants {
		g.stale = lane != SessionLane
	}
}

// NextSubscribe gives the packet id of the SUBSCRIBE, if one is to be sent.
func (m *Machine[M]) NextSubscribe() (_ ident.PacketID, ok bool) {
	if !m.connected || m.subscribed || m.subscribing {
		return 0, false
	}
	m.subscribing = true
	return m.newID(), true
}

// Subscribed takes a SUBACK that has granted everything.
func (m *Machine[M]) Subscribed() { m.subscribed = true }

// IsSubscribed reports whether the session is owed what is published from now on.
func (m *Machine[M]) IsSubscribed() bool { return m.subscribed }

// TakeLost returns how many messages the program has not been told are lost.
func (m *Machine[M]) TakeLost() (lost uint64) {
	lost, m.lost = m.lost, 0
	return lost
}

// Close hands out nothing more, and stops every grant by the deadline. Commits go on.
func (m *Machine[M]) Close(deadline time.Time) {
	m.closing = true
	m.abandonBuffered(func(*Item[M]) bool { return true })
	for _, g := range m.sortedGrants() {
		m.stop(g, deadline)
	}
}

// Closing reports whether Close was called.
func (m *Machine[M]) Closing() bool { return m.closing }

// Drained reports whether no commit is pending and no hook is owed.
func (m *Machine[M]) Drained() bool { return len(m.commitQueue)+len(m.commitsSent)+len(m.hooks) == 0 }

// Fail ends the machine, unless it has ended. Only stop hooks are left to run.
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

// Err is why the machine has ended, or nil.
func (m *Machine[M]) Err() error { return m.err }

// currentSerial is how this connection names the item, or zero.
func (m *Machine[M]) currentSerial(item *Item[M]) extension.Serial {
	if item.connection != m.connection {
		return 0
	}
	return item.serial
}
