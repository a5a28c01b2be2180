package replication

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/consensus"
)

// How long a node that is stopping waits for each of its last steps.
const (
	handOverTimeout = 2 * time.Second
	drainTimeout    = 3 * time.Second
)

// Why connections are interrupted.
var (
	errSnapshot = errors.New("this node fell behind and was restored from a snapshot")
	errSealed   = errors.New("the cluster has sealed this node's origin")
	errDamaged  = errors.New("this node's disk has lost entries of its origin log")
)

// Observer is told what happens to the store. Its methods must not block.
type Observer interface {
	// Applied is called for each commit, in order, on one goroutine.
	Applied(state.Applied)
	// Interrupted says that nothing which follows the store can go on.
	Interrupted(cause error)
}

// Run founds or joins a cluster and replicates until ctx ends. It then ships and
// seals what is left, if a quorum is at hand, and hands over leadership. It
// returns early, with the cause, if the node cannot go on.
func (r *Replicator) Run(ctx context.Context, observer Observer, site Site) error {
	return r.outcome(r.run(ctx, observer, site))
}

func (r *Replicator) run(ctx context.Context, observer Observer, site Site) error {
	config := consensus.Config{
		Self:        r.directory.Self().ID,
		Log:         r.raftLog,
		AppliedFile: r.bookmark,
		Applying:    &r.applying,
		Store:       r.config.Store,
		Mux:         r.mux,
		Clock:       &r.reckoning,
		Supported:   r.supportedByAll,
		Logger:      r.config.Logger,
		Applied:     func(applied state.Applied) { r.applied(applied, observer) },
		Installed:   func(head state.Head) { r.restored(head, observer) },
		Fail:        r.fail,
	}
	running, halt := context.WithCancel(ctx)
	defer halt()
	defer context.AfterFunc(r.failed, halt)()
	defer context.AfterFunc(running, func() { r.stopWaiting(ctx.Err() != nil) })()

	working, stop := context.WithCancel(r.failed)
	var workers sync.WaitGroup
	work := func(run func() error) {
		workers.Go(func() {
			if err := run(); err != nil && working.Err() == nil {
				r.fail(err)
			}
		})
	}
	work(func() error { return r.watchDisk(working, observer) })
	if err := consensus.Reapply(config); err != nil {
		stop()
		workers.Wait()
		return err
	}
	workers.Go(func() { r.scrub(working) })
	work(func() error { return r.tidy(working) })
	workers.Go(func() { r.watchLead(working) })
	if r.config.LocalAck {
		decided := wake.NewSignal()
		work(func() error { return r.watchLink(working, observer, site, decided) })
		select {
		case <-decided:
		case <-running.Done():
		}
	}

	group, err := r.join(running, config)
	if group != nil {
		shipped := make(chan struct{})
		work(func() error { defer close(shipped); return r.shipper.Run(working, group) })
		work(func() error { return r.agent.Run(working, group) })
		work(func() error { return r.agent.WatchForeignCalls(working, group) })
		if !r.config.LocalAck {
			work(func() error { return r.watchHealth(working, group, observer) })
		}
		workers.Go(func() { group.AvoidLeadingWhileFull(working, r.agent.Alive) })
		workers.Go(func() { r.compareClocks(working, group) })
		workers.Go(func() { r.watchLevels(working, group) })
		workers.Go(func() { r.tick(working, group) })
		workers.Go(func() { r.watchMembers(working, group) })
		workers.Go(func() { r.watchStrays(working, group) })
		workers.Go(func() { r.retain(working, group) })
		workers.Go(func() { r.pulse(working) })
		if <-running.Done(); r.failed.Err() == nil {
			r.leave(group, shipped)
			if err := r.resign(shipped); err != nil {
				r.fail(err)
			}
		}
	}
	stop()
	r.stopWaiting(ctx.Err() != nil)
	if workers.Wait(); group != nil {
		err = group.Close()
	}
	if cause := context.Cause(r.failed); cause != nil {
		return errors.Join(cause, err)
	}
	return errors.Join(err, r.removeSettled())
}

// join returns no group and no error if ctx ends first.
func (r *Replicator) join(ctx context.Context, config consensus.Config) (_ *consensus.Group, err error) {
	if config.Founders, err = r.agent.Discover(ctx); ctx.Err() != nil {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	group, err := consensus.Start(config)
	r.group.Store(group)
	return group, err
}

// leave ships before it hands over, so that the last progress needs no new leader.
func (r *Replicator) leave(group *consensus.Group, shipped <-chan struct{}) {
	r.shipper.Close()
	if r.health.get() != nil || r.diskFull.Load() {
		return
	}
	select {
	case <-shipped:
	case <-time.After(drainTimeout):
		r.config.Logger.Warn("stopping with entries unshipped, for want of a quorum")
	}
	ctx, cancel := context.WithTimeout(r.failed, handOverTimeout)
	defer cancel()
	if err := group.HandOver(ctx, r.agent.Alive); err != nil {
		r.config.Logger.Warn("cannot hand over leadership", "error", err)
		return
	}
	// With three voters, the successor may need this node's vote.
	for group.Leader() == "" && ctx.Err() == nil {
		wake.Sleep(ctx, 10*time.Millisecond)
	}
}

func (r *Replicator) applied(applied state.Applied, observer Observer) {
	r.clock.Observe(applied.Head.Version)
	r.meters.Applied.Add(&applied.Counts)
	own := r.shipper.Log().Origin().Incarnation
	var (
		fenced  []ident.Seq
		dropped []state.Dropped
	)
	for _, event := range applied.Events {
		switch e := event.(type) {
		case state.Fenced:
			if e.Origin == own {
				fenced = append(fenced, e.Seq)
			}
		case state.Dropped:
			dropped = append(dropped, e)
		case state.Sealed:
			if len(e.Lost) > 0 {
				r.config.Logger.Warn("origin was sealed with entries missing", "origin", e.Origin.String(), "missing", e.Lost.Count())
			}
		}
	}
	r.logDropped(dropped)
	r.logSkipped(applied.Skipped)
	r.followOwnOrigin(own, fenced, observer)
	observer.Applied(applied)
}

// restored goes on after a snapshot. The verdicts that it covers are unknown, so
// nothing that waits for one is acknowledged.
func (r *Replicator) restored(head state.Head, observer Observer) {
	r.config.Logger.Info("installed a snapshot", "position", uint64(head.Position))
	r.installed.Add(1)
	r.clock.Observe(head.Version)
	log := r.shipper.Log()
	log.Abandon(r.config.Store.Origin(log.Origin().Incarnation).AppliedThrough)
	r.followOwnOrigin(log.Origin().Incarnation, nil, observer)
	observer.Interrupted(errSnapshot)
	observer.Applied(state.Applied{Head: head})
}

func (r *Replicator) followOwnOrigin(own ident.Incarnation, fenced []ident.Seq, observer Observer) {
	// A seal moves the mark past lost entries, so a sealed mark acknowledges nothing.
	if origin := r.config.Store.Origin(own); !origin.Sealed {
		if r.shipper.Log().Applied(origin.AppliedThrough, fenced); r.shipper.Log().Forsake(origin.Lost) {
			r.interrupt(observer, errDamaged)
		}
	} else if r.shipper.Sealed() {
		r.config.Logger.Warn("this node's origin was sealed; going on as a new incarnation", "origin", origin.String())
		r.interrupt(observer, errSealed)
	}
}

// interrupt ends every connection, an island's too.
func (r *Replicator) interrupt(observer Observer, cause error) {
	if observer.Interrupted(cause); r.leaveIsland != nil {
		r.leaveIsland(cause)
	}
}
