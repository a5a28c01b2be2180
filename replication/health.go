package replication

import (
	"cmp"
	"context"
	"errors"
	"sync"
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
	// leaderlessLimit outlasts an election or two, which clients should not notice.
	leaderlessLimit = 4 * time.Second
	// stalledLimit catches a node that hears a leader but cannot write through it.
	stalledLimit = 15 * time.Second
	// An island costs its clients little, and they hear nothing of each other until it begins.
	islandLeaderless = 2 * time.Second
	islandStalled    = 5 * time.Second
	healthEvery      = 200 * time.Millisecond
)

// Why a node is not ready.
var (
	errStarting = errors.New("the node has not yet joined its cluster and caught up")
	errNoLeader = errors.New("the cluster is electing a leader")
	errCutOff   = errors.New("the node cannot reach a quorum")
)

// health is errStarting, then nil, errCutOff, errIsland or errNoFork.
type health struct {
	mu      sync.Mutex
	problem error
	changed wake.Broadcast
}

func (h *health) get() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problem
}

func (h *health) set(problem error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.problem = problem
	h.changed.Notify()
}

// Ready returns nil if the node has caught up and would acknowledge a publish now, or else why not.
func (r *Replicator) Ready() error {
	if r.config.LocalAck {
		return cmp.Or(r.diskProblem(), r.servesAlone(r.health.get()))
	}
	return r.inQuorum()
}

func (r *Replicator) servesAlone(problem error) error {
	if problem == nil || errors.Is(problem, errIsland) {
		return r.shelf.Problem()
	}
	if errors.Is(problem, errNoFork) { // a full disk is the likely cause
		return cmp.Or(r.shelf.Problem(), problem)
	}
	return problem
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
		return r.servesAlone(err)
	}
	return err
}

// AwaitQuorum waits while the node is starting. It fails if the node is cut off, or its disk is full.
func (r *Replicator) AwaitQuorum(ctx context.Context) error {
	for {
		r.health.mu.Lock()
		problem, changed := cmp.Or(r.diskProblem(), r.health.problem), r.health.changed.Changed()
		r.health.mu.Unlock()
		if !errors.Is(problem, errStarting) {
			return problem
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errStarting
		}
	}
}

func (r *Replicator) becomeReady() error {
	if r.directory.Standing() == membership.Newcomer { // a power loss must not make it one again
		if err := r.config.Store.Flush(); err != nil {
			return err
		}
	}
	r.reckoning.caughtUp.Store(true)
	if r.setStanding(membership.Mainland); r.health.get() != nil {
		r.health.set(nil)
		r.config.Logger.Info("ready", "position", uint64(r.config.Store.Head().Position))
	}
	return nil
}

func (r *Replicator) setStanding(s membership.Standing) {
	if err := r.directory.SetStanding(s); err != nil {
		r.config.Logger.Warn("cannot record whether this node is an island", "error", err)
	}
}

func (r *Replicator) hasCaughtUp() bool {
	select {
	case <-r.shipper.Shipping():
		return true
	default:
		return false
	}
}

func (r *Replicator) watchHealth(ctx context.Context, group *consensus.Group, observer Observer) error {
	for slow := time.After(leaderlessLimit); !r.hasCaughtUp(); {
		select {
		case <-r.shipper.Shipping():
		case <-slow:
			r.config.Logger.Info("still waiting for a quorum, or catching up; if most voters have lost their disks, run braidmq recover on a node that has its own",
				"leader", group.Leader().Name())
		case <-ctx.Done():
			return nil
		}
	}
	for {
		if err := r.becomeReady(); err != nil {
			return err
		}
		if watch := (linkWatch{Replicator: r}); !watch.await(ctx, leaderlessLimit, stalledLimit) {
			return nil
		}
		r.health.set(errCutOff)
		if !r.diskFull.Load() {
			r.config.Logger.Warn("cut off from the quorum")
		}
		observer.Interrupted(cmp.Or(r.diskProblem(), errCutOff))
		if shipper.Commit(ctx, group, entry.Barrier{}) != nil {
			return nil
		}
	}
}

// linkWatch counts looks, not time, so that a node which was itself paused does not
// blame the cluster.
type linkWatch struct {
	*Replicator
	leaderless, stalled time.Duration
	// goal is the entry that stalled counts the wait for.
	goal ident.Seq
	log  *originlog.Log
}

// look returns for how long there has been no leader, and none of this node's entries applied.
// Under local acknowledgement nothing holds publishers to the pace of a slow link, so there
// it is how long one entry has waited.
func (w *linkWatch) look() (leaderless, stalled time.Duration) {
	w.leaderless += healthEvery
	if group := w.group.Load(); group != nil && group.Leader() != "" {
		w.leaderless = 0
	}
	log := w.shipper.Log()
	last, applied := log.Marks()
	goal := min(applied+1, last)
	if w.config.LocalAck { // what the disk holds up says nothing of the link
		goal, _ = log.Durable()
	}
	if w.stalled += healthEvery; applied >= w.goal || log != w.log {
		w.stalled, w.log, w.goal = 0, log, goal
	}
	return w.leaderless, w.stalled
}

// await reports false if ctx ended before either limit was reached.
func (w *linkWatch) await(ctx context.Context, leaderlessLimit, stalledLimit time.Duration) bool {
	for wake.NextTick(ctx, healthEvery) {
		if w.diskFull.Load() && !w.config.LocalAck { // it will have to catch up, as after a cut
			return true
		}
		if leaderless, stalled := w.look(); leaderless >= leaderlessLimit || stalled >= stalledLimit {
			return true
		}
	}
	return false
}
