// Package consensus runs hashicorp/raft over the store: it orders and applies commands, takes snapshots and changes the
// members. Its log is raftlog, and its transport is raftnet, which lists the library's faults.
//
// Start at Group. A command goes from leader.go (the stream to the leader) through propose.go and stamp.go (the commit)
// to fsm.go (apply).
package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/peernet"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
	"github.com/braidmq/braidmq/store"
)

// Clock gives the time with which a leader stamps its commits.
type Clock interface {
	ClusterTime() ident.CommitTime
	// Await is called before this node's first commit. It waits, for a bounded time, until ClusterTime can be trusted.
	Await(context.Context)
	// MayHaveMissedTime is true from this node's start until it has first caught up with its cluster.
	MayHaveMissedTime() bool
}

// Config sets up a Group.
type Config struct {
	Self        member.ID
	Log         *raftlog.Log
	AppliedFile *AppliedFile
	Store       *store.Store
	Mux         *peernet.Mux
	Clock       Clock
	Logger      *slog.Logger
	// Supported returns the highest rules level that all members are known to support.
	Supported func(*Group) ident.RulesLevel
	// Founders starts a new cluster with these members. Only one of them sets it, while its log is empty.
	Founders []member.Membership

	// Applied follows each commit, and Installed each snapshot that replaces the store, on one goroutine.
	Applied   func(state.Applied)
	Installed func(state.Head)
	// Applying is held from each change of the store until Applied or Installed has returned.
	Applying sync.Locker
	// Fail is called when this node can apply no further.
	Fail func(error)
}

// Group is this node's part in the Raft group.
type Group struct {
	config     Config
	raft       *raft.Raft
	settings   *settings
	fsm        *fsm
	transport  *raftnet.Transport
	elector    *raftnet.Elector
	compactor  *compactor
	leadership atomic.Pointer[leadership]

	proposals chan *proposal
	// isQuiet means that this node's last commit began with no earlier one under way.
	isQuiet atomic.Bool
	// appending is a lock. It is held to give Raft a commit, and by a hand-over to keep commits waiting.
	appending     chan struct{}
	stallWarnings rate.Sometimes

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start starts Raft. A node that is not yet a member waits until the leader adds it.
func Start(config Config) (*Group, error) {
	snapshots, err := openSnapshots(config.Log, config.Store)
	if err != nil {
		return nil, err
	}
	g := &Group{
		config:        config,
		compactor:     newCompactor(snapshots),
		proposals:     make(chan *proposal, limits.CommitsInFlight),
		appending:     make(chan struct{}, 1),
		stallWarnings: rate.Sometimes{Interval: time.Minute},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	c := raftConfig(config.Self, config.Logger)
	g.transport = raftnet.New(g.ctx, raftnet.Config{
		Self: config.Self, Mux: config.Mux, Logger: c.Logger,
		DiskProblem: g.diskProblem, AwaitsSnapshot: config.Log.AwaitsSnapshot, SnapshotDue: g.compactor.due,
	})
	g.fsm = &fsm{config: config, snapshots: snapshots, compactor: g.compactor, announce: g.transport.Announce, applied: config.Store.Head().Index}
	if config.Founders != nil {
		// A crash between raft.BootstrapCluster's two writes would leave a node that can neither found nor join.
		err = config.Log.StoreLog(configurationEntry(1, 1, config.Founders))
	}
	if err == nil {
		g.raft, err = raft.NewRaft(c, g.fsm, logStore{raftlog.ForRaft{Log: config.Log}, g}, config.Log, snapshots, g.transport)
	}
	if err != nil {
		g.cancel()
		return nil, errors.Join(fmt.Errorf("start Raft: %w", err), g.transport.Close())
	}
	g.settings = &settings{raft: g.raft}
	g.compactor.settings = g.settings
	g.transport.SetRaft(g.raft)
	config.Log.SetRaft(g.raft)
	g.running.Go(g.transport.Relay)
	g.watchLeader()
	g.running.Go(g.propose)
	g.elector = raftnet.NewElector(g.transport, func() bool { return config.Log.Full() != nil })
	g.running.Go(g.elector.Run)
	g.running.Go(func() { g.compactor.run(g.ctx, config.Logger) })
	config.Mux.Handle(peernet.Forward, g.serveStream)
	return g, nil
}

func raftConfig(self member.ID, logger *slog.Logger) *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(self)
	c.Logger = raftLogger(logger)
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	c.CommitTimeout = 100 * time.Millisecond // This is a fallback: the transport announces commits at once.
	c.NoSnapshotRestoreOnStart = true        // The store is durable by itself.
	c.SnapshotThreshold = 1 << 62            // The compactor decides, by bytes.
	c.TrailingLogs = limits.TrailingCommits
	c.MaxAppendEntries = limits.CommitsPerRequest
	c.ShutdownOnRemove = false
	return c
}

// raftLogger logs all of Raft's lines at debug level, because Raft calls every missed heartbeat an error.
func raftLogger(logger *slog.Logger) hclog.Logger {
	if !logger.Enabled(context.Background(), slog.LevelDebug) {
		return hclog.NewNullLogger()
	}
	l := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	l.RegisterSink(debugSink{logger.With("part", "raft")})
	return l
}

type debugSink struct{ logger *slog.Logger }

func (s debugSink) Accept(_ string, _ hclog.Level, message string, args ...any) {
	s.logger.Debug(message, "detail", strings.TrimSpace(fmt.Sprintln(args...)))
}

// Close stops Raft. The node stays a member.
func (g *Group) Close() error {
	g.cancel()
	err := g.raft.Shutdown().Error()
	g.running.Wait()
	return err
}

// await returns the result of wait, unless ctx ends first. It is for Raft's futures and requests,
// which take no context, and some of which never return after a shutdown.
func await(ctx context.Context, wait func() error) error {
	done := make(chan error, 1)
	go func() { done <- wait() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
