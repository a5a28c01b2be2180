package store

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/query"
	"github.com/braidmq/braidmq/store/internal/rules"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

// topicCacheShare limits the cache of topics' records to a sixteenth of the memory. It takes only what its topics need.
const topicCacheShare = 16

// engine keeps the open replica. It applies commits to it, flushes it, hands out views of it, and
// replaces it with a snapshot. Its locks are taken in the order in which they are listed.
type engine struct {
	directory
	options

	// commitClock and steadyClock run on from the last commit's times.
	commitClock, steadyClock *ident.CommitClock
	// originNames and sites are caches by incarnation, so that a delivery need not take mu.
	originNames, sites  sync.Map
	flushes             meter.Latency
	syncSoon, flushSoon wake.Signal

	// files is held for reading while the replica's files are in use, and for writing to close them.
	files sync.RWMutex
	// trimming keeps segments from being removed while link makes hard links to them.
	trimming sync.Mutex
	// flushing allows one flush, sync or checkpoint at a time.
	flushing sync.Mutex
	// mu guards the fields below, and all that the replica has in memory. Of the readers, only one of a topic's
	// index takes it, to open its view.
	mu sync.Mutex
	*replica
	// closed says why the replica's files are closed. It is nil while they are open.
	closed error

	// viewing lets a reader open a view without waiting for Apply. To change the fields below takes both it and mu.
	viewing   sync.Mutex
	published published
	// openViews counts the open views that were taken since the last trim.
	openViews *sync.WaitGroup
}

// published is the state after the last commit, which is what readers see.
type published struct {
	// tables is open for as long as the replica is.
	tables    kv.View
	head      state.Head
	rules     ident.RulesLevel
	retention state.Retention
	skips     state.Skips
	sessions  uint64
}

type options struct {
	logger       *slog.Logger
	openTables   func(vfs.FS, string, *slog.Logger, *disk.Health) (*kv.DB, error)
	segmentBytes int64
}

// replica is one open copy of the state: its tables, its log, and the state machine that writes them.
type replica struct {
	tables  *kv.DB
	topics  *topics.Table
	log     *messagelog.Log
	machine *rules.Machine
	// flushed and flushedRetention are as of the last flush, which is where a crash leads back to.
	flushed          ident.Index
	flushedRetention state.Retention
	// unmatchedValues speeds up wildcard searches among the topics that have a retained value.
	unmatchedValues unmatched.Cache
	// peakCarried is the most that was carried over at any time since those tables were last compacted.
	peakCarried entry.Size
}

func (r *replica) close() error { return errors.Join(r.log.Close(), r.tables.Close()) }

func (r *replica) unflushed() int { return r.tables.Unflushed() + r.topics.Unflushed() }

func openEngine(dir directory, o options) (_ *engine, err error) {
	e := &engine{directory: dir, options: o, syncSoon: wake.NewSignal(), flushSoon: wake.NewSignal(), openViews: new(sync.WaitGroup)}
	if err := dir.fs.RemoveAll(dir.path(scratchDir)); err != nil {
		return nil, err
	}
	if e.replica, err = e.openCurrent(); err != nil {
		return nil, err
	}
	e.publish()
	head := e.machine.Head()
	e.commitClock, e.steadyClock = ident.NewCommitClock(head.Time), ident.NewCommitClock(ident.CommitTime(head.SteadyTime()))
	return e, nil
}

// openCurrent opens the replica in currentDir, after any nextDir has taken its place.
func (e *engine) openCurrent() (*replica, error) {
	hasNext, err := e.exists(nextDir)
	if hasNext {
		if err = e.fs.RemoveAll(e.path(currentDir)); err == nil {
			err = e.rename(nextDir, currentDir)
		}
	}
	if err != nil {
		return nil, err
	}
	return e.openReplica(currentDir, e.health)
}

