package storetest

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store"
)

// Fork is a fork of a Store. It is closed with the test, if not before.
type Fork struct {
	*store.Fork
	t      T
	closed bool
}

// Fork forks the store for a node.
func (s *Store) Fork(node string) *Fork {
	s.t.Helper()
	fork, err := s.Store.Fork(node, func() {})
	must(s.t, err)
	f := &Fork{Fork: fork, t: s.t}
	s.t.Cleanup(f.Close)
	return f
}

// CommitAt applies commands as one commit with the given time.
func (f *Fork) CommitAt(now ident.CommitTime, commands ...entry.Command) state.Applied {
	f.t.Helper()
	return commit(f.t, f.Store, now, commands)
}

// Close removes the fork.
func (f *Fork) Close() {
	f.t.Helper()
	if !f.closed {
		f.closed = true
		must(f.t, f.Fork.Close())
	}
}
