package membership

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/member"
	"github.com/braidmq/braidmq/internal/wake"
)

// Discover returns once this node knows which cluster it belongs to. If it is
// the one to start that cluster, it returns the founders' seats.
func (a *Agent) Discover(ctx context.Context) ([]member.Seat, error) {
	if a.Directory.Generation() != 0 {
		if len(a.Seeds) == 0 {
			return nil, nil
		}
		// A seed may name an address that another cluster has taken over. A node with peers waits
		// for them, and Run warns of the seed.
		if err := a.meet(ctx); err != nil && len(a.Directory.peers()) == 0 {
			return nil, err
		}
		return a.Directory.card.Founders, nil
	}
	if len(a.Seeds) == 0 {
		return a.found([]member.ID{a.Directory.Self().ID})
	}
	for pause := time.Duration(0); wake.After(ctx, pause); pause = eagerRound {
		if err := a.meet(ctx); err != nil {
			return nil, err
		}
		peers := a.describeAll(ctx)
		generation, err := existingCluster(peers)
		if err != nil {
			return nil, err
		}
		if generation != 0 {
			a.Logger.Info("found a cluster", "generation", generation.String())
			return nil, a.Directory.adopt(generation, nil)
		}
		founders, agreed, err := a.agreeOnFounders(peers)
		if err != nil {
			return nil, err
		}
		if agreed {
			return a.found(founders)
		}
	}
	return nil, context.Cause(ctx)
}

func (a *Agent) describeAll(ctx context.Context) []description {
	var peers []description
	for id, p := range a.gossip.Alive() {
		if id == a.Directory.Self().ID {
			continue
		}
		if d, err := a.describe(ctx, p); err == nil {
			peers = append(peers, d)
		}
	}
	return peers
}

func existingCluster(peers []description) (ident.Generation, error) {
	var first description
	for _, d := range peers {
		switch {
		case d.Generation == 0:
		case first.Generation == 0:
			first = d
		case d.Generation != first.Generation:
			return 0, fmt.Errorf("peers %s and %s belong to different clusters: --join must name the nodes of one",
				first.Peer.Addr, d.Peer.Addr)
		}
	}
	return first.Generation, nil
}

// agreeOnFounders picks the Expect lowest IDs among the nodes that know no
// cluster. The lowest of them starts the cluster once the others name the same
// founders, and they then find it like any cluster.
func (a *Agent) agreeOnFounders(peers []description) (founders []member.ID, agreed bool, err error) {
	if a.Expect == 0 {
		a.note(slog.LevelInfo, "waiting for a cluster to join", "to form a new one, give its nodes --expect")
		return nil, false, nil
	}
	self := a.Directory.Self().ID
	founders = []member.ID{self}
	for _, d := range peers {
		switch {
		case d.Peer.ID.Name() == self.Name() && d.Peer.ID < self: // of two namesakes, one stays
			return nil, false, fmt.Errorf("the node at %s is also named %q: give each node its own --node-id", d.Peer.Addr, self.Name())
		case d.Expect == a.Expect:
			founders = append(founders, d.Peer.ID)
		case d.Expect != 0:
			a.note(slog.LevelWarn, "peer "+d.Peer.ID.Name()+" expects another number of founders",
				fmt.Sprintf("it has --expect %d and this node --expect %d", d.Expect, a.Expect))
		}
	}
	slices.Sort(founders)
	founders = slices.CompactFunc(founders, func(x, y member.ID) bool { return x.Name() == y.Name() })
	if len(founders) < a.Expect {
		a.founders.Store(nil)
		a.note(slog.LevelInfo, "waiting for the other founders", fmt.Sprintf("%d of %d have met", len(founders), a.Expect))
		return nil, false, nil
	}
	founders = founders[:a.Expect]
	a.founders.Store(&founders)
	dissent := slices.ContainsFunc(peers, func(d description) bool {
		return slices.Contains(founders, d.Peer.ID) && !slices.Equal(d.Founders, founders)
	})
	return founders, founders[0] == self && !dissent, nil
}

func (a *Agent) found(founders []member.ID) ([]member.Seat, error) {
	seats := make([]member.Seat, len(founders))
	for i, id := range founders {
		seats[i] = member.Seat{ID: id, Voter: i < votersAmong(len(founders))}
	}
	generation := ident.NewGeneration()
	a.Logger.Info("founding a cluster", "generation", generation.String(), "nodes", len(seats))
	return seats, a.Directory.adopt(generation, seats)
}

// votersAmong is odd, since one voter more would raise the quorum and survive no more failures.
func votersAmong(nodes int) int {
	n := min(nodes, limits.Voters)
	return n - 1 + n%2
}
