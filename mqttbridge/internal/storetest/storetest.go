// Package storetest gives tests a real store without replication, so that they decide what each commit holds.
package storetest

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

// Origin is the origin of the entries that are given to Commit.
const Origin ident.Incarnation = 1

// T is the part of testing.T that rapid.T has too.
type T interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// Store is a store on a file system in memory. Only the test's goroutine may change it.
type Store struct {
	*store.Store
	fs      vfs.FS
	t       T
	last    map[ident.Origin]ident.Seq
	version ident.Version
}

// Open returns an empty store that is closed with the test.
func Open(t T) *Store {
	t.Helper()
	h := host.Real()
	h.FS = vfs.NewMem()
	s, err := store.Open(h, "store", slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return &Store{Store: s, fs: h.FS, t: t, last: map[ident.Origin]ident.Seq{}}
}

// Commit applies entries as one commit, in which no time passes.
func (s *Store) Commit(entries ...entry.Entry) state.Applied {
	s.t.Helper()
	return s.CommitAt(0, s.Batch(ident.Origin{Node: "test", Incarnation: Origin}, entries...))
}

// Batch gives entries an origin's next seqs. An entry without a version gets one from a counter.
func (s *Store) Batch(origin ident.Origin, entries ...entry.Entry) entry.Batch {
	batch := entry.Batch{Origin: origin, First: s.last[origin] + 1}
	for _, e := range entries {
		s.version++
		if e.Version == 0 {
			e.Version = s.version
		}
		batch.Add(e.Append(nil))
		s.last[origin]++
	}
	return batch
}

// CommitAt applies commands as one commit with the given time.
func (s *Store) CommitAt(now ident.CommitTime, commands ...entry.Command) state.Applied {
	s.t.Helper()
	return commit(s.t, s.Store, now, commands)
}

func commit(t T, s *store.Store, now ident.CommitTime, commands []entry.Command) state.Applied {
	t.Helper()
	applied, err := s.Apply(s.Head().Index+1, entry.Commit{Time: now, Commands: commands})
	must(t, err)
	return applied
}

// Quota is how many bytes a sweep carries over for one session or group. The last message may go over it.
const Quota = 256 * limits.KiB

// policy is the shortest and smallest retention that a node accepts.
var policy = state.Policy{Age: time.Second, Size: limits.MiB}

// RetentionMillis is how long it takes until a message is due to leave the log.
const RetentionMillis = 2000

// RaiseFloor gives commit the command that raises the floor, if that is due as of the last commit.
func (s *Store) RaiseFloor(commit func(entry.Command)) {
	s.t.Helper()
	floor, err := s.NextFloor(policy, s.Head().Time)
	must(s.t, err)
	if floor.Position > 0 {
		commit(entry.Floor{To: floor})
	}
}

// SweepAll gives commit the sweeps that drop all the log below the floor.
func (s *Store) SweepAll(commit func(entry.Command)) {
	s.t.Helper()
	must(s.t, s.Sweep(store.SweepTerms{Policy: policy, Commit: func(c entry.Command) error {
		commit(c)
		return nil
	}}))
}

// Damage flips a byte of the logged message that has this payload.
func (s *Store) Damage(payload string) {
	s.t.Helper()
	const dir = "store/current/log"
	names, err := s.fs.List(dir)
	must(s.t, err)
	for _, name := range names {
		f, err := s.fs.OpenReadWrite(s.fs.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
		must(s.t, err)
		data, err := io.ReadAll(f)
		at := bytes.Index(data, []byte(payload))
		if err == nil && at >= 0 {
			_, err = f.WriteAt([]byte{^data[at]}, int64(at))
		}
		must(s.t, errors.Join(err, f.Close()))
		if at >= 0 {
			return
		}
	}
	s.t.Fatal("no segment holds ", payload)
}

// Fork is a fork of a Store. It is closed with the test, if not before.
type Fork struct {
	*store.Fork
	t T
	// Close removes the fork.
	Close func()
}

// Fork forks the store for a node.
func (s *Store) Fork(node string) *Fork {
	s.t.Helper()
	fork, err := s.Store.Fork(node, func() {})
	must(s.t, err)
	f := &Fork{Fork: fork, t: s.t, Close: sync.OnceFunc(func() { must(s.t, fork.Close()) })}
	s.t.Cleanup(f.Close)
	return f
}

// CommitAt applies commands as one commit with the given time.
func (f *Fork) CommitAt(now ident.CommitTime, commands ...entry.Command) state.Applied {
	f.t.Helper()
	return commit(f.t, f.Store, now, commands)
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
