// Package island serves a node's clients while the node is cut off from the quorum. It forks the store,
// and applies the node's own entries to the fork as soon as they are on disk. Sessions, retained values
// and timers thus follow the same rules as ever. The shipper knows nothing of the fork, and sends the
// cluster the same entries once it can. A restart builds the fork again from the origin logs, so the
// limit on those bounds the fork too.
//
// The cluster would stamp an island's wills only when the link returns, so they would outrank all that
// their devices had published since. The island therefore appends each due will as a publish of its own.
//
// The caller must
//
//  1. call Open between two commits,
//  2. call Load, and then Follow, on one goroutine,
//  3. once Follow has returned nil, call Finish between two commits, and
//  4. trim and remove no origin log until it has called Close.
package island

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

const (
	// pollInterval is how often an idle island checks its timers, and whether it can end.
	pollInterval = 50 * time.Millisecond
	// handOverTimeout is how long the fork may pause for the cluster to catch up with it.
	handOverTimeout = 2 * time.Second
)

// Config sets up an Island.
type Config struct {
	Store *store.Store
	// EndedLogs are the ended logs that the cluster has yet to get, and Log is the current one.
	EndedLogs []*originlog.Ended
	Log       *originlog.Log
	// PreviousIsland is how far this run's previous island got, if there was one.
	PreviousIsland LogPoint
	// AwaitSpace waits while the disk is full.
	AwaitSpace func()
	// Applied is called for each commit of the fork, and must not block.
	Applied func(state.Applied)
}

// LogPoint is a place in an origin's log.
type LogPoint struct {
	origin ident.Incarnation
	seq    ident.Seq
}

// Island is a fork and the state of applying the logs to it. It is not safe for concurrent use, but its Fork is.
type Island struct {
	*store.Fork
	config Config
	cursor *originlog.Cursor
	// applied is the last entry of the current log that the fork has applied.
	applied ident.Seq
	// dueWills has the wills that are due and not yet in the log, by client.
	dueWills map[string]*entry.Publish
	// deferWills keeps them out of the log while an earlier island or the cluster may have published them.
	deferWills bool
}

// Open forks the store.
func Open(config Config) (*Island, error) {
	own := config.Log.Origin()
	fork, err := config.Store.Fork(own.Node, config.AwaitSpace)
	if err != nil {
		return nil, err
	}
	applied := fork.Origin(own.Incarnation).AppliedThrough
	return &Island{Fork: fork, config: config, cursor: config.Log.CursorAfter(applied), applied: applied, dueWills: map[string]*entry.Publish{}}, nil
}

// Load brings the fork up to where earlier runs and islands had got, and ends the connections of earlier
// runs. Most of the wills that fall due on the way are in those logs already, so it appends only the rest.
func (i *Island) Load(ctx context.Context) error {
	i.deferWills = true
	for _, ended := range i.config.EndedLogs {
		if _, err := shipper.Finish(ctx, i, ended); err != nil {
			return err
		}
	}
	if err := shipper.SealWithoutLogs(ctx, i, i.config.Log.Origin()); err != nil {
		return err
	}
	for earlier := i.config.PreviousIsland; earlier.origin == i.Incarnation() && i.applied < earlier.seq; {
		if err := i.applyNextBatch(earlier.seq); err != nil {
			return err
		}
	}
	i.deferWills = false
	// Follow waits for the cluster to apply this entry, so the island cannot end while it is cut off.
	if err := i.config.Log.AppendOwn("", new(entry.Noop)); err != nil {
		return err
	}
	return i.appendWills()
}

