// Package storetest gives tests a real store without replication, so that they
// decide what each commit holds.
package storetest

import (
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/host"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/store"
)

// Origin is the author of every entry.
const Origin ident.Incarnation = 1

// T is what both testing and rapid offer.
type T interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// Store is in memory. Only the test's goroutine may call Commit.
type Store struct {
	*store.Store
	t    T
	last ident.Seq
}

// Open returns an empty store that is closed with the test.
func Open(t T) *Store {
	t.Helper()
	h := host.Real()
	h.FS = vfs.NewMem()
	s, err := store.Open(h, "store", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	})
	return &Store{Store: s, t: t}
}

// Commit applies entries as one commit. One without a version gets its seq as that.
func (s *Store) Commit(entries ...entry.Entry) state.Applied {
	s.t.Helper()
	batch := entry.Batch{Origin: ident.Origin{Node: "test", Incarnation: Origin}, First: s.last + 1}
	for _, e := range entries {
		if s.last++; e.Version == 0 {
			e.Version = ident.Version(s.last)
		}
		batch.Add(e.Append(nil))
	}
	applied, err := s.Apply(s.Head().Index+1, entry.Commit{Commands: []entry.Command{batch}})
	if err != nil {
		s.t.Fatal(err)
	}
	return applied
}
