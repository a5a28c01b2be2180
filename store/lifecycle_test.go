package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store"
)

// lifecycle takes a store through all that it does to a disk: it is created, applies the workload,
// rolls and trims segments, flushes, restarts, installs a snapshot, exports and verifies.
type lifecycle struct {
	*expectation
	disk  *faultfs.Disk
	store atomic.Pointer[store.Store]
	// promised is how far the store has said that it is durable.
	promised atomic.Uint64
	// again decides whether to retry after an error that leaves the store as it was.
	again func(error) bool
}

// expectation is the states that a lifecycle must go through.
type expectation struct {
	commands []entry.Command
	digests  []state.Digest
	log      []*state.Message
	snapshot []byte
}

// A lifecycle restarts after restartAt, and goes from installAt to snapshotAt by a snapshot.
const restartAt, installAt, snapshotAt = 4, 8, 11

func newExpectation(t *testing.T) *expectation {
	f := openSmall(t, vfs.NewMem())
	s := &expectation{commands: workload(), digests: []state.Digest{f.digest()}}
	for _, command := range s.commands {
		f.commit(command)
		if s.digests = append(s.digests, f.digest()); f.Head().Index == snapshotAt {
			s.snapshot = f.export()
		}
	}
	s.log = f.log
	f.close()
	return s
}

func openSmall(t tester, fs vfs.FS) *fixture {
	t.Helper()
	s, err := store.OpenSmall(fs, dir, quiet)
	check(t, err)
	return &fixture{Store: s, t: t, fs: fs, dir: dir}
}

func (s *expectation) newLifecycle(before func(*lifecycle, *faultfs.Frozen, faultfs.Op) error) *lifecycle {
	l := &lifecycle{expectation: s, again: func(error) bool { return false }}
	l.disk = faultfs.New(func(d *faultfs.Frozen, op faultfs.Op) error { return before(l, d, op) })
	return l
}

// run ends at the first error, with the store closed.
func (l *lifecycle) run() error {
	err := l.try(l.open)
	for index := ident.Index(1); err == nil && int(index) <= len(l.commands); index++ {
		err = l.step(l.store.Load(), index)
	}
	if s := l.store.Load(); err == nil {
		err = errors.Join(l.try(func() error { return s.Verify(context.Background()) }), l.try(func() error { return exportTo(io.Discard, s) }))
	}
	return errors.Join(err, l.close())
}

func (l *lifecycle) try(do func() error) error {
	err := do()
	for err != nil && l.again(err) {
		err = do()
	}
	return err
}

func (l *lifecycle) open() error {
	s, err := store.OpenSmall(l.disk, dir, quiet)
	l.store.Store(s)
	return err
}

func (l *lifecycle) close() error {
	if s := l.store.Swap(nil); s != nil {
		// Close does not wait for space, and all that counts was flushed before.
		if err := l.noteFlushed(s, s.Close()); err != nil && !l.again(err) {
			return err
		}
	}
	return nil
}

func (l *lifecycle) noteFlushed(s *store.Store, err error) error {
	if err == nil {
		l.promised.Store(uint64(s.Head().Index))
	}
	return err
}

func (l *lifecycle) step(s *store.Store, index ident.Index) error {
	_, err := s.Apply(index, entry.Commit{Time: ident.CommitTime(index) * 1000, Commands: l.commands[index-1 : index]})
	switch {
	case err != nil:
	case index == restartAt:
		if err = l.noteFlushed(s, s.Flush()); err == nil {
			err = l.close()
		}
		if err == nil {
			err = l.try(l.open)
		}
	case index == installAt:
		if err = l.try(func() error { return s.Receive(bytes.NewReader(l.snapshot)) }); err == nil {
			_, err = s.Install()
			err = l.noteFlushed(s, err)
		}
	case index%3 == 0 || int(index) == len(l.commands):
		if err = l.noteFlushed(s, s.Flush()); err == nil {
			err = s.ReclaimFlushed()
		}
		if err == nil { // what that has deleted
			err = s.Flush()
		}
	}
	return err
}

func exportTo(w io.Writer, s *store.Store) error {
	stream, _, err := s.Export()
	if err != nil {
		return err
	}
	_, err = io.Copy(w, stream)
	return errors.Join(err, stream.Close())
}

// crash is the disk as a power loss at one moment has left it.
type crash struct {
	when     string
	disk     vfs.FS
	promised ident.Index
}

func (l *lifecycle) crash(d *faultfs.Frozen, loss faultfs.Loss, when any) crash {
	return crash{fmt.Sprintf("%v, with what was not synced %s", when, loss), d.PowerLoss(loss, 1), ident.Index(l.promised.Load())}
}

// recovers checks that a crash left the state after some commit, and that the rest of the workload leads to the expected
// end.
func (s *expectation) recovers(t *testing.T, c crash) (from ident.Index) {
	defer func() {
		if t.Failed() {
			t.Log("the crash was at", c.when)
		}
	}()
	f := openSmall(t, c.disk)
	if from = f.Head().Index; from < c.promised {
		t.Fatalf("the store is back at %d but was durable at %d", from, c.promised)
	}
	same(t, "digest after the crash", s.digests[from], f.digest())
	f.hasLog(s.log[:f.Head().Position])
	for _, command := range s.commands[from:] {
		f.commit(command)
	}
	same(t, "digest after applying again", s.digests[len(s.commands)], f.digest())
	f.hasLog(s.log)
	check(t, f.Verify(t.Context()))
	f.close()
	return from
}

// ops lists the disk operations of a lifecycle without faults.
func (s *expectation) ops(t *testing.T) (ops []faultfs.Op) {
	check(t, s.newLifecycle(func(_ *lifecycle, _ *faultfs.Frozen, op faultfs.Op) error {
		ops = append(ops, op)
		return nil
	}).run())
	return ops
}
