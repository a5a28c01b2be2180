// Package consensus runs hashicorp/raft over the store: it orders commands,
// applies them, takes snapshots and changes the members. Nothing outside it
// knows Raft.
package consensus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/link"
	"github.com/braidmq/braidmq/store"
)

// electionTimeout gives a new leader in about a second, and outlasts the pauses
// of a busy but healthy node.
const electionTimeout = 500 * time.Millisecond

// Clock is the time that a leader goes by.
type Clock interface {
	ClusterTime() ident.CommitTime
	// Await is called before this node's first commit. It waits, for a bounded time, until ClusterTime is sound.
	Await(context.Context)
	// MayHaveMissedTime is true from this node's start until it has first caught up with its cluster.
	MayHaveMissedTime() bool
}

// Config sets up a Group.
type Config struct {
	Self        member.ID
	Log         *Log
	AppliedFile *AppliedFile
	Store       *store.Store
	Mux         *link.Mux
	Clock       Clock
	Logger      *slog.Logger
	// Supported is the highest rules level that all members of the group are known to apply.
	// If it is nil, this node never raises the level.
	Supported func(*Group) ident.RulesLevel
	// Founders starts a new cluster with these members. Only one of them is given
	// it, and only while its log is empty.
	Founders []member.Seat

	// Applied is called for each commit, and Installed when a snapshot has
	// replaced the store, both on one goroutine.
	Applied   func(state.Applied)
	Installed func(state.Head)
	// Applying is held from each change of the store until that call has returned.
	Applying sync.Locker
	// Fail is called when this node can apply no further.
	Fail func(error)
}

// Group is this node's part in the Raft group.
type Group struct {
	config    Config
	raft      *raft.Raft
	settings  *settings
	fsm       *fsm
	transport *transport
	compactor *compactor
	proposals chan *proposal
	leader    leaderWatch
	newest    atomic.Pointer[round]

	// appending is a lock. It is held to give Raft a commit, and by a hand-over to keep commits waiting.
	appending     chan struct{}
	stallWarnings rate.Sometimes

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start joins the group. A node that is in no configuration yet waits to be added.
func Start(config Config) (*Group, error) {
	g := &Group{config: config, proposals: make(chan *proposal, limits.CommitsInFlight), appending: make(chan struct{}, 1)}
	g.stallWarnings.Interval = time.Minute
	snapshots, err := openSnapshots(config.Log, config.Store)
	if err != nil {
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	logger := raftLogger(config.Logger)
	g.transport = newTransport(g.ctx, config.Self, config.Mux, g.diskProblem, logger)
	g.compactor = newCompactor(config.Log, snapshots)
	g.transport.snapshotDue = g.compactor.due
	g.fsm = &fsm{committed: g.noteCommitted, config: config, snapshots: snapshots, compactor: g.compactor, applied: config.Store.Head().Index}

	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(config.Self)
	c.Logger = logger
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	c.CommitTimeout = 100 * time.Millisecond // a fallback: followers hear of commits at once
	c.NoSnapshotRestoreOnStart = true        // the store is durable by itself
	c.SnapshotThreshold = 1 << 62            // the compactor decides, by bytes
	c.TrailingLogs = limits.TrailingCommits
	c.MaxAppendEntries = limits.CommitsPerRequest
	c.ShutdownOnRemove = false
	if config.Founders != nil {
		// BootstrapCluster takes two writes, and a crash between them leaves a node
		// that can neither found a cluster nor join one.
		seats := raft.EncodeConfiguration(configurationOf(config.Founders))
		err = config.Log.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: seats})
	}
	if err == nil {
		g.raft, err = raft.NewRaft(c, g.fsm, logForRaft{config.Log}, config.Log, snapshots, g.transport)
	}
	if err != nil {
		g.cancel()
		return nil, errors.Join(fmt.Errorf("start Raft: %w", err), g.transport.Close())
	}
	g.settings = &settings{raft: g.raft}
	g.compactor.settings = g.settings
	g.transport.raft.Store(g.raft)
	config.Log.raft.Store(g.raft)
	g.running.Go(func() { g.transport.relayRequests(config.Log) })
	g.watchLeader()
	g.running.Go(g.propose)
	g.running.Go(g.watchSilence)
	g.running.Go(func() { g.compactor.run(g.ctx, g.raft, config.Logger) })
	config.Mux.Handle(link.Forward, g.serveForward)
	if config.Founders != nil || g.IsOnlyVoter() {
		g.campaign()
	}
	return g, nil
}

// campaign skips the wait for a leader that cannot exist.
func (g *Group) campaign() {
	if err := g.settings.fireTimer(); err != nil {
		g.config.Logger.Warn("cannot start an election early", "error", err)
	}
}

// Close leaves the group's traffic. The node keeps its seat.
func (g *Group) Close() error {
	g.cancel()
	err := g.raft.Shutdown().Error()
	g.running.Wait()
	return err
}

// AwaitApplied waits until this node has applied index.
func (g *Group) AwaitApplied(ctx context.Context, index ident.Index) error {
	return g.fsm.await(ctx, index)
}

// await waits for a Raft future, some of which never resolve after a shutdown.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
