package membership

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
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
		if _, err := a.meet(ctx); err != nil && len(a.Directory.peers()) == 0 {
			return nil, err
		}
		return a.Directory.card.Founders, nil
	}
	listenUntil := a.started.Add(a.listeningTime())
	if len(a.Seeds) == 0 && !a.EphemeralPort {
		a.Logger.Info("listening for former peers before starting a new cluster", "for", a.listeningTime())
	}
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		peers, silent, err := a.askAround(ctx)
		if err != nil {
			return nil, err
		}
		generation, err := existingCluster(peers)
		if err != nil {
			return nil, err
		}
		// The time is read before the calls are, so that no call in time is missed.
		listening := time.Until(listenUntil)
		if call, called := a.pendingCall(); called && generation == 0 {
			a.Logger.Info("a member of a cluster has called this node", "peer", call.From.ID.Name(), "address", call.From.Addr)
			a.Directory.Learn(call.From)
			generation = call.Generation
		}
		if generation != 0 {
			a.Logger.Info("found a cluster", "generation", generation.String())
			return nil, a.Directory.adopt(generation, nil)
		}
		if listening > 0 {
			pause = min(eagerRound, listening)
			continue
		}
		founders, agreed, err := a.agreeOnFounders(peers, silent)
		if err != nil {
			return nil, err
		}
		if agreed {
			return a.found(founders)
		}
		pause = eagerRound
	}
	return nil, context.Cause(ctx)
}

// askAround asks every node that is behind a seed or in the gossip how it stands. silent lists
// the addresses that have not said that they are in no cluster and will found none alone.
func (a *Agent) askAround(ctx context.Context) (peers []description, silent []string, _ error) {
	if len(a.Seeds) == 0 {
		return nil, nil, nil
	}
	found, err := a.meet(ctx)
	if err != nil {
		return nil, nil, err
	}
	self := a.Directory.Self()
	for id, p := range a.gossip.Alive() {
		if _, asked := found.answers[p.Addr]; asked || id == self.ID {
			continue
		}
		if d, err := a.describe(ctx, p); err == nil {
			found.answers[p.Addr] = d
		} else {
			silent = append(silent, p.Addr) // If it is gone, the gossip drops it within seconds.
		}
	}
	answered, byID := map[string]bool{self.Addr: true}, map[member.ID]description{}
	for addr, d := range found.answers {
		if d.Peer.ID != self.ID {
			byID[d.Peer.ID] = d
		}
		if foundsAlone := d.Expect == 0 && len(d.Founders) > 0; !foundsAlone {
			answered[addr], answered[d.Peer.Addr] = true, true
		}
	}
	for _, s := range found.seeds {
		silent = append(silent, s.silent(answered)...)
	}
	slices.Sort(silent)
	return slices.Collect(maps.Values(byID)), slices.Compact(silent), nil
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
//
// A node names no founders while an address is silent. A member that is down or cut off
// looks just like a founder that has not started, so no timeout ends that wait.
func (a *Agent) agreeOnFounders(peers []description, silent []string) (founders []member.ID, agreed bool, err error) {
	self := a.Directory.Self().ID
	if len(a.Seeds) == 0 {
		return []member.ID{self}, true, nil
	}
	if a.Expect == 0 {
		a.note(slog.LevelInfo, "waiting for a cluster to join", "to form a new one, give its nodes --expect")
		return nil, false, nil
	}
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
	if len(silent) > 0 {
		a.founders.Store(nil)
		a.note(slog.LevelWarn, "not founding yet: a node that has not answered may be in a cluster already",
			"start the nodes at "+strings.Join(silent, ", ")+", or take them out of --join")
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
