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

// Discover returns once this node knows its cluster. If this node must bootstrap that, it returns the founding members.
func (m *Manager) Discover(ctx context.Context) ([]member.Membership, error) {
	if m.NodeFile.Generation() != 0 {
		if len(m.Seeds) == 0 {
			return nil, nil
		}
		// Another cluster may have taken over a seed's address. A node that knows peers still starts
		// and waits for them, and Run warns of that seed.
		if _, _, err := m.contactPeers(ctx); err != nil && len(m.NodeFile.peers()) == 0 {
			return nil, err
		}
		return m.NodeFile.info.Founders, nil
	}
	listenUntil := m.started.Add(m.listeningTime())
	if len(m.Seeds) == 0 && !m.EphemeralPort {
		m.Logger.Info("listening for former peers before starting a new cluster", "for", m.listeningTime())
	}
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		peers, unanswered, err := m.pollPeers(ctx)
		if err != nil {
			return nil, err
		}
		generation, err := existingCluster(peers)
		if err != nil {
			return nil, err
		}
		// The clock is read before the calls, so that a call which comes in time is never missed.
		listening := time.Until(listenUntil)
		if call, called := m.takeForeignCall(); called && generation == 0 {
			m.Logger.Info("a member of a cluster has called this node", "peer", call.From.ID.Name(), "address", call.From.Addr)
			m.NodeFile.Learn(call.From)
			generation = call.Generation
		}
		if generation != 0 {
			m.Logger.Info("found a cluster", "generation", generation.String())
			return nil, m.NodeFile.setGeneration(generation, nil)
		}
		if listening > 0 {
			pause = min(fastInterval, listening)
			continue
		}
		founders, agreed, err := m.agreeOnFounders(peers, unanswered)
		if err != nil {
			return nil, err
		}
		if agreed {
			return m.foundCluster(founders)
		}
		pause = fastInterval
	}
	return nil, context.Cause(ctx)
}

// pollPeers asks every node that is behind a seed or in the gossip for its status. unanswered lists the
// addresses that have not answered, or whose node is about to found a cluster of its own.
func (m *Manager) pollPeers(ctx context.Context) (peers []response, unanswered []string, _ error) {
	if len(m.Seeds) == 0 {
		return nil, nil, nil
	}
	seeds, answers, err := m.contactPeers(ctx)
	if err != nil {
		return nil, nil, err
	}
	self := m.NodeFile.Self()
	for id, p := range m.gossip.Alive() {
		if _, asked := answers[p.Addr]; asked || id == self.ID {
			continue
		}
		if resp, err := m.askStatus(ctx, p); err == nil {
			answers[p.Addr] = resp
		} else {
			unanswered = append(unanswered, p.Addr) // If the node is dead, the gossip drops it within seconds.
		}
	}
	answered, byID := map[string]bool{self.Addr: true}, map[member.ID]response{}
	for addr, resp := range answers {
		if resp.Peer.ID != self.ID {
			byID[resp.Peer.ID] = resp
		}
		if foundsAlone := resp.Expect == 0 && len(resp.Founders) > 0; !foundsAlone {
			answered[addr], answered[resp.Peer.Addr] = true, true
		}
	}
	for _, s := range seeds {
		unanswered = append(unanswered, s.unanswered(answered)...)
	}
	slices.Sort(unanswered)
	return slices.Collect(maps.Values(byID)), slices.Compact(unanswered), nil
}

func existingCluster(peers []response) (ident.Generation, error) {
	var first response
	for _, resp := range peers {
		switch {
		case resp.Generation == 0:
		case first.Generation == 0:
			first = resp
		case resp.Generation != first.Generation:
			return 0, fmt.Errorf("peers %s and %s belong to different clusters: --join must name the nodes of one",
				first.Peer.Addr, resp.Peer.Addr)
		}
	}
	return first.Generation, nil
}

// agreeOnFounders picks as founders the Expect lowest IDs among the nodes that have no cluster. agreed is true
// only on the lowest of them, once the others name the same founders. That node starts the cluster, and the
// others then find it like any existing cluster.
//
// A node names no founders while any address is unanswered. A member that is down or cut off looks just like a
// founder that has not started, so no timeout ends that wait.
func (m *Manager) agreeOnFounders(peers []response, unanswered []string) (founders []member.ID, agreed bool, err error) {
	self := m.NodeFile.Self().ID
	if len(m.Seeds) == 0 {
		return []member.ID{self}, true, nil
	}
	if m.Expect == 0 {
		m.logIfChanged(slog.LevelInfo, "waiting for a cluster to join", "to form a new one, give its nodes --expect")
		return nil, false, nil
	}
	founders = []member.ID{self}
	for _, resp := range peers {
		switch {
		case resp.Peer.ID.Name() == self.Name() && resp.Peer.ID < self: // Of two nodes with one name, the lower ID stays.
			return nil, false, fmt.Errorf("the node at %s is also named %q: give each node its own --node-id", resp.Peer.Addr, self.Name())
		case resp.Expect == m.Expect:
			founders = append(founders, resp.Peer.ID)
		case resp.Expect != 0:
			m.logIfChanged(slog.LevelWarn, "peer "+resp.Peer.ID.Name()+" expects another number of founders",
				fmt.Sprintf("it has --expect %d and this node --expect %d", resp.Expect, m.Expect))
		}
	}
	slices.Sort(founders)
	founders = slices.CompactFunc(founders, func(x, y member.ID) bool { return x.Name() == y.Name() })
	if len(founders) < m.Expect {
		m.founders.Store(nil)
		m.logIfChanged(slog.LevelInfo, "waiting for the other founders", fmt.Sprintf("%d of %d have met", len(founders), m.Expect))
		return nil, false, nil
	}
	if len(unanswered) > 0 {
		m.founders.Store(nil)
		m.logIfChanged(slog.LevelWarn, "not founding yet: a node that has not answered may be in a cluster already",
			"start the nodes at "+strings.Join(unanswered, ", ")+", or take them out of --join")
		return nil, false, nil
	}
	founders = founders[:m.Expect]
	m.founders.Store(&founders)
	dissent := slices.ContainsFunc(peers, func(resp response) bool {
		return slices.Contains(founders, resp.Peer.ID) && !slices.Equal(resp.Founders, founders)
	})
	return founders, founders[0] == self && !dissent, nil
}

func (m *Manager) foundCluster(founders []member.ID) ([]member.Membership, error) {
	members := make([]member.Membership, len(founders))
	for i, id := range founders {
		members[i] = member.Membership{ID: id, Voter: i < voterCount(len(founders))}
	}
	generation := ident.NewGeneration()
	m.Logger.Info("founding a cluster", "generation", generation.String(), "nodes", len(members))
	return members, m.NodeFile.setGeneration(generation, members)
}

// voterCount is odd, because one voter more would raise the quorum without tolerating more failures.
func voterCount(nodes int) int {
	n := min(nodes, limits.Voters)
	return n - 1 + n%2
}
