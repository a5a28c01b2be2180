package replication

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
	"github.com/braidmq/braidmq/replication/internal/membership"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
)

const (
	// A node is cut off once it has had no leader for leaderlessLimit. That outlasts an election or
	// two, which clients should not notice.
	leaderlessLimit = 4 * time.Second
	// It is also cut off if it hears a leader, but gets no entry applied for stalledLimit.
	stalledLimit = 15 * time.Second
	healthEvery  = 200 * time.Millisecond
)

var (
	errStarting = errors.New("the node has not yet joined its cluster and caught up")
	errNoLeader = errors.New("the cluster is electing a leader")
	errCutOff   = errors.New("the node cannot reach a quorum")
)

// health has why the node is not in its quorum: at first errStarting, and later nil, errCutOff, errIsland or errNoFork.
type health struct {
	problem atomic.Pointer[error]
	// started ends at the first set.
	started     context.Context
	endStarting context.CancelFunc
}

func (h *health) get() error {
	if h.started.Err() == nil {
		return errStarting
	}
	return *h.problem.Load()
}

func (h *health) set(problem error) {
	h.problem.Store(&problem)
	h.endStarting()
}

// Ready returns nil if the node has caught up and would acknowledge a publish now, or else why not.
func (r *Replicator) Ready() error {
	if r.config.LocalAck {
		return cmp.Or(r.diskProblem(), r.localProblem(r.health.get()))
	}
	return r.inQuorum()
}

func (r *Replicator) inQuorum() error {
	if err := cmp.Or(r.diskProblem(), r.health.get()); err != nil {
		return err
	}
	if r.group.Load().Leader() == "" {
		return errNoLeader
	}
	return nil
}

// AwaitService waits while the node is starting. It fails if the node cannot serve clients.
func (r *Replicator) AwaitService(ctx context.Context) error {
	err := r.AwaitQuorum(ctx)
	if r.config.LocalAck {
		return r.localProblem(err)
	}
	return err
}

// AwaitQuorum waits while the node is starting. It fails if the node is cut off, or its disk is full.
func (r *Replicator) AwaitQuorum(ctx context.Context) error {
	if r.diskProblem() == nil {
		wake.Await(ctx, r.health.started.Done())
	}
	return cmp.Or(r.diskProblem(), r.health.get())
}

// watchHealth makes the node ready once it has caught up. Whenever the node is cut off, it ends
// every connection, and makes the node ready again after the next commit of its own.
func (r *Replicator) watchHealth(ctx context.Context, group *consensus.Group, observer Observer) error {
	for slow := time.After(leaderlessLimit); !isClosed(r.shipper.CaughtUp()); {
		select {
		case <-r.shipper.CaughtUp():
		case <-slow:
			r.logger.Info("still waiting for a quorum, or catching up; if most voters have lost their disks, run braidmq recover on a node that has its own",
				"leader", group.Leader().Name())
		case <-ctx.Done():
			return nil
		}
	}
	for {
		if err := r.becomeReady(); err != nil {
			return err
		}
		watch := linkWatch{Replicator: r}
		if !watch.awaitCutOff(ctx, leaderlessLimit, stalledLimit) {
			return nil
		}
		r.health.set(errCutOff)
		if !r.diskFull.Load() {
			r.logger.Warn("cut off from the quorum")
		}
		observer.Interrupted(cmp.Or(r.diskProblem(), errCutOff))
		if err := shipper.Commit(ctx, group, entry.Barrier{}); err != nil {
			return nil // ctx has ended.
		}
	}
}

func (r *Replicator) becomeReady() error {
	// A new node flushes its store before it counts as having served, so that a power loss cannot empty it.
	if r.nodeFile.SyncState() == membership.NeverCaughtUp {
		if err := r.store.Flush(); err != nil {
			return err
		}
	}
	r.clock.caughtUp.Store(true)
	r.setSyncState(membership.CaughtUp)
	if r.health.get() != nil {
		r.health.set(nil)
		r.logger.Info("ready", "position", uint64(r.store.Head().Position))
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// linkWatch finds out whether the node is cut off. It adds up its checks instead of reading a clock,
// so that a node which was itself paused does not blame the cluster.
type linkWatch struct {
	*Replicator
	leaderless time.Duration
	// stalled is how long the node has waited for the entry goal of log to be applied.
	stalled time.Duration
	goal    ident.Seq
	log     *originlog.Log
}

// awaitCutOff waits until either limit is reached. It reports false if ctx ends first.
func (w *linkWatch) awaitCutOff(ctx context.Context, leaderlessLimit, stalledLimit time.Duration) bool {
	for wake.NextTick(ctx, healthEvery) {
		if w.diskFull.Load() && !w.config.LocalAck { // The node will have to catch up, as if it had been cut off.
			return true
		}
		leaderless, stalled := w.check()
		if leaderless >= leaderlessLimit || stalled >= stalledLimit {
			return true
		}
	}
	return false
}

// check is called every healthEvery, and returns the totals. The goal is the oldest entry that waits. Under local
// acknowledgement publishers can outrun a slow link, so there it is the newest that is durable.
func (w *linkWatch) check() (leaderless, stalled time.Duration) {
	w.leaderless += healthEvery
	if group := w.group.Load(); group != nil && group.Leader() != "" {
		w.leaderless = 0
	}
	log := w.shipper.Log()
	last, applied := log.Seqs()
	goal := min(applied+1, last)
	if w.config.LocalAck { // An entry that waits for the disk says nothing about the link.
		goal, _ = log.Durable()
	}
	w.stalled += healthEvery
	if applied >= w.goal || log != w.log {
		w.stalled, w.log, w.goal = 0, log, goal
	}
	return w.leaderless, w.stalled
}