// Follow applies new entries to the fork, and returns nil once the cluster has applied all that the fork has.
// Under steady traffic the cluster would never catch up. So if it is close behind, which means that it
// reaches a target within handOverTimeout, the fork pauses for it.
func (i *Island) Follow(ctx context.Context) error {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	target, _ := i.config.Log.Seqs()
	for targetSetAt := time.Now(); ctx.Err() == nil; {
		if i.clusterApplied() >= target {
			if i.clusterApplied() >= i.applied || time.Since(targetSetAt) < handOverTimeout && i.awaitCluster(ctx) {
				return nil
			}
			target, targetSetAt = i.applied, time.Now()
		}
		durable, changed := i.config.Log.Durable()
		if err := i.applyNextBatch(durable); err != nil {
			return err
		}
		if err := i.applyDueTimers(); err != nil {
			return err
		}
		if i.applied == durable {
			select {
			case <-changed:
			case <-poll.C:
			case <-ctx.Done():
			}
		}
	}
	return context.Cause(ctx)
}

// awaitCluster reports whether the cluster has caught up with the fork within handOverTimeout.
func (i *Island) awaitCluster(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	for i.clusterApplied() < i.applied {
		if !wake.Sleep(ctx, 2*time.Millisecond) {
			return false
		}
	}
	return true
}

// Finish applies the entries that the cluster has applied ahead of the fork, so that the clients get each
// entry's events exactly once. It appends no wills, since the cluster has published those of these entries.
func (i *Island) Finish() (err error) {
	i.deferWills = true
	for last := i.clusterApplied(); err == nil && i.applied < last; {
		err = i.applyNextBatch(last)
	}
	return err
}

// Close removes the fork.
func (i *Island) Close() error {
	i.cursor.Close()
	return i.Fork.Close()
}

// Reached is how far the fork has applied the current log.
func (i *Island) Reached() LogPoint { return LogPoint{i.Incarnation(), i.applied} }

// Incarnation is the origin whose log the island follows.
func (i *Island) Incarnation() ident.Incarnation { return i.config.Log.Origin().Incarnation }

func (i *Island) clusterApplied() ident.Seq {
	return i.config.Store.Origin(i.Incarnation()).AppliedThrough
}

// Push implements shipper.Destination.
func (i *Island) Push(ctx context.Context, batch entry.Batch) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return i.apply(batch)
}

// Seal implements shipper.Destination.
func (i *Island) Seal(_ context.Context, seal entry.Seal) error {
	if err := i.apply(seal); err != nil {
		return err
	}
	return i.applyDueTimers()
}

// applyNextBatch applies one batch of the entries up to last.
func (i *Island) applyNextBatch(last ident.Seq) error {
	batch, err := i.cursor.Batch(last)
	if err != nil || batch.Count == 0 {
		return err
	}
	i.applied = batch.Last()
	return i.apply(batch)
}

func (i *Island) applyDueTimers() (err error) {
	for due := i.Due(); err == nil && due != 0 && due <= i.Now(); due = i.Due() {
		err = i.apply(entry.Tick{})
	}
	return err
}

// apply commits a command to the fork. It appends the wills that fall due before any client hears of the
// commit, so whatever a device publishes after it reconnects comes after its will.
func (i *Island) apply(command entry.Command) error {
	applied, err := i.Apply(i.Head().Index+1, entry.Commit{Time: i.Now(), Commands: []entry.Command{command}})
	if err != nil {
		return err
	}
	for _, event := range applied.Events {
		switch e := event.(type) {
		case state.WillDue:
			i.dueWills[e.Client] = e.Will
		case *state.Message:
			if e.WillOf != nil && i.deferWills {
				delete(i.dueWills, e.Client)
			}
		case state.SessionEvent:
			if _, reconnected := e.Change.(state.Connected); reconnected && i.deferWills {
				delete(i.dueWills, e.Client)
			}
		}
	}
	if !i.deferWills {
		err = i.appendWills()
	}
	i.config.Applied(applied)
	return err
}

func (i *Island) appendWills() error {
	for _, client := range slices.Sorted(maps.Keys(i.dueWills)) {
		if err := i.config.Log.AppendOwn(client, i.dueWills[client]); err != nil {
			return err
		}
		delete(i.dueWills, client)
	}
	return nil
}
