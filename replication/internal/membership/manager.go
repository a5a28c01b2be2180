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
	eagerRound   = 200 * time.Millisecond
	settledRound = time.Second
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
	// seating allows one change of seats at a time.
	seating sync.Mutex
	adding  atomic.Bool
	// dismissed ends when the leader tells this node to go.
	dismissed           context.Context
	dismiss             context.CancelFunc
	resigning, resigned atomic.Bool
	pings               singleflight.Group
	report              atomic.Pointer[func() member.Report]
	// noted keeps a standing condition from being logged every round.
	noted       map[string]string
	keyWarnings rate.Sometimes
}

// Start begins to gossip and to answer peers.
func Start(config Config) (_ *Agent, err error) {
	a := &Agent{Config: config, started: time.Now(), noted: map[string]string{}, keyWarnings: rate.Sometimes{Interval: time.Minute}}
	if err := a.checkUnclaimed(); err != nil {
		return nil, err
	}
	if a.gossip, err = gossip.Start(config.Directory.Self(), config.Mux, config.Logger); err != nil {
		return nil, err
	}
	if len(config.Seeds) == 0 {
		a.founders.Store(&[]member.ID{config.Directory.Self().ID})
	}
	a.dismissed, a.dismiss = context.WithCancel(context.Background())
	config.Mux.Handle(link.Control, a.answer)
	return a, nil
}

// Run keeps this node seated and in touch until ctx ends. It fails if the
// cluster refuses the node for good.
func (a *Agent) Run(ctx context.Context, group *consensus.Group) error {
	a.group.Store(group)
	var calling sync.WaitGroup
	defer calling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calling.Go(func() { a.callMembers(ctx, group) })

	self := a.Directory.Self().ID
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		if _, err := a.meet(ctx); err != nil {
			a.note(slog.LevelWarn, "a --join address is not a peer", err.Error())
		}
		leader := group.Leader()
		pause = settledRound
		switch {
		case leader == "" || !group.Seated(self):
			pause = eagerRound
			if err := a.askForSeat(ctx); err != nil {
				return err
			}
		case leader == self:
			a.promote(ctx, group)
		}
		if leader != "" {
			a.forgetDeparted(group)
		}
		if err := a.Directory.save(); err != nil {
			a.note(slog.LevelWarn, "cannot save the peers' addresses", err.Error())
		}
	}
	return nil
}

func (a *Agent) forgetDeparted(group *consensus.Group) {
	alive := a.gossip.Alive()
	for id := range a.Directory.peers() {
		if _, isAlive := alive[id]; !isAlive && !group.Seated(id) {
			a.Directory.forget(id)
		}
	}
}

// Close stops the gossip.
func (a *Agent) Close() error { return errors.Join(a.gossip.Close(), a.Directory.save()) }

// Alive reports whether a node is not known to be dead.
func (a *Agent) Alive(id member.ID) bool {
	_, alive := a.gossip.Alive()[id]
	return alive
}

// Answers asks the node with this name, now, whether it is there. Callers share
// one question, since all the devices of a dead node come at once.
func (a *Agent) Answers(name string) bool {
	answered, _, _ := a.pings.Do(name, func() (any, error) {
		for id, p := range a.gossip.Alive() {
			if id.Name() == name && a.gossip.Ping(p) {
				return true, nil
			}
		}
		return false, nil
	})
	return answered.(bool)
}

// Members lists the seats by name, with what this node knows of each.
func (a *Agent) Members(seats []member.Seat) (members []member.Member) {
	alive := a.gossip.Alive()
	for _, seat := range seats {
		_, isAlive := alive[seat.ID]
		members = append(members, member.Member{Seat: seat, Addr: a.Directory.Addr(seat.ID), Alive: isAlive})
	}
	slices.SortFunc(members, func(x, y member.Member) int { return cmp.Compare(x.ID, y.ID) })
	return members
}

func (a *Agent) note(level slog.Level, message, detail string) {
	if a.noted[message] != detail {
		a.noted[message] = detail
		a.Logger.Log(context.Background(), level, message, "detail", detail)
	}
}
