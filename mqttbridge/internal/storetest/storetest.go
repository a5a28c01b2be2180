// Package storetest gives tests a real store without replication, so that they
// decide what each commit holds.
package storetest

import (
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/store"
)

// Origin is the author of the entries given to Commit.
const Origin ident.Incarnation = 1

// T is what both testing and rapid offer.
type T interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// Store is in memory. Only the test's goroutine may change it.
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

// Batch numbers an origin's next entries. One without a version gets a count as that.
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
