package replication

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/peernet"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

// Files in the data directory.
const (
	raftFile     = "raft.db"
	identityFile = "node.json"
	appliedFile  = "applied"
)

// Config sets up a Replicator.
type Config struct {
	// Name is the node's name. Empty means the one in Dir, or else the host name.
	Name string
	Dir  string
	// Listener is the cluster port, and Advertise is the address at which peers reach it.
	Listener  net.Listener
	Advertise string
	// Join has peers' addresses. A new cluster forms once Expect nodes have met.
	Join   []string
	Expect int
	// EphemeralPort says that the system chose the port in Advertise, so no former peer can know it.
	EphemeralPort bool
	// ClusterKeys are the keys that are accepted from peers. This node uses the first. With none, links are not encrypted.
	ClusterKeys []string
	// LocalAck keeps the origin log on disk, and acknowledges a publish once it is there.
	LocalAck bool
	// LogSize bounds the origin logs on disk, in bytes.
	LogSize int64
	// Retention is the whole cluster's policy while this node leads.
	Retention state.Policy
	Store     *store.Store
	Host      host.Host
	Logger    *slog.Logger
}

func (c Config) path(name string) string { return filepath.Join(c.Dir, name) }

// Replicator is one node's part in replication.
type Replicator struct {
	*writer
	config      Config
	raftLog     *raftlog.Log
	appliedFile *consensus.AppliedFile
	originDir   *originlog.Dir
	nodeFile    *membership.NodeFile
	mux         *peernet.Mux
	manager     *membership.Manager
	// group is nil until Run has started Raft.
	group      atomic.Pointer[consensus.Group]
	health     health
	island     islandState
	peerLevels atomic.Pointer[peerLevels]
	diskFull   atomic.Bool
	// toleratedDamage is damage to the store that this node goes on with, because it was the only voter.
	toleratedDamage    atomic.Pointer[error]
	snapshotsInstalled atomic.Uint64

	// applying is held while a commit is applied and passed to the Observer.
	applying sync.Mutex
	// trimming is held while the origin logs are trimmed, and while an island needs them whole.
	trimming sync.Mutex

	// failed ends, with the cause, when the node cannot go on.
	failed context.Context
	fail   context.CancelCauseFunc
}

// Open loads the node's identity and logs, and starts to answer peers.
func Open(config Config) (*Replicator, error) {
	if err := damage.Recorded(config.Host.FS, config.Dir); err != nil {
		return nil, damage.Explain(config.Dir, err)
	}
	r := newReplicator(config)
	if err := r.open(); err != nil {
		return nil, damage.Explain(config.Dir, errors.Join(err, r.Close()))
	}
	return r, nil
}

func newReplicator(c Config) *Replicator {
	r := &Replicator{writer: newWriter(c.Store, c.Host.Now, c.Logger), config: c}
	r.health.started, r.health.endStarting = context.WithCancel(context.Background())
	r.originFailed = r.island.end
	r.failed, r.fail = context.WithCancelCause(context.Background())
	return r
}

func (r *Replicator) open() (err error) {
	c := r.config
	if r.raftLog, err = raftlog.Open(c.path(raftFile), c.Logger); err != nil {
		return err
	}
	r.meters.Raft = &r.raftLog.Meters
	if !r.raftLog.Used() && c.Store.Head().Index > 0 {
		return damage.In(c.Dir, errors.New("it has a store but no Raft log, so raft.db was lost"))
	}
	if err := fsutil.SyncDir(c.Host.FS, c.Dir); err != nil {
		return err
	}
	options := membership.StartOptions{Name: c.Name, Addr: c.Advertise, Joining: len(c.Join) > 0}
	if r.nodeFile, err = membership.OpenNodeFile(c.Host.FS, c.path(identityFile), r.raftLog, options); err != nil {
		return err
	}
	r.clock.aheadInLastRun = r.nodeFile.ClockLead()
	if err := r.openOrigins(r.self().Name()); err != nil {
		return err
	}
	r.clock.checkAheadInLastRun(r.versions.Peek())
	if r.appliedFile, err = consensus.OpenAppliedFile(c.Host.FS, c.path(appliedFile)); err != nil {
		return err
	}
	if err := consensus.CrossCheck(r.raftLog, r.appliedFile, c.Store); err != nil {
		return err
	}
	keys, err := peernet.NewKeys(c.ClusterKeys)
	if err != nil {
		return err
	}
	r.mux = peernet.Serve(c.Listener, c.Host.Dial, keys, r.nodeFile, c.Logger)
	r.manager, err = membership.Start(membership.Config{
		NodeFile:       r.nodeFile,
		Mux:            r.mux,
		Seeds:          c.Join,
		Expect:         c.Expect,
		EphemeralPort:  c.EphemeralPort,
		CaughtUp:       func() bool { return r.inQuorum() == nil },
		HasUnshipped:   r.hasUnshippedAcks,
		VolatileOrigin: r.volatileOrigin,
		Now:            c.Host.Now,
		Logger:         c.Logger,
	})
	return err
}

func (r *Replicator) self() member.ID { return r.nodeFile.Self().ID }

// openOrigins opens the origin logs on disk in either mode, because an earlier run may have used the other.
func (r *Replicator) openOrigins(name string) error {
	c := r.config
	dir, earlier, err := originlog.OpenDir(originlog.Config{
		FS: c.Host.FS, Dir: c.path("origin"), Node: name, Clock: r.versions, Limit: c.LogSize, Logger: c.Logger,
		Applied: func(origin ident.Incarnation) ident.Seq {
			if c.Store.Head().Index == 0 { // The logs were kept through a rebuild, so only the cluster knows.
				return math.MaxInt64
			}
			return c.Store.Origin(origin).AppliedThrough
		},
	})
	if err != nil {
		return err
	}
	r.originDir = dir
	r.shipper = shipper.New(shipper.Config{
		Node: name, Origins: c.Store, Earlier: earlier, Meters: &r.meters.Shipper, IsIsland: r.isIsland, Logger: c.Logger,
		NewLog: func(origin ident.Origin) *originlog.Log {
			if c.LocalAck {
				return dir.Create(origin, r.fail).WithMeters(&r.meters.Origin)
			}
			return originlog.InMemory(origin, r.versions).WithMeters(&r.meters.Origin)
		},
	})
	return nil
}

// Close releases the ports and files. Run must have returned.
func (r *Replicator) Close() (err error) {
	if r.manager != nil {
		if err = r.manager.Close(); fsutil.IsFull(err) {
			r.logger.Warn("cannot save the peers' addresses", "error", err)
			err = nil
		}
	}
	if r.mux != nil {
		err = errors.Join(err, r.mux.Close())
	}
	if r.shipper != nil {
		r.shipper.Release()
	}
	if r.appliedFile != nil {
		err = errors.Join(err, r.appliedFile.Close())
	}
	if r.raftLog != nil {
		err = errors.Join(err, r.raftLog.Close())
	}
	return err
}
