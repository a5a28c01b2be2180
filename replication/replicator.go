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

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/island"
	"github.com/braidmq/braidmq/replication/internal/link"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

// Files in the data directory.
const (
	raftFile     = "raft.db"
	identityFile = "node.json"
	bookmarkFile = "applied"
)

// Config sets up a Replicator.
type Config struct {
	// Name is the node's name. Empty means the one in Dir, or else the host name.
	Name string
	Dir  string
	// Listener is the cluster port, and Advertise is how peers reach it.
	Listener  net.Listener
	Advertise string
	Join      []string
	Expect    int
	// EphemeralPort says that the system chose the port in Advertise, so no former peer can know it.
	EphemeralPort bool
	// ClusterKeys are those that peers may prove. This node proves the first. With none, links are plain.
	ClusterKeys []string
	// LocalAck keeps the origin log on disk, and acknowledges from there.
	LocalAck bool
	// LogSize bounds the origin logs on disk, in bytes.
	LogSize int64
	// Retention is the cluster's while this node leads.
	Retention state.Policy
	Store     *store.Store
	Host      host.Host
	Logger    *slog.Logger
}

// Replicator is one node's part in replication.
type Replicator struct {
	config    Config
	clock     *ident.Clock
	reckoning reckoning
	raftLog   *consensus.Log
	bookmark  *consensus.AppliedFile
	shelf     *originlog.Dir
	directory *membership.Directory
	shipper   *shipper.Shipper
	splitter  *originlog.Splitter
	mux       *link.Mux
	agent     *membership.Agent
	group     atomic.Pointer[consensus.Group]
	health    health
	// peerLevels is nil until the members have been asked.
	peerLevels atomic.Pointer[peerLevels]
	diskFull   atomic.Bool
	// damageBorne is the damage that the only voter goes on with.
	damageBorne atomic.Pointer[error]
	installed   atomic.Uint64
	meters      stats.Replication

	// applying is held while a commit is applied and told of, and guards leaveIsland,
	// which is nil unless the node is an island.
	applying    sync.Mutex
	leaveIsland context.CancelCauseFunc
	fork        atomic.Pointer[store.Fork]
	// tidying is held while origin logs are trimmed, or an island needs them whole. It guards islandMark.
	tidying    sync.Mutex
	islandMark island.Mark

	// failed ends, with the cause, when the node cannot go on.
	failed context.Context
	fail   context.CancelCauseFunc
}

// Open loads the node's identity and logs, and starts to answer peers.
func Open(config Config) (*Replicator, error) {
	r, err := open(config)
	return r, damage.Explain(config.Dir, err)
}

func open(config Config) (_ *Replicator, err error) {
	if err := damage.Recorded(config.Host.FS, config.Dir); err != nil {
		return nil, err
	}
	r := &Replicator{config: config, splitter: originlog.NewSplitter(), health: health{problem: errStarting}}
	r.reckoning.init(config.Host.Now, config.Store.Now)
	r.clock = ident.NewClock(r.reckoning.now)
	r.failed, r.fail = context.WithCancelCause(context.Background())
	r.clock.Observe(config.Store.Head().Version)
	if r.raftLog, err = consensus.OpenLog(filepath.Join(config.Dir, raftFile), config.Logger); err != nil {
		return nil, err
	}
	r.meters.Raft = &r.raftLog.Meters
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	if err := errors.Join(fsutil.SyncDir(config.Host.FS, config.Dir), r.openIdentity()); err != nil {
		return nil, err
	}
	r.reckoning.earlierLead = r.directory.ClockLead()
	if err := r.openOrigins(r.directory.Self().ID.Name()); err != nil {
		return nil, err
	}
	r.reckoning.doubtEarlierLead(r.clock.Peek())
	bookmark, err := consensus.OpenAppliedFile(config.Host.FS, filepath.Join(config.Dir, bookmarkFile))
	if err != nil {
		return nil, err
	}
	r.bookmark = bookmark
	if err := consensus.CrossCheck(r.raftLog, bookmark, config.Store); err != nil {
		return nil, err
	}
	keys, err := link.NewKeys(config.ClusterKeys)
	if err != nil {
		return nil, err
	}
	r.mux = link.Serve(config.Listener, config.Host.Dial, keys, r.directory, config.Logger)
	r.agent, err = membership.Start(membership.Config{
		Directory:     r.directory,
		Mux:           r.mux,
		Seeds:         config.Join,
		Expect:        config.Expect,
		EphemeralPort: config.EphemeralPort,
		CaughtUp:      func() bool { return r.inQuorum() == nil },
		Owes:          r.owesCluster,
		Now:           config.Host.Now,
		Logger:        config.Logger,
	})
	return r, err
}

func (r *Replicator) openIdentity() error {
	c := r.config
	used, err := r.raftLog.Used()
	if err != nil {
		return err
	}
	if !used && c.Store.Head().Index > 0 {
		return damage.In(c.Dir, errors.New("it has a store but no Raft log, so raft.db was lost"))
	}
	r.directory, err = membership.OpenDirectory(c.Host.FS, filepath.Join(c.Dir, identityFile), r.raftLog,
		membership.Arrival{Name: c.Name, Addr: c.Advertise, Joining: len(c.Join) > 0})
	return err
}

