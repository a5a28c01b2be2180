// Package seam lets the simulation in mqttbridge/internal/simulation run a node's origin
// log and shipper without Raft. Go lets no one package import both those and the sessions,
// and an exported constructor in replication would be promised for good.
package seam

import (
	"context"
	"net"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
)

// NewReplicator is set by package replication.
var NewReplicator func(Config) Replicator

// Config sets up one run of a node under --ack quorum.
type Config struct {
	Node        string
	Store       *store.Store
	Wall        func() time.Time
	Incarnation func() ident.Incarnation
	Observer    interface {
		Applied(state.Applied)
		Interrupted(cause error)
	}
	Cluster interface {
		DialLeader(context.Context) (net.Conn, error)
		AwaitApplied(context.Context, ident.Index) error
	}
}

// Replicator is a replication.Replicator whose user takes the place of Raft.
type Replicator interface {
	Append(ctx context.Context, e entry.Entry, acknowledge func()) error
	NewEpoch(previous ident.Epoch) ident.Epoch
	// Origin is the current one.
	Origin() ident.Origin
	// Ship runs the shipper, and Shipping is closed once that has sealed the earlier runs.
	Ship(context.Context) error
	Shipping() <-chan struct{}
	// Applied and Restored follow the store's Apply and Install.
	Applied(state.Applied)
	Restored(state.Head)
}
