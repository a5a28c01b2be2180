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
	*Replicator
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

// dialingCluster makes a shipper.Cluster of a SimulatedCluster.
type dialingCluster struct{ SimulatedCluster }

func (c dialingCluster) OpenStream(ctx context.Context) (*forward.Stream, error) {
	conn, err := c.DialLeader(ctx)
	if err != nil {
		return nil, err
	}
	return forward.Open(conn), nil
}

// NewSimulated starts no goroutine.
func NewSimulated(c SimulatedConfig) *Simulated {
	r := &Replicator{splitter: originlog.NewSplitter(), config: Config{Store: c.Store, Logger: slog.New(slog.DiscardHandler)}}
	r.reckoning.wall, r.reckoning.carried = c.Wall, c.Store.Now
	r.clock = ident.NewClock(r.reckoning.now)
	r.clock.Observe(c.Store.Head().Version)
	r.shipper = shipper.New(shipper.Config{
		Node: c.Node, Origins: c.Store, Logger: r.config.Logger, IsIsland: func() bool { return false },
		NewLog: func(origin ident.Origin) *originlog.Log {
			origin.Incarnation = c.Incarnation()
			return originlog.InMemory(origin, r.clock)
		},
	})
	return &Simulated{r, c}
}

// Origin returns the origin that the node writes as now.
func (s *Simulated) Origin() ident.Origin { return s.shipper.Log().Origin() }

// Ship runs the shipper until ctx ends.
func (s *Simulated) Ship(ctx context.Context) error {
	return s.shipper.Run(ctx, dialingCluster{s.config.Cluster})
}

// Shipping is closed once the shipper has sealed the node's earlier runs.
func (s *Simulated) Shipping() <-chan struct{} { return s.shipper.Shipping() }

// Applied must follow each of the store's applies.
func (s *Simulated) Applied(applied state.Applied) { s.applied(applied, s.config.Observer) }

// Restored must follow each snapshot that the store installs.
func (s *Simulated) Restored(head state.Head) { s.restored(head, s.config.Observer) }
