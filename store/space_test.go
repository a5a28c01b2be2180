package store_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store"
)

func TestDiskThatFillsAtAnyChangeOnlyDelays(t *testing.T) {
	t.Parallel()
	s := newExpectation(t)
	for _, target := range s.ops(t) {
		if !target.NeedsSpace() || !faultfs.InSample(target.Number, 12) {
			continue
		}
		var freed atomic.Bool
		l := s.newLifecycle(func(l *lifecycle, _ *faultfs.Frozen, op faultfs.Op) error {
			if op.Number < target.Number || !op.NeedsSpace() || freed.Load() {
				return nil
			}
			if running := l.store.Load(); running == nil || errors.Is(running.Trouble(), syscall.ENOSPC) {
				freed.Store(true) // for the next try
			}
			return syscall.ENOSPC
		})
		l.again = func(err error) bool {
			freed.Store(true)
			return errors.Is(err, syscall.ENOSPC) && !errors.Is(err, damage.Err)
		}
		if err := l.run(); err != nil {
			t.Fatalf("full from %v on: %v", target, err)
		}
		l.disk.Freeze(func(d *faultfs.Frozen) {
			same(t, "index", len(s.commands), int(s.recovers(t, l.crash(d, faultfs.Gone, target))))
		})
	}
}

// fullStore is a store whose second commit, or the flush of it, waits for space.
type fullStore struct {
	*fixture
	disk  *faultfs.Disk
	full  atomic.Bool
	ended chan error
}

// fullAt has the first change that each part of the store needs space for.
var fullAt = map[string]func(faultfs.Op) bool{
	"segment":     func(op faultfs.Op) bool { return op.Verb == faultfs.Write && strings.HasSuffix(op.Path, ".seg") },
	"offsets":     func(op faultfs.Op) bool { return op.Verb == faultfs.Write && strings.HasSuffix(op.Path, ".off") },
	"new segment": func(op faultfs.Op) bool { return op.Verb == faultfs.Create && strings.HasPrefix(op.Path, logDir) },
	"tables":      func(op faultfs.Op) bool { return op.NeedsSpace() && strings.HasPrefix(op.Path, tablesDir) },
}

var stuckPayloads = []string{"flushed", strings.Repeat("2", 100), "3", strings.Repeat("4", 100), "5"}

func fillDisk(t *testing.T, refuses func(faultfs.Op) bool, cause syscall.Errno) *fullStore {
	s := &fullStore{ended: make(chan error, 1)}
	s.disk = faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
		if s.full.Load() && refuses(op) {
			return cause
		}
		return nil
	})
	s.fixture = openSmall(t, s.disk)
	s.ship(a1, publish("t", stuckPayloads[0], 1))
	s.flush()
	s.full.Store(true)
	var entries []entry.Entry
	for i, payload := range stuckPayloads[1:] {
		entries = append(entries, publish("t", payload, ident.Version(i+2)))
	}
	go func(running *store.Store) {
		_, err := running.Apply(2, entry.Commit{Commands: []entry.Command{batch(a1, 2, entries...)}})
		s.ended <- errors.Join(err, running.Flush())
	}(s.Store)
	eventually.Check(t, func() error {
		if trouble := s.Trouble(); !errors.Is(trouble, syscall.ENOSPC) || errors.Is(trouble, damage.Err) {
			return fmt.Errorf("the trouble is %w", trouble)
		}
		return nil
	})
	return s
}

func (f *fixture) payloadsOf(topic string) (payloads []string) {
	for _, m := range f.history(topic) {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}

func (s *fullStore) afterPowerLoss(t *testing.T, loss faultfs.Loss) []string {
	var left vfs.FS
	s.disk.Freeze(func(d *faultfs.Frozen) { left = d.PowerLoss(loss, 1) })
	return open(t, left).payloadsOf("t")
}

func TestReadsGoOnWhileAWriteWaitsForSpace(t *testing.T) {
	for name, refuses := range fullAt {
		for _, cause := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
			t.Run(name+"/"+cause.Error(), func(t *testing.T) {
				t.Parallel()
				s := fillDisk(t, refuses, cause)
				same(t, "history while waiting", stuckPayloads, s.payloadsOf("t"))
				same(t, "flushed while waiting", 1, s.Flushed())
				same(t, "writes that have ended", 0, len(s.ended))

				s.full.Store(false)
				check(t, <-s.ended)
				check(t, s.Trouble())
				check(t, s.Verify(t.Context()))
				same(t, "history after a power loss", stuckPayloads, s.afterPowerLoss(t, faultfs.Gone))
				s.close()
			})
		}
	}
}

func TestCloseEndsAWaitForSpace(t *testing.T) {
	for name, refuses := range fullAt {
		for _, first := range []string{"Close", "StopWaiting"} {
			t.Run(name+"/"+first, func(t *testing.T) {
				t.Parallel()
				s := fillDisk(t, refuses, syscall.ENOSPC)
				if first == "StopWaiting" {
					s.StopWaiting()
					failsWith(t, "the write", <-s.ended, "no space left")
				}
				failsWith(t, "Close", s.Close(), "no space left")
				if first == "Close" && <-s.ended == nil {
					t.Error("the write succeeded")
				}
				same(t, "history after a restart", stuckPayloads[:1], s.afterPowerLoss(t, faultfs.Kept))
			})
		}
	}
}

// Space would not bring back what the sync has dropped.
func TestSyncThatFindsTheDiskFullIsNotWaitedOut(t *testing.T) {
	for _, ext := range []string{".seg", ".off", "/log", ".log"} {
		var armed atomic.Bool
		f := open(t, faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
			if op.Verb == faultfs.Sync && strings.HasSuffix(op.Path, ext) && armed.Swap(false) {
				return syscall.ENOSPC
			}
			return nil
		}))
		f.ship(a1, publish("t", "x", 1))
		armed.Store(true)
		failsWith(t, "Flush", f.Flush(), ext+": no space left")
		if trouble := f.Trouble(); trouble == nil || errors.Is(trouble, syscall.ENOSPC) || errors.Is(trouble, damage.Err) {
			t.Errorf("the trouble is %v", trouble)
		}
		stopped(t, f, "no space left")
	}
}

func TestLogIsSyncedAheadOfAFlushAndAFailureThereStopsTheStore(t *testing.T) {
	var armed atomic.Bool
	f := open(t, faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
		if op.Verb == faultfs.Sync && strings.HasSuffix(op.Path, ".seg") && armed.Swap(false) {
			return syscall.EIO
		}
		return nil
	}))
	armed.Store(true)
	f.ship(a1, publish("t", strings.Repeat("x", 3<<20), 1))
	eventually.Check(t, func() error {
		if f.Trouble() == nil {
			return errors.New("nothing has failed")
		}
		return nil
	})
	failsWith(t, "Flush", f.Flush(), "sync the log")
}
