// Package membership makes a node a member of a cluster, and lets the leader add, promote and remove members.
//
// Start at Manager. Discover (discover.go) finds the node's cluster or founds one. Run then keeps the node in
// the gossip (contact.go) and asks the leader to add it (join.go). removal.go removes members, watch.go notices when a
// member's process ends, and formerpeers.go keeps a node that has lost its disk from starting a second cluster.
// Nodes ask each other for all this with the requests in control.go. NodeFile holds what the node must remember across
// restarts.
package membership

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/gossip"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// Run repeats its checks at slowInterval, or at fastInterval while the node has no leader or is not a member.
const (
	fastInterval = 200 * time.Millisecond
	slowInterval = time.Second
)

// Config sets up a Manager.
type Config struct {
	NodeFile *NodeFile
	Mux      *peernet.Mux
	// Seeds are the addresses of --join.
	Seeds []string
	// Expect is how many nodes found a new cluster together. If it is zero, a node with Seeds can only join one.
	Expect int
	// EphemeralPort says that no former peer can know this node's port.
	EphemeralPort bool
	// CaughtUp reports whether this node has applied what the cluster has committed.
	CaughtUp func() bool
	Now      func() time.Time
	// HasUnshipped reports whether this node may have acknowledged messages that only it has. The
	// cluster then takes the node back even if it was removed.
	HasUnshipped func() bool
	// VolatileOrigin returns this node's origin if its entries end with the process, and otherwise zero.
	VolatileOrigin func() ident.Incarnation
	Logger         *slog.Logger
}

// Manager manages the membership of one node, and answers the control requests of its peers.
type Manager struct {
	Config
	started time.Time
	gossip  *gossip.Gossip
	group   atomic.Pointer[consensus.Group]
	// founders lists the nodes that this node would found a cluster with, including itself.
	founders        atomic.Pointer[[]member.ID]
	changingMembers sync.Mutex
	adding          atomic.Bool
	// stopRequested ends when the leader tells this node to stop. leaving is set once the
	// node has asked to be removed, and left once that is committed.
	stopRequested context.Context
	requestStop   context.CancelFunc
	leaving, left atomic.Bool
	watchers      sync.Map // member.ID → *watcher
	pings         singleflight.Group
	pinging       sync.WaitGroup
	report        atomic.Pointer[func() member.Report]
	lastLogged    map[string]string
	keyWarnings   rate.Sometimes
}

// Start begins to gossip and to answer peers. It fails if another cluster still claims this node.
func Start(config Config) (_ *Manager, err error) {
	m := &Manager{Config: config, started: time.Now(), lastLogged: map[string]string{}, keyWarnings: rate.Sometimes{Interval: time.Minute}}
	if err := m.checkUnclaimed(); err != nil {
		return nil, err
	}
	if m.gossip, err = gossip.Start(config.NodeFile.Self(), config.Mux, config.Logger); err != nil {
		return nil, err
	}
	if len(config.Seeds) == 0 {
		m.founders.Store(&[]member.ID{config.NodeFile.Self().ID})
	}
	m.stopRequested, m.requestStop = context.WithCancel(context.Background())
	config.Mux.Handle(peernet.Control, m.serveControl)
	return m, nil
}

// Run keeps this node a member and in contact with its peers until ctx ends. On the leader it also promotes
// members to voters. It fails if the cluster refuses the node for good.
func (m *Manager) Run(ctx context.Context, group *consensus.Group) error {
	m.group.Store(group)
	var calling sync.WaitGroup
	defer calling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calling.Go(func() { m.watchMembers(ctx, group.Members, group.SetGone) })

	self := m.NodeFile.Self().ID
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		if _, _, err := m.contactPeers(ctx); err != nil {
			m.logIfChanged(slog.LevelWarn, "a --join address is not a peer", err.Error())
		}
		leader := group.Leader()
		pause = slowInterval
		switch {
		case leader == "" || !group.IsMember(self):
			pause = fastInterval
			if err := m.askToJoin(ctx); err != nil {
				return err
			}
		case leader == self:
			m.promoteCaughtUp(ctx, group)
		}
		if leader != "" {
			alive := m.gossip.Alive()
			m.NodeFile.forgetPeers(func(id member.ID, _ member.Peer) bool {
				_, isAlive := alive[id]
				return !isAlive && !group.IsMember(id)
			})
		}
		if err := m.NodeFile.save(); err != nil {
			m.logIfChanged(slog.LevelWarn, "cannot save the peers' addresses", err.Error())
		}
	}
	return nil
}

// Close stops the gossip, and saves the peers' addresses.
func (m *Manager) Close() error {
	defer m.pinging.Wait()
	return errors.Join(m.gossip.Close(), m.NodeFile.save())
}

// Alive reports whether the gossip lists a node as alive.
func (m *Manager) Alive(id member.ID) bool {
	_, alive := m.gossip.Alive()[id]
	return alive
}

// Ping reports whether the node with this name answers. Concurrent callers share one ping, because all the devices of a
// dead node reconnect at once.
func (m *Manager) Ping(name string) bool {
	answered, _, _ := m.pings.Do(name, func() (any, error) {
		for id, p := range m.gossip.Alive() {
			if id.Name() == name && m.pingUnlessGone(p) {
				return true, nil
			}
		}
		return false, nil
	})
	return answered.(bool)
}

func (m *Manager) pingUnlessGone(p member.Peer) bool {
	gone, changed := m.isGone(p.ID)
	if gone {
		return false
	}
	answered := make(chan bool, 1)
	m.pinging.Go(func() { answered <- m.gossip.Ping(p) })
	select {
	case ok := <-answered:
		return ok
	case <-changed:
		return false
	}
}

// Members returns the configured members, sorted by ID, each with its address and whether it is alive.
func (m *Manager) Members(configured []member.Membership) (members []member.Member) {
	alive := m.gossip.Alive()
	for _, s := range configured {
		_, isAlive := alive[s.ID]
		members = append(members, member.Member{Membership: s, Addr: m.NodeFile.Addr(s.ID), Alive: isAlive})
	}
	slices.SortFunc(members, func(x, y member.Member) int { return cmp.Compare(x.ID, y.ID) })
	return members
}

func (m *Manager) logIfChanged(level slog.Level, message, detail string) {
	if m.lastLogged[message] != detail {
		m.lastLogged[message] = detail
		m.Logger.Log(context.Background(), level, message, "detail", detail)
	}
}
