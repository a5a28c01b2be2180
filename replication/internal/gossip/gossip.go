// Package gossip uses memberlist to find peers and to tell which are alive. It decides nothing: only the Raft leader
// changes the membership. Read package raftnet's documentation before upgrading memberlist.
package gossip

import (
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/url"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// Gossip is this node's memberlist instance.
type Gossip struct {
	list *memberlist.Memberlist
	log  *log.Logger
}

// nameFormat encodes a whole Peer as a memberlist name. Each run of a node is then a separate member, so a new address
// never conflicts with an old one. It also lets an address be a DNS name, although memberlist wants an IP address.
const nameFormat = "%s %d %s"

func nameOf(p member.Peer) string {
	return fmt.Sprintf(nameFormat, p.ID, p.Boot, url.QueryEscape(p.Addr))
}

func peerOf(name string) (p member.Peer, err error) {
	if _, err := fmt.Sscanf(name, nameFormat, (*string)(&p.ID), &p.Boot, &p.Addr); err != nil {
		return p, fmt.Errorf("gossip name %q: %w", name, err)
	}
	p.Addr, err = url.QueryUnescape(p.Addr)
	return p, err
}

// Start begins to gossip as self, over mux.
func Start(self member.Peer, mux *peernet.Mux, logger *slog.Logger) (*Gossip, error) {
	config := memberlist.DefaultLANConfig()
	config.Name = nameOf(self)
	config.RequireNodeNames = true
	config.Transport = newTransport(mux)
	config.DisableTcpPings = true // Packets go over TCP already.
	config.ProbeInterval = 600 * time.Millisecond
	config.ProbeTimeout = 300 * time.Millisecond
	config.SuspicionMaxTimeoutMult = 2
	config.AwarenessMaxMultiplier = 3
	config.TCPTimeout = 3 * time.Second
	config.EnableCompression = false
	config.Logger = slog.NewLogLogger(logger.With("part", "memberlist").Handler(), slog.LevelDebug)
	list, err := memberlist.Create(config)
	if err != nil {
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	return &Gossip{list, config.Logger}, nil
}

// Join exchanges the full gossip state with a peer. It is the only way to reunite nodes that a partition has separated.
func (g *Gossip) Join(p member.Peer) error {
	_, err := g.list.Join([]string{nameOf(p) + "/" + placeholder.String()})
	return err
}

// Ping reports whether a peer answers within the time of one probe.
func (g *Gossip) Ping(p member.Peer) bool {
	_, err := g.list.Ping(nameOf(p), placeholder)
	return err == nil
}

// Alive returns the latest run of each node that is not known to be dead, including this node.
func (g *Gossip) Alive() map[member.ID]member.Peer {
	alive := map[member.ID]member.Peer{}
	for _, node := range g.list.Members() {
		if p, err := peerOf(node.Name); err == nil && p.Boot >= alive[p.ID].Boot {
			alive[p.ID] = p
		}
	}
	return alive
}

// Close spends a short time telling the peers that this node is leaving, and then stops the gossip.
func (g *Gossip) Close() error {
	_ = g.list.Leave(500 * time.Millisecond) // Peers that miss this find out by probing.
	// Shutdown does not wait for a probe, which must not write to the logger after the node has stopped.
	defer g.log.SetOutput(io.Discard)
	return g.list.Shutdown()
}
