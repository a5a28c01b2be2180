package replication

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

// Simulated is one run of a node's origin log and shipper under --ack quorum, without Raft. The
// simulation in mqttbridge/internal/simulation takes Raft's place.
type Simulated struct {
	*writer
	config SimulatedConfig
}

// SimulatedConfig gives a Simulated its store, and everything that would make a run differ from the last.
type SimulatedConfig struct {
	Node        string
	Store       *store.Store
	Wall        func() time.Time
	Incarnation func() ident.Incarnation
	Observer    Observer
	Cluster     SimulatedCluster
}

// SimulatedCluster is what takes Raft's place.
type SimulatedCluster interface {
	// DialLeader connects to the leader. The connection closes when ctx ends.
	DialLeader(ctx context.Context) (net.Conn, error)
	// AwaitApplied waits until this node has applied index.
	AwaitApplied(ctx context.Context, index ident.Index) error
}

// NewSimulated begins a new origin. It starts no goroutine.
func NewSimulated(c SimulatedConfig) *Simulated {
	w := newWriter(c.Store, c.Wall, slog.New(slog.DiscardHandler))
	w.shipper = shipper.New(shipper.Config{
		Node: c.Node, Origins: c.Store, Logger: w.logger, IsIsland: func() bool { return false },
		NewLog: func(origin ident.Origin) *originlog.Log {
			origin.Incarnation = c.Incarnation()
			return originlog.InMemory(origin, w.versions)
		},
	})
	return &Simulated{w, c}
}

// Origin returns the origin that the node writes as now.
func (s *Simulated) Origin() ident.Origin { return s.origin() }

// Ship runs the shipper until ctx ends.
func (s *Simulated) Ship(ctx context.Context) error {
	return s.shipper.Run(ctx, dialingCluster{s.config.Cluster})
}

// Shipping is closed once the shipper has sealed the node's earlier runs.
func (s *Simulated) Shipping() <-chan struct{} { return s.shipper.CaughtUp() }

// Applied must be called after each commit that the store applies.
func (s *Simulated) Applied(applied state.Applied) { s.applied(applied, s.config.Observer) }

// Restored must be called after each snapshot that the store installs.
func (s *Simulated) Restored(head state.Head) { s.installed(head, s.config.Observer) }

type dialingCluster struct{ SimulatedCluster }

func (c dialingCluster) OpenStream(ctx context.Context) (*forward.Stream, error) {
	conn, err := c.DialLeader(ctx)
	if err != nil {
		return nil, err
	}
	return forward.Open(conn), nil
}
