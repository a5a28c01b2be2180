package replication

import (
	"context"
	"log/slog"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/seam"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

func init() { seam.NewReplicator = newRaftless }

// raftless is what the simulation runs of a Replicator.
type raftless struct {
	*Replicator
	config seam.Config
}

func newRaftless(c seam.Config) seam.Replicator {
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
	return raftless{r, c}
}

func (s raftless) Origin() ident.Origin           { return s.shipper.Log().Origin() }
func (s raftless) Ship(ctx context.Context) error { return s.shipper.Run(ctx, s.config.Cluster) }
func (s raftless) Shipping() <-chan struct{}      { return s.shipper.Shipping() }
func (s raftless) Applied(applied state.Applied)  { s.applied(applied, s.config.Observer) }
func (s raftless) Restored(head state.Head)       { s.restored(head, s.config.Observer) }
