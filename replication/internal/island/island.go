// Package island keeps a cut-off node's clients served. It forks the store, and applies
// the node's own entries to the fork as soon as they are on disk. The cluster gets the
// same entries from the shipper, whenever it can be reached.
//
// Its user must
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
	// pollInterval is how late a timer, or the end of the island, may be noticed.
	pollInterval = 50 * time.Millisecond
	// handOverTimeout is how long the fork may stand still for the cluster to draw level.
	handOverTimeout = 2 * time.Second
)

// Config sets up an Island.
type Config struct {
	Store *store.Store
	// Leftovers are the logs of earlier runs that the cluster has yet to get, and Log the present one.
	Leftovers []*originlog.Ended
	Log       *originlog.Log
	// Earlier is how far the island before this one got.
	Earlier Mark
	// AwaitSpace waits while the disk is full.
	AwaitSpace func()
	// Applied is called for each commit of the fork, and must not block.
	Applied func(state.Applied)
}

// Mark is a place in an origin's log.
type Mark struct {
	origin ident.Incarnation
	seq    ident.Seq
}

// Mark is how far the island has followed its log.
func (i *Island) Mark() Mark { return Mark{i.Own(), i.applied} }

// Island is not safe for concurrent use, but its Fork is.
type Island struct {
	*store.Fork
	config Config
	cursor *originlog.Cursor
	// applied is the last entry of the present log that the fork has.
	applied ident.Seq
	// dueWills are due and not yet in the log, by client.
	dueWills map[string]*entry.Publish
	// deferWills keeps them out of it, while someone else may have published them.
	deferWills bool
}

// Open forks the store.
func Open(config Config) (*Island, error) {
	own := config.Log.Origin()
	fork, err := config.Store.Fork(own.Node, config.AwaitSpace)
	if err != nil {
		return nil, err
	}
	mark := fork.Origin(own.Incarnation).AppliedThrough
	return &Island{Fork: fork, config: config, cursor: config.Log.Follow(mark), applied: mark, dueWills: map[string]*entry.Publish{}}, nil
}

// Close removes the fork.
func (i *Island) Close() error {
	i.cursor.Close()
	return i.Fork.Close()
}

// Load applies what earlier runs and islands have left, and ends the runs' connections. The logs have
// most of the wills that fall due meanwhile, so only the rest are published.
func (i *Island) Load(ctx context.Context) error {
	i.deferWills = true
	for _, left := range i.config.Leftovers {
		if _, err := shipper.Finish(ctx, i, left); err != nil {
			return err
		}
	}
	if err := shipper.SealWithoutLogs(ctx, i, i.config.Log.Origin()); err != nil {
		return err
	}
	for earlier := i.config.Earlier; earlier.origin == i.Own() && i.applied < earlier.seq; {
		if err := i.applyNextBatch(earlier.seq); err != nil {
			return err
		}
	}
	i.deferWills = false
	// The cluster must apply something of this island's before that can end.
	if err := i.config.Log.AppendOwn("", new(entry.Noop)); err != nil {
		return err
	}
	return i.logWills()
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

func (i *Island) applyDueTimers() (err error) {
	for due := i.Due(); err == nil && due != 0 && due <= i.Now(); due = i.Due() {
		err = i.apply(entry.Tick{})
	}
	return err
}

// apply logs the wills before any client hears of the commit. A device that connects again
// thus announces itself after its will.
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
			if _, back := e.Change.(state.Connected); back && i.deferWills {
				delete(i.dueWills, e.Client)
			}
		}
	}
	if !i.deferWills {
		err = i.logWills()
	}
	i.config.Applied(applied)
	return err
}

func (i *Island) logWills() error {
	for _, client := range slices.Sorted(maps.Keys(i.dueWills)) {
		if err := i.config.Log.AppendOwn(client, i.dueWills[client]); err != nil {
			return err
		}
		delete(i.dueWills, client)
	}
	return nil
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

// Own is the origin whose log the island follows.
func (i *Island) Own() ident.Incarnation { return i.config.Log.Origin().Incarnation }

func (i *Island) clusterApplied() ident.Seq { return i.config.Store.Origin(i.Own()).AppliedThrough }

// Follow keeps the fork up to date, and returns nil once the cluster has all that it has.
// Under steady traffic that never happens by itself, so the fork waits when the cluster
// is close behind.
func (i *Island) Follow(ctx context.Context) error {
	look := time.NewTicker(pollInterval)
	defer look.Stop()
	target, _ := i.config.Log.Marks()
	for set := time.Now(); ctx.Err() == nil; {
		if i.clusterApplied() >= target {
			if i.clusterApplied() >= i.applied || time.Since(set) < handOverTimeout && i.awaitCluster(ctx) {
				return nil
			}
			target, set = i.applied, time.Now()
		}
		durable, grown := i.config.Log.Durable()
		if err := i.applyNextBatch(durable); err != nil {
			return err
		}
		if err := i.applyDueTimers(); err != nil {
			return err
		}
		if i.applied == durable {
			select {
			case <-grown:
			case <-look.C:
			case <-ctx.Done():
			}
		}
	}
	return context.Cause(ctx)
}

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

// Finish brings the fork exactly as far as the cluster is, so that each entry's events
// reach the clients from one of the two. The cluster has published the wills that these
// entries bring about.
func (i *Island) Finish() (err error) {
	i.deferWills = true
	for committed := i.clusterApplied(); err == nil && i.applied < committed; {
		err = i.applyNextBatch(committed)
	}
	return err
}