func (r *Replicator) openOrigins(name string) error {
	c := r.config
	// Opened in either mode: an earlier run may have used the other.
	shelf, leftovers, err := originlog.OpenDir(originlog.Config{
		FS: c.Host.FS, Dir: filepath.Join(c.Dir, "origin"), Node: name, Clock: r.clock, Limit: c.LogSize, Logger: c.Logger,
		Applied: func(origin ident.Incarnation) ident.Seq {
			if c.Store.Head().Index == 0 { // the logs were kept through a rebuild, and only the cluster knows
				return math.MaxInt64
			}
			return c.Store.Origin(origin).AppliedThrough
		},
	})
	if err != nil {
		return err
	}
	r.shelf = shelf
	r.shipper = shipper.New(shipper.Config{
		Node:      name,
		Origins:   c.Store,
		Leftovers: leftovers,
		Meters:    &r.meters.Shipper,
		IsIsland:  func() bool { return r.Fork() != nil },
		Logger:    c.Logger,
		NewLog: func(origin ident.Origin) *originlog.Log {
			if c.LocalAck {
				return shelf.Create(origin, r.fail).WithMeters(&r.meters.Origin)
			}
			return originlog.InMemory(origin, r.clock).WithMeters(&r.meters.Origin)
		},
	})
	return nil
}

// Close releases the ports and files. Run must have returned.
func (r *Replicator) Close() (err error) {
	if r.agent != nil {
		if err = r.agent.Close(); fsutil.IsFull(err) {
			r.config.Logger.Warn("cannot save the peers' addresses", "error", err)
			err = nil
		}
	}
	if r.mux != nil {
		err = errors.Join(err, r.mux.Close())
	}
	if r.shipper != nil {
		r.shipper.Release()
	}
	if r.bookmark != nil {
		err = errors.Join(err, r.bookmark.Close())
	}
	return errors.Join(err, r.raftLog.Close())
}

// Append is AppendFor for a writer that has only this one entry.
func (r *Replicator) Append(ctx context.Context, e entry.Entry, acknowledge func()) error {
	return r.AppendFor(ctx, new(fair.Account), e, acknowledge)
}

// AppendFor adds an entry to the origin log. While that is busy, writers take turns, and the one
// that has written least goes first.
// acknowledge, if not nil, is called once the entry may be acknowledged: when it
// is applied or, for a publish that does not await the quorum, on the local
// disk. It is never called for a fenced entry, and must not block.
func (r *Replicator) AppendFor(ctx context.Context, writer *fair.Account, e entry.Entry, acknowledge func()) error {
	log := r.shipper.Log()
	if e.Epoch.Origin != log.Origin().Incarnation {
		return errSealed // a connection does not outlive its origin
	}
	if originlog.IsLarge(e) && r.config.Store.Rules() >= ruleset.Level2 {
		return r.splitter.Append(ctx, log, writer, e, acknowledge)
	}
	return log.AppendFor(ctx, writer, e, acknowledge)
}

// TryTurn reports whether it is the writer's turn to append a progress or a disconnect of about this
// cost. AppendFor does not hold those back.
func (r *Replicator) TryTurn(writer *fair.Account, cost int) bool {
	return r.shipper.Log().TryTurn(writer, cost)
}

// AwaitTurn waits for that turn, or until ctx ends. The writer is nil if no client waits for the entry.
func (r *Replicator) AwaitTurn(ctx context.Context, writer *fair.Account, cost int) {
	r.shipper.Log().AwaitTurn(ctx, writer, cost)
}

// NewEpoch names a connection on this node that follows previous.
func (r *Replicator) NewEpoch(previous ident.Epoch) ident.Epoch {
	r.clock.Observe(previous.Version)
	return ident.Epoch{Version: r.clock.Next(), Origin: r.shipper.Log().Origin().Incarnation}
}

// Barrier returns once this node has applied all that the cluster had committed, and all
// that this node had taken, when it was called. Barriers share commits as other entries do.
func (r *Replicator) Barrier(ctx context.Context) error {
	applied := wake.NewSignal()
	if err := r.appendPulse(ctx, applied.Raise); err != nil {
		return err
	}
	select {
	case <-applied:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Replicator) appendPulse(ctx context.Context, applied func()) error {
	return r.Append(ctx, entry.Entry{Epoch: r.NewEpoch(ident.Epoch{}), Op: new(entry.Noop)}, applied)
}

// Generation names the cluster. It is zero until the node has one.
func (r *Replicator) Generation() ident.Generation { return r.directory.Generation() }

// Answers reports whether the node of an origin is there. It takes 300 ms at most.
func (r *Replicator) Answers(origin ident.Incarnation) bool {
	o := r.config.Store.Origin(origin)
	return !o.Sealed && (origin == r.shipper.Log().Origin().Incarnation || r.agent.Answers(o.Node))
}

// IsBehind reports whether commits arrive faster than this node applies them.
func (r *Replicator) IsBehind() bool {
	group := r.group.Load()
	return group != nil && group.IsBehind()
}

// Status is the cluster as this node sees it.
func (r *Replicator) Status() member.Status {
	own := r.shipper.Log().Origin()
	status := member.Status{
		Origin:             own,
		Generation:         r.directory.Generation(),
		Island:             r.Fork() != nil,
		Unshipped:          r.unshipped(),
		LogBytes:           uint64(r.shelf.Used()),
		LostEntries:        r.lostEntries(own.Node),
		SnapshotsInstalled: r.installed.Load(),
		ClockOffset:        r.reckoning.offset(),
		Rules:              r.config.Store.Rules(),
	}
	if cause := r.damageBorne.Load(); cause != nil {
		status.Damage = (*cause).Error()
	}
	if group := r.group.Load(); group != nil {
		status.Leader, status.Members = group.Leader(), r.agent.Members(group.Seats())
		status.Term = group.Term()
		status.HoldingRules = r.holdingLevel(group.Seats(), status.Rules)
		status.HoldingTombstones = r.behind(group, r.config.Store.Retention().Trimmed.Version)
	}
	return status
}
