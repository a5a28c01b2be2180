package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// contactPeers asks each seed and known peer that is missing from the gossip for its status, and joins it to the
// gossip. It returns the answers by address, and fails only if a seed is of another cluster and no peer is alive.
func (m *Manager) contactPeers(ctx context.Context) (seeds []seed, answers map[string]response, _ error) {
	answers = map[string]response{}
	alive := m.gossip.Alive()
	inGossip := map[string]bool{}
	for _, p := range alive {
		m.NodeFile.Learn(p)
		inGossip[p.Addr] = true
	}
	targets := map[string]bool{} // The value says whether the address is a seed's.
	for id, p := range m.NodeFile.peers() {
		if alive[id] != p {
			targets[p.Addr] = false
		}
	}
	if group := m.group.Load(); group == nil || group.Leader() == "" || len(targets) > 0 || len(alive) < len(group.Members()) {
		seeds = resolve(ctx, m.Seeds)
	}
	for _, s := range seeds {
		for _, addr := range s.addrs {
			if !inGossip[addr] {
				targets[addr] = true
			}
		}
	}

	var (
		asking                 sync.WaitGroup
		mu                     sync.Mutex
		otherCluster, otherKey error
	)
	for addr, isSeed := range targets {
		asking.Go(func() {
			resp, err := m.askStatus(ctx, member.Peer{Addr: addr})
			answered := err == nil
			if answered && resp.Peer != alive[resp.Peer.ID] {
				err = m.gossip.Join(resp.Peer)
			}
			mu.Lock()
			defer mu.Unlock()
			if answered {
				answers[addr] = resp
			}
			switch other, isOther := errors.AsType[peernet.OtherClusterError](err); {
			case isSeed && isOther && !m.NodeFile.isFormerGeneration(other.Generation):
				otherCluster = err
			case errors.Is(err, peernet.ErrOtherKey):
				otherKey = err
			case err != nil:
				m.Logger.Debug("cannot meet a peer", "address", addr, "error", err)
			}
		})
	}
	asking.Wait()
	if otherKey != nil { // This is not fatal, because it may be the peer that has the wrong key.
		m.keyWarnings.Do(func() {
			m.Logger.Warn("cannot meet a peer: give every node the same --cluster-key-file", "error", otherKey)
		})
	}
	if otherCluster != nil && len(m.gossip.Alive()) == 1 {
		return nil, nil, fmt.Errorf("%w: fix --join, or give this node a new data directory to join that cluster", otherCluster)
	}
	return seeds, answers, nil
}

// seed is one entry of --join, with the addresses that its name resolves to: many for a Kubernetes headless service.
type seed struct {
	name  string
	addrs []string
}

func resolve(ctx context.Context, names []string) []seed {
	seeds := make([]seed, len(names))
	for i, name := range names {
		seeds[i].name = name
		host, port, _ := net.SplitHostPort(name)
		ips, _ := net.DefaultResolver.LookupHost(ctx, host)
		for _, ip := range ips {
			seeds[i].addrs = append(seeds[i].addrs, net.JoinHostPort(ip, port))
		}
	}
	return seeds
}

// unanswered returns the addresses that must still answer before every node behind the seed has been heard.
// answered holds the addresses at which nodes have answered, and the addresses that those nodes advertise.
func (s seed) unanswered(answered map[string]bool) []string {
	switch {
	case answered[s.name]: // The name is one node's own, whatever other addresses it has.
		return nil
	case len(s.addrs) == 0:
		return []string{s.name + " (no such name)"}
	}
	// A name with IPv4 and IPv6 addresses lists each node twice, and the node may listen on one only.
	var v4, v6 []string
	for _, addr := range s.addrs {
		if parsed, err := netip.ParseAddrPort(addr); err == nil && parsed.Addr().Unmap().Is4() {
			v4 = append(v4, addr)
		} else {
			v6 = append(v6, addr)
		}
	}
	isUnanswered := func(addr string) bool { return !answered[addr] }
	for _, family := range [][]string{v4, v6} {
		if len(family) >= max(len(v4), len(v6)) && !slices.ContainsFunc(family, isUnanswered) {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(s.addrs), func(addr string) bool { return answered[addr] })
}
