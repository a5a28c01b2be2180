// Package membership is how a node comes to belong to a cluster: it founds or
// finds one, asks for a seat, and, as leader, gives seats to others.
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

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/gossip"
	"github.com/braidmq/braidmq/replication/internal/link"
)

// How often an agent looks around: often while it has no seat or no leader.
const (
	fastInterval = 200 * time.Millisecond
	slowInterval = time.Second
)

// Config sets up an Agent.
type Config struct {
	Directory *Directory
	Mux       *link.Mux
	// Seeds are addresses at which peers may be found.
	Seeds []string
	// Expect is how many nodes found a new cluster, or zero to found none with others.
	Expect int
	// EphemeralPort says that the system chose this node's port, so no former peer can know it.
	EphemeralPort bool
	// CaughtUp reports whether this node has applied what the cluster has committed.
	CaughtUp func() bool
	Now      func() time.Time
	// Owes reports whether this node may have acknowledged what only it has. It is then
	// taken back even if it was removed.
	Owes   func() bool
	Logger *slog.Logger
}

// Agent speaks for one node.
type Agent struct {
	Config
	started time.Time
	gossip  *gossip.Gossip
	group   atomic.Pointer[consensus.Group]
	// founders is who this node would found a cluster with.
	founders atomic.Pointer[[]member.ID]
	// changingMembers allows one change of seats at a time.
	changingMembers sync.Mutex
	adding          atomic.Bool
	// stopRequested ends when the leader tells this node to go.
	stopRequested context.Context
	requestStop   context.CancelFunc
	leaving, left atomic.Bool
	pings         singleflight.Group
	report        atomic.Pointer[func() member.Report]
	// lastLogged keeps a standing condition from being logged every round.
	lastLogged  map[string]string
	keyWarnings rate.Sometimes
}

// Start begins to gossip and to answer peers.
func Start(config Config) (_ *Agent, err error) {
	m := &Agent{Config: config, started: time.Now(), lastLogged: map[string]string{}, keyWarnings: rate.Sometimes{Interval: time.Minute}}
	if err := m.checkUnclaimed(); err != nil {
		return nil, err
	}
	if m.gossip, err = gossip.Start(config.Directory.Self(), config.Mux, config.Logger); err != nil {
		return nil, err
	}
	if len(config.Seeds) == 0 {
		m.founders.Store(&[]member.ID{config.Directory.Self().ID})
	}
	m.stopRequested, m.requestStop = context.WithCancel(context.Background())
	config.Mux.Handle(link.Control, m.serveControl)
	return m, nil
}

// Run keeps this node seated and in touch until ctx ends. It fails if the
// cluster refuses the node for good.
func (m *Agent) Run(ctx context.Context, group *consensus.Group) error {
	m.group.Store(group)
	var calling sync.WaitGroup
	defer calling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calling.Go(func() { m.connectToMembers(ctx, group) })

	self := m.Directory.Self().ID
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		if _, err := m.contactPeers(ctx); err != nil {
			m.logIfChanged(slog.LevelWarn, "a --join address is not a peer", err.Error())
		}
		leader := group.Leader()
		pause = slowInterval
		switch {
		case leader == "" || !group.Seated(self):
			pause = fastInterval
			if err := m.askToJoin(ctx); err != nil {
				return err
			}
		case leader == self:
			m.promoteCaughtUp(ctx, group)
		}
		if leader != "" {
			m.forgetRemovedPeers(group)
		}
		if err := m.Directory.save(); err != nil {
			m.logIfChanged(slog.LevelWarn, "cannot save the peers' addresses", err.Error())
		}
	}
	return nil
}

func (m *Agent) forgetRemovedPeers(group *consensus.Group) {
	alive := m.gossip.Alive()
	for id := range m.Directory.peers() {
		if _, isAlive := alive[id]; !isAlive && !group.Seated(id) {
			m.Directory.forget(id)
		}
	}
}

// Close stops the gossip.
func (m *Agent) Close() error { return errors.Join(m.gossip.Close(), m.Directory.save()) }

// Alive reports whether a node is not known to be dead.
func (m *Agent) Alive(id member.ID) bool {
	_, alive := m.gossip.Alive()[id]
	return alive
}

// Answers asks the node with this name, now, whether it is there. Callers share
// one question, since all the devices of a dead node come at once.
func (m *Agent) Answers(name string) bool {
	answered, _, _ := m.pings.Do(name, func() (any, error) {
		for id, p := range m.gossip.Alive() {
			if id.Name() == name && m.gossip.Ping(p) {
				return true, nil
			}
		}
		return false, nil
	})
	return answered.(bool)
}

// Members lists the seats by name, with what this node knows of each.
func (m *Agent) Members(configured []member.Seat) (members []member.Member) {
	alive := m.gossip.Alive()
	for _, s := range configured {
		_, isAlive := alive[s.ID]
		members = append(members, member.Member{Seat: s, Addr: m.Directory.Addr(s.ID), Alive: isAlive})
	}
	slices.SortFunc(members, func(x, y member.Member) int { return cmp.Compare(x.ID, y.ID) })
	return members
}

func (m *Agent) logIfChanged(level slog.Level, message, detail string) {
	if m.lastLogged[message] != detail {
		m.lastLogged[message] = detail
		m.Logger.Log(context.Background(), level, message, "detail", detail)
	}
}
