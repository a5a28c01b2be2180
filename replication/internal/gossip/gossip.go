// Package gossip finds peers and tells which are alive, with memberlist. It
// decides nothing: only the leader changes who the members are.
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
	"github.com/braidmq/braidmq/replication/internal/link"
)

// Gossip is this node's part in the gossip.
type Gossip struct {
	list *memberlist.Memberlist
	log  *log.Logger
}

// A memberlist name is a whole Peer. Each run of a node is then a member of its
// own, so a new address never conflicts with an old one, and an address can be
// a DNS name although memberlist wants an IP.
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

// Start gossips as self over mux.
func Start(self member.Peer, mux *link.Mux, logger *slog.Logger) (*Gossip, error) {
	config := memberlist.DefaultLANConfig()
	config.Name = nameOf(self)
	config.RequireNodeNames = true
	config.Transport = newTransport(mux)
	config.DisableTcpPings = true // packets go over TCP already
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

// Join exchanges all that is known with a peer. Nothing else mends a gossip that
// a partition has split.
func (g *Gossip) Join(p member.Peer) error {
	_, err := g.list.Join([]string{nameOf(p) + "/" + placeholder.String()})
	return err
}

// Ping reports whether a peer answers within the time of one probe.
func (g *Gossip) Ping(p member.Peer) bool {
	_, err := g.list.Ping(nameOf(p), placeholder)
	return err == nil
}

// Alive returns the latest run of each node that is not known to be dead, this one included.
func (g *Gossip) Alive() map[member.ID]member.Peer {
	alive := map[member.ID]member.Peer{}
	for _, node := range g.list.Members() {
		if p, err := peerOf(node.Name); err == nil && p.Boot >= alive[p.ID].Boot {
			alive[p.ID] = p
		}
	}
	return alive
}

// Close tells the peers that this node is going, as far as that is quick, and stops.
func (g *Gossip) Close() error {
	_ = g.list.Leave(500 * time.Millisecond) // those who miss it find out by probing
	// Shutdown does not wait for a probe, and the logger is not this node's to use once it has stopped.
	defer g.log.SetOutput(io.Discard)
	return g.list.Shutdown()
}
