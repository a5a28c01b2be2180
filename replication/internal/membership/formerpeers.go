package membership

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// A node with an empty disk cannot tell whether it is new or has lost its data. Every member keeps calling every
// other member (watch.go), so the node listens for such a call for one of these times before it founds a cluster.
const (
	// listenOnLoopback covers five calls, which on one machine fail or succeed at once.
	listenOnLoopback = 5 * fastInterval
	// listenAloneOnLoopback is for a node without --join, which has nobody to ask. It outlasts the
	// 1.75 s that a member of an older release may take to notice that its only voter is gone, and dial it again.
	listenAloneOnLoopback = 2 * time.Second
	// listenOnNetwork also outlasts a call that began while this node's machine was down, and
	// takes three seconds to time out.
	listenOnNetwork = 5 * time.Second
)

func (m *Manager) listeningTime() time.Duration {
	host, _, _ := net.SplitHostPort(m.NodeFile.Self().Addr)
	switch {
	case m.EphemeralPort:
		return 0
	case host != "localhost" && !net.ParseIP(host).IsLoopback():
		return listenOnNetwork
	case len(m.Seeds) == 0:
		return listenAloneOnLoopback
	}
	return listenOnLoopback
}

func (m *Manager) takeForeignCall() (call peernet.ForeignCall, called bool) {
	if m.EphemeralPort { // Any call was meant for an earlier user of the port.
		return call, false
	}
	select {
	case call = <-m.Mux.ForeignCalls():
		return call, true
	default:
		return call, false
	}
}

// WatchForeignCalls stops a node that lost its disk and founded a cluster of its own because none of its former
// peers called in time. It returns an error when the first of them calls, and nil when ctx ends.
func (m *Manager) WatchForeignCalls(ctx context.Context, group *consensus.Group) error {
	var warned time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case call := <-m.Mux.ForeignCalls():
			switch {
			case call.Generation == m.NodeFile.Generation(): // The call came before this node joined the caller's cluster.
			case m.claimedBy(call) && len(group.Members()) == 1:
				if err := m.NodeFile.setClaimed(true); err != nil {
					m.Logger.Warn("cannot record that another cluster claims this node", "error", err)
				}
				return secondClusterError(call)
			case time.Since(warned) > time.Minute:
				warned = time.Now()
				m.Logger.Warn("refused a peer of another cluster", "peer", call.From.ID.Name(), "address", call.From.Addr)
			}
		}
	}
}

// checkUnclaimed fails the start of a node that WatchForeignCalls has stopped, if the other cluster still calls. The
// node would otherwise serve clients from each restart until the next call.
func (m *Manager) checkUnclaimed() error {
	if !m.NodeFile.current().Claimed {
		return nil
	}
	for timeout := time.After(m.listeningTime()); ; {
		select {
		case call := <-m.Mux.ForeignCalls():
			if m.claimedBy(call) {
				return secondClusterError(call)
			}
		case <-timeout:
			return m.NodeFile.setClaimed(false)
		}
	}
}

// claimedBy reports whether the calling cluster counts this node as a member, and this node was started without --join.
// A cluster that this node was restored or recovered from has no such claim.
func (m *Manager) claimedBy(call peernet.ForeignCall) bool {
	return call.To.Name() == m.NodeFile.Self().ID.Name() && len(m.Seeds) == 0 && !m.NodeFile.isFormerGeneration(call.Generation)
}

func secondClusterError(call peernet.ForeignCall) error {
	return fmt.Errorf("this node is a cluster of its own, but the cluster at %s has a member %q at this address: "+
		"move the data directory aside (what this node acknowledged is only there) and start with --join %[1]s", call.From.Addr, call.To.Name())
}
