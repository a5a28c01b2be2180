package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// fsm is a raft.BatchingFSM that applies commits to the store. Raft calls it on one goroutine.
type fsm struct {
	config    Config
	snapshots *snapshots
	compactor *compactor
	announce  func(term, index uint64)
	// failure stops all applying, because a replica that skipped one entry would diverge.
	failure error
	// applyingSince is nil between commits.
	applyingSince atomic.Pointer[time.Time]

	mu      sync.Mutex
	applied ident.Index
	changed wake.Broadcast
}

func (f *fsm) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

func (f *fsm) ApplyBatch(logs []*raft.Log) []any {
	results := make([]any, len(logs))
	f.failOn(f.config.Log.Err()) // A log that has failed gives Raft no-ops in place of entries.
	if f.failure != nil {
		return results
	}
	last := logs[len(logs)-1]
	f.announce(last.Term, last.Index)
	// The file is set before any client can hear of these commits, and never set back while Raft replays.
	if ident.Index(last.Index) > f.applied {
		f.config.AppliedFile.set(last.Term, last.Index)
	}
	for _, log := range logs {
		f.compactor.count(log)
		// Raft replays from its snapshot, and the store is usually past that.
		if f.failure == nil && log.Type == raft.LogCommand && ident.Index(log.Index) > f.applied {
			f.failOn(f.apply(log))
		}
	}
	return results
}

func (f *fsm) apply(log *raft.Log) error {
	began := time.Now()
	defer f.config.Log.Meters.Apply.Since(began)
	f.applyingSince.Store(&began)
	defer f.applyingSince.Store(nil)
	commit, err := entry.DecodeCommit(log.Data)
	if err != nil {
		return fmt.Errorf("commit %d is damaged or from a newer release: %w", log.Index, err)
	}
	f.config.Applying.Lock()
	defer f.config.Applying.Unlock()
	applied, err := f.config.Store.Apply(ident.Index(log.Index), commit)
	if errors.Is(err, store.ErrDiscarded) { // The snapshot that is awaited covers this commit.
		return nil
	} else if err != nil {
		return err
	}
	f.config.Applied(applied)
	f.advance(applied.Head.Index)
	return nil
}

func (f *fsm) failOn(err error) {
	if err != nil && f.failure == nil {
		f.failure = err
		f.config.Fail(err)
	}
}

func (f *fsm) advance(index ident.Index) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.applied = index
	f.changed.Notify()
}

// AwaitApplied waits until this node has applied index.
func (g *Group) AwaitApplied(ctx context.Context, index ident.Index) error {
	return g.fsm.await(ctx, index)
}

func (f *fsm) await(ctx context.Context, index ident.Index) error {
	for {
		f.mu.Lock()
		applied, changed := f.applied, f.changed.Changed()
		f.mu.Unlock()
		if applied >= index {
			return nil
		}
		if !wake.Await(ctx, changed) {
			return context.Cause(ctx)
		}
	}
}

// IsBehind reports whether commits arrive faster than this node applies them.
func (g *Group) IsBehind() bool {
	const usualLag = 8 // No more commits than this wait for a node that keeps up, even under a flood.
	g.fsm.mu.Lock()
	defer g.fsm.mu.Unlock()
	return ident.Index(g.raft.CommitIndex()) > g.fsm.applied+usualLag
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.config.Log.Meters.SnapshotsTaken.Add(1)
	return localSnapshot{f.snapshots, f.applied}, f.failure
}

type localSnapshot struct {
	*snapshots
	applied ident.Index
}

func (s localSnapshot) Persist(to raft.SnapshotSink) error {
	if err := s.store.Flush(); err != nil {
		return err
	}
	if s.log.AwaitsSnapshot() {
		return store.ErrDiscarded
	}
	return s.save(raftlog.Snapshot{Meta: to.(*sink).meta, Applied: s.applied})
}

func (localSnapshot) Release() {}

// Restore ignores its stream, because the sink has already staged the leader's snapshot in the store.
func (f *fsm) Restore(io.ReadCloser) error {
	if f.failure != nil {
		return f.failure
	}
	if err := f.config.Log.SetUint64(installKey, math.MaxUint64); err != nil {
		return err // Nothing has changed, and the leader sends the snapshot again.
	}
	f.config.Applying.Lock()
	defer f.config.Applying.Unlock()
	replaced, err := f.config.Store.Install()
	head := f.config.Store.Head()
	if err == nil {
		// The snapshot is saved only now, so that a crash never leaves the store behind it.
		err = f.snapshots.finishInstall(head.Index)
	}
	f.failOn(err)
	if err == nil && replaced {
		f.config.Installed(head)
		f.advance(head.Index)
	}
	return err
}
