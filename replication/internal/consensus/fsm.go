package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store"
)

// fsm feeds committed entries to the store.
type fsm struct {
	config    Config
	snapshots *snapshots
	compactor *compactor
	committed func(*raft.Log)
	// failure stops all applying: skipping one entry would fork this replica.
	failure error
	// applying times the apply of one commit.
	applying stopwatch

	mu      sync.Mutex
	applied ident.Index
	changed wake.Broadcast
}

func (f *fsm) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

func (f *fsm) ApplyBatch(logs []*raft.Log) []any {
	if f.failure == nil { // a log that has failed gives Raft blanks
		f.stopOn(f.config.Log.failure())
	}
	if f.failure != nil {
		return make([]any, len(logs))
	}
	last := logs[len(logs)-1]
	f.committed(last)
	// Set before any client can hear of these, and never back while Raft replays.
	if ident.Index(last.Index) > f.applied {
		f.config.AppliedFile.set(last.Term, ident.Index(last.Index))
	}
	for _, log := range logs {
		f.compactor.count(log)
		// A node that joins has no early entries, so as a leader it may send a snapshot for which
		// a follower deletes its store. Every later leader must then send one too, and Raft does
		// that only if its log lacks entry 1. A compaction drops that entry.
		if log.Type == raft.LogConfiguration && log.Index > 1 && f.config.Log.held().first == 1 {
			f.compactor.due.Raise()
		}
		// Raft replays from its snapshot, and the store is usually past that.
		if f.failure == nil && log.Type == raft.LogCommand && ident.Index(log.Index) > f.applied {
			f.stopOn(f.apply(log))
		}
	}
	return make([]any, len(logs))
}

func (f *fsm) apply(log *raft.Log) error {
	defer f.config.Log.Meters.Apply.Since(time.Now())
	f.applying.start()
	defer f.applying.stop()
	commit, err := entry.DecodeCommit(log.Data)
	if err != nil {
		return fmt.Errorf("commit %d is damaged or from a newer release: %w", log.Index, err)
	}
	f.config.Applying.Lock()
	defer f.config.Applying.Unlock()
	applied, err := f.config.Store.Apply(ident.Index(log.Index), commit)
	if errors.Is(err, store.ErrDiscarded) { // the snapshot that is awaited covers this commit
		return nil
	} else if err != nil {
		return err
	}
	f.config.Applied(applied)
	f.advance(applied.Head.Index)
	return nil
}

func (f *fsm) stopOn(err error) {
	if err != nil {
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

func (f *fsm) await(ctx context.Context, index ident.Index) error {
	for {
		f.mu.Lock()
		applied, changed := f.applied, f.changed.Changed()
		f.mu.Unlock()
		if applied >= index {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.config.Log.Meters.SnapshotsTaken.Add(1)
	return flush{store: f.config.Store, index: f.applied}, f.failure
}

// flush is a snapshot that copies nothing: the store, once durable, is the snapshot.
type flush struct {
	store *store.Store
	index ident.Index
}

func (f flush) Persist(raftSink raft.SnapshotSink) error {
	if err := f.store.Flush(); err != nil {
		return err
	}
	return raftSink.(*sink).keep(f.index)
}

func (flush) Release() {}

// Restore ignores its stream: the sink has staged the bytes in the store already.
func (f *fsm) Restore(io.ReadCloser) error {
	if f.failure != nil {
		return f.failure
	}
	if err := f.config.Log.SetUint64(installKey, math.MaxUint64); err != nil {
		return err // nothing has changed, and the leader sends it again
	}
	f.config.Applying.Lock()
	defer f.config.Applying.Unlock()
	replaced, err := f.config.Store.Install()
	head := f.config.Store.Head()
	if err == nil {
		// Recorded only now, so that a crash never leaves the store behind its snapshot.
		err = f.snapshots.keepReceived(head.Index)
	}
	if f.stopOn(err); err == nil && replaced {
		f.config.Installed(head)
		f.advance(head.Index)
	}
	return err
}