func (e *engine) openReplica(name string, health *disk.Health) (*replica, error) {
	// The log's directory is created last. So if it exists, missing tables are damage, and not a new store.
	hasLog, err := e.exists(name, logDir)
	if hasLog {
		_, err = inspectTables(e.fs, e.path(name))
	}
	if err != nil {
		return nil, err
	}
	tables, err := e.openTables(e.fs, e.path(name, tablesDir), e.logger, health)
	if err != nil {
		return nil, err
	}
	r := &replica{tables: tables, topics: topics.New(tables, host.Memory()/topicCacheShare)}
	meta, err := schema.GetMeta(tables)
	if err == nil {
		err = health.Retry(func() (err error) {
			r.log, err = messagelog.Open(e.fs, e.path(name, logDir), meta.Head.Position, e.segmentBytes)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, tables.Close())
	}
	if r.machine, err = rules.New(tables, r.topics, r.log); err != nil {
		return nil, errors.Join(err, r.close())
	}
	r.flushed, r.flushedRetention = r.machine.Head().Index, r.machine.Retention()
	return r, nil
}

// Apply applies the commit at index, unless the store is already past it. Its messages can be read when it returns.
// On a full disk it waits for space, while reads go on. After an error the store refuses all further use.
func (e *engine) Apply(index ident.Index, commit entry.Commit) (state.Applied, error) {
	applied, unflushed, err := e.applyInMemory(index, commit)
	if err != nil {
		return applied, err
	}
	// The wait for space is outside mu. Only Install changes e.log, and it never runs beside Apply.
	if err := e.health.Retry(e.log.WritePending); err != nil {
		return state.Applied{}, e.health.Fail(fmt.Errorf("apply commit %d: %w", index, err))
	}
	switch {
	case unflushed > limits.MostUnflushedBytes:
		err = e.Flush()
	case unflushed > limits.UnflushedBytes:
		e.flushSoon.Raise()
	case e.log.UnsyncedBytes() > syncEvery:
		e.syncSoon.Raise()
	}
	return applied, err
}

// applyInMemory is the part of Apply that holds mu. If the disk is full, the log keeps the new messages in memory.
func (e *engine) applyInMemory(index ident.Index, commit entry.Commit) (applied state.Applied, unflushed int, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	head, retention, level := e.machine.Head(), e.machine.Retention(), e.machine.Rules()
	if err := e.checkUsable(); err != nil || index <= head.Index {
		return state.Applied{Head: head}, 0, err
	}
	e.peakCarried = max(e.peakCarried, carriedSize(retention))
	if level >= ruleset.Level2 {
		err = e.topics.UseLevel2(head.Position + 1)
	}
	if err == nil {
		applied, err = e.machine.Apply(index, commit)
	}
	if err == nil {
		err = e.log.Write()
	}
	if err != nil {
		return state.Applied{}, 0, e.health.Fail(fmt.Errorf("apply commit %d: %w", index, err))
	}
	e.advanceClocks(applied.Head)
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok && m.Retain && m.Replaces == 0 {
			e.unmatchedValues.Add(m.Topic, m.Position)
		}
	}
	if trimmed := e.machine.Retention().Trimmed.Position; trimmed != retention.Trimmed.Position && e.log.CanTrim(trimmed) {
		e.flushSoon.Raise() // Segments can be removed only after a flush.
	}
	if e.machine.Rules() != level {
		e.flushSoon.Raise() // Once the new level is on disk, an older release refuses to open the store.
	}
	e.publish()
	return applied, e.unflushed(), nil
}

// publish shows the replica's present state to readers. The caller holds mu, and the replica is open.
func (e *engine) publish() {
	m := e.machine
	e.setPublished(published{e.tables.View(), m.Head(), m.Rules(), m.Retention(), m.Skips(), m.Sessions()})
}

func (e *engine) setPublished(next published) {
	e.viewing.Lock()
	previous := e.published.tables
	e.published = next
	e.viewing.Unlock()
	if previous != (kv.View{}) {
		previous.Close()
	}
}

func (e *engine) lastPublished() published {
	e.viewing.Lock()
	defer e.viewing.Unlock()
	return e.published
}

// close closes the replica. The caller holds files and mu.
func (e *engine) close() error {
	withoutTables := e.published
	withoutTables.tables = kv.View{}
	e.setPublished(withoutTables)
	return e.replica.close()
}

func (e *engine) advanceClocks(head state.Head) {
	e.commitClock.Observe(head.Time)
	e.steadyClock.Observe(ident.CommitTime(head.SteadyTime()))
}

// checkUsable fails if the store is closed, discarded or stopped by an error. The caller holds mu or files.
func (e *engine) checkUsable() error { return cmp.Or(e.closed, e.health.Failure()) }

// OpenView implements query.Store, through which all queries read.
func (e *engine) OpenView(topicNames []string) (*query.View, error) {
	e.files.RLock()
	if len(topicNames) > 0 {
		e.mu.Lock()
		defer e.mu.Unlock()
	}
	if err := e.checkUsable(); err != nil {
		e.files.RUnlock()
		return nil, err
	}
	e.viewing.Lock()
	views, p := e.openViews, e.published
	views.Add(1)
	tables := p.tables.Clone()
	e.viewing.Unlock()
	v := &query.View{
		Tables: tables, Log: e.log.Reader(), Health: e.health,
		Head: p.head.Position, Retention: p.retention, Skips: p.skips,
		UnmatchedTopics: &e.topics.Unmatched, UnmatchedValues: &e.unmatchedValues,
		Release: func() {
			views.Done()
			e.files.RUnlock()
		},
	}
	for _, name := range topicNames {
		v.Indexes = append(v.Indexes, e.topics.Index(name))
	}
	return v, nil
}

// locked calls use between two commits, and shows to readers what it has changed.
func (e *engine) locked(use func(*replica)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	use(e.replica)
	if e.checkUsable() == nil {
		e.publish()
	}
}

// ifUsable calls use with the replica unless the store is unusable, and keeps its files open meanwhile.
func (e *engine) ifUsable(use func(*replica) error) error {
	e.files.RLock()
	defer e.files.RUnlock()
	if e.checkUsable() != nil {
		return nil
	}
	return use(e.replica)
}

func (e *engine) closeFiles() error {
	e.files.Lock()
	defer e.files.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed != nil { // Discard, or an install that failed, has closed them already.
		return nil
	}
	e.closed = errClosed
	return e.close()
}
