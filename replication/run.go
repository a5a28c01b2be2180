package replication

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

// How long a node that is stopping waits for each of its last steps.
const (
	drainTimeout    = 3 * time.Second
	handOverTimeout = 2 * time.Second
)

// Observer is told what happens to the store. Its methods must not block.
type Observer interface {
	// Applied is called for each commit, in order, on one goroutine.
	Applied(state.Applied)
	// Interrupted says that every connection, and all else that follows the commits, must end.
	Interrupted(cause error)
}

// Run founds or joins a cluster, and replicates until ctx ends. It then ships and seals what is left,
// if it can reach a quorum, and hands over leadership. It returns early, with the cause, if the node
// cannot go on.
func (r *Replicator) Run(ctx context.Context, observer Observer, site Site) (err error) {
	defer func() { err = r.explain(err) }()
	// running ends when the node is asked to stop, or fails. The workers go on during an orderly stop.
	running, stopRunning := context.WithCancel(ctx)
	defer stopRunning()
	defer context.AfterFunc(r.failed, stopRunning)()
	defer context.AfterFunc(running, func() { r.stopWaiting(ctx.Err() != nil) })()
	working, stopWorking := context.WithCancel(r.failed)
	var workers sync.WaitGroup
	// vital starts a worker whose error fails the node.
	vital := func(work func() error) {
		workers.Go(func() {
			if err := work(); err != nil && working.Err() == nil {
				r.fail(err)
			}
		})
	}

	config := r.groupConfig(observer)
	vital(func() error { return r.watchDisk(working, observer) })
	if err := consensus.Reapply(config); err != nil {
		stopWorking()
		workers.Wait()
		return err
	}
	vital(func() error { return r.trimOriginLogs(working) })
	workers.Go(func() { r.scrub(working) })
	workers.Go(func() { r.watchClockOffset(working) })
	if r.config.LocalAck {
		raftMayStart := wake.NewSignal()
		vital(func() error { return r.watchIsolation(working, observer, site, raftMayStart) })
		wake.Await(running, raftMayStart)
	}

	group, err := r.join(running, config)
	if group != nil {
		shipped := make(chan struct{})
		vital(func() error { defer close(shipped); return r.shipper.Run(working, group) })
		vital(func() error { return r.manager.Run(working, group) })
		vital(func() error { return r.manager.WatchForeignCalls(working, group) })
		if !r.config.LocalAck {
			vital(func() error { return r.watchHealth(working, group, observer) })
		}
		workers.Go(func() { group.AvoidLeadingWhileFull(working, r.manager.Alive) })
		for _, work := range []func(context.Context, *consensus.Group){
			r.compareClocks, r.watchLevels, r.tick, r.watchMembers, r.watchEarlierRuns, r.retain,
		} {
			workers.Go(func() { work(working, group) })
		}
		workers.Go(func() { r.appendWhileIdle(working) })
		<-running.Done()
		if r.failed.Err() == nil {
			r.shipAndHandOver(group, shipped)
			if err := r.leaveIfRemoved(shipped); err != nil {
				r.fail(err)
			}
		}
	}

	stopWorking()
	r.stopWaiting(ctx.Err() != nil)
	workers.Wait()
	if group != nil {
		err = group.Close()
	}
	if cause := context.Cause(r.failed); cause != nil {
		return errors.Join(cause, err)
	}
	return errors.Join(err, r.removeFinishedLogs())
}

func (r *Replicator) groupConfig(observer Observer) consensus.Config {
	return consensus.Config{
		Self: r.self(), Log: r.raftLog, AppliedFile: r.appliedFile, Store: r.store, Mux: r.mux, Clock: r.clock, Logger: r.logger,
		Supported: r.supportedByAll, Applying: &r.applying, Fail: r.fail,
		Applied: func(applied state.Applied) { r.applied(applied, observer) },
		Installed: func(head state.Head) {
			r.snapshotsInstalled.Add(1)
			r.installed(head, observer)
		},
	}
}

// join finds or founds the cluster, and starts Raft. It returns no group and no error if ctx ends first.
func (r *Replicator) join(ctx context.Context, config consensus.Config) (_ *consensus.Group, err error) {
	config.Founders, err = r.manager.Discover(ctx)
	if ctx.Err() != nil {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	group, err := consensus.Start(config)
	r.group.Store(group)
	return group, err
}

// shipAndHandOver works in that order so that the clients' last progress does not wait for an election.
func (r *Replicator) shipAndHandOver(group *consensus.Group, shipped <-chan struct{}) {
	r.shipper.Close()
	if r.health.get() != nil || r.diskFull.Load() {
		return
	}
	select {
	case <-shipped:
	case <-time.After(drainTimeout):
		r.logger.Warn("stopping with entries unshipped, for want of a quorum")
	}
	ctx, cancel := context.WithTimeout(r.failed, handOverTimeout)
	defer cancel()
	if err := group.HandOver(ctx, r.manager.Alive); err != nil {
		r.logger.Warn("cannot hand over leadership", "error", err)
		return
	}
	// The node stays until there is a leader, because the successor may need its vote.
	for group.Leader() == "" && ctx.Err() == nil {
		wake.Sleep(ctx, 10*time.Millisecond)
	}
}
