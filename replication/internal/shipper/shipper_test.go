package shipper_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/replication/internal/peernet"
	"github.com/braidmq/braidmq/replication/internal/shipper"
	"github.com/braidmq/braidmq/store"
)

var quiet = slog.New(slog.DiscardHandler)

// leader commits to a real store over the real stream, and fails as Raft may: it
// drops a command and commits later ones, or commits one and reports an error.
type leader struct {
	t     *testing.T
	store *store.Store
	// streams counts those that the shipper has opened.
	streams int

	mu     sync.Mutex
	random *rand.Rand
	index  ident.Index
	logged []string
	// delays says, for each origin, whether its seal delayed the disconnects.
	delays map[ident.Origin]bool
	// beforeCommit runs before each command is decided.
	beforeCommit        func()
	neverConfirmBatches bool
	// island is what the shipper is told of its node.
	island bool
	// log is the live one, which is told what is applied.
	log *originlog.Log
}

func newLeader(t *testing.T, seed uint64) *leader {
	st, err := store.Open(host.Host{FS: vfs.NewMem()}, "store", quiet)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = st.Close() })
	return &leader{t: t, store: st, random: rand.New(rand.NewPCG(seed, 1)), beforeCommit: func() {}, delays: map[ident.Origin]bool{}}
}

func (l *leader) AwaitApplied(context.Context, ident.Index) error { return nil }

// OpenStream alternates between a connection and the leader's stream to itself.
func (l *leader) OpenStream(ctx context.Context) (*forward.Stream, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if l.streams++; l.streams%2 == 0 {
		return forward.OpenLocal(ctx, l.t.Context(), l.propose, func(err error) { l.t.Error(err) }), nil
	}
	near, far := net.Pipe()
	go func() {
		if err := forward.Serve(l.t.Context(), far, l.propose); err != nil {
			l.t.Error(err)
		}
	}()
	return forward.Open(peernet.CloseWith(ctx, near)), nil
}

func (l *leader) propose(_ context.Context, encoded forward.Encoded) forward.Proposal {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beforeCommit()
	var err error
	command, _ := entry.DecodeCommand(slices.Concat(encoded.Head, encoded.Tail)) // The stream has checked it.
	fate := l.random.IntN(8)
	if _, isBatch := command.(entry.Batch); isBatch && l.neverConfirmBatches {
		fate = 1
	}
	if fate < 2 {
		err = errors.New("leadership lost")
	}
	if fate != 0 {
		l.apply(command)
	}
	index := l.index
	return func() (ident.Index, error) {
		time.Sleep(time.Millisecond) // in the bubble's time, so that later batches follow this one
		return index, err
	}
}

func (l *leader) apply(command entry.Command) {
	if seal, ok := command.(entry.Seal); ok && !l.store.Origin(seal.Origin.Incarnation).Sealed {
		l.delays[seal.Origin] = seal.DelaysDisconnects
	}
	l.index++
	applied, err := l.store.Apply(l.index, entry.Commit{Commands: []entry.Command{command}})
	if err != nil {
		l.t.Error(err)
	}
	if l.log != nil {
		l.log.Applied(l.store.Origin(l.log.Origin().Incarnation).AppliedThrough, nil)
	}
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			l.logged = append(l.logged, strings.TrimSpace(string(m.Payload)))
		}
	}
}

func dirConfig(fsys vfs.FS, l *leader) originlog.Config {
	return originlog.Config{
		FS: fsys, Dir: "origin", Node: "site", Clock: ident.NewClock(time.Now), Limit: limits.GiB, Logger: quiet,
		Applied: func(o ident.Incarnation) ident.Seq { return l.store.Origin(o).AppliedThrough },
	}
}

func openDir(t *testing.T, fsys vfs.FS, l *leader) (*originlog.Dir, []*originlog.Ended) {
	dir, earlier, err := originlog.OpenDir(dirConfig(fsys, l))
	if err != nil {
		t.Fatal(err)
	}
	return dir, earlier
}

// start is one run of a node whose origin logs are on fsys.
func start(t *testing.T, fsys vfs.FS, l *leader) *shipper.Shipper {
	dir, earlier := openDir(t, fsys, l)
	return shipper.New(shipper.Config{
		Node: "site", Origins: l.store, Earlier: earlier, Logger: quiet, IsIsland: func() bool { return l.island },
		NewLog: func(o ident.Origin) *originlog.Log {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.log = dir.Create(o, func(err error) { t.Error(err) })
			return l.log
		},
	})
}

func removeFinished(t *testing.T, s *shipper.Shipper) {
	for _, left := range s.TakeFinished() {
		if err := left.Remove(); err != nil {
			t.Fatal(err)
		}
	}
}

// A node takes messages and crashes, again and again, at any point of shipping,
// sealing or reshipping, while someone else may seal its origins under it.
func TestEveryAcknowledgedPublishIsLoggedOnceAndInOrder(t *testing.T) {
	seeds := uint64(60)
	if testing.Short() {
		seeds = 6
	}
	for seed := range seeds {
		t.Run("seed="+strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { crashAndShip(t, seed) })
		})
	}
}

func crashAndShip(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	l, fsys := newLeader(t, seed), vfs.NewMem()
	var want, released []string
	for range 5 {
		s := start(t, fsys, l)
		for range random.IntN(20) {
			want = append(want, strconv.Itoa(len(want)))
			payload := want[len(want)-1] + strings.Repeat(" ", random.IntN(150_000))
			if err := s.Log().Append(t.Context(), entry.Entry{Op: &entry.Publish{Topic: "t", Payload: []byte(payload)}}, nil); err != nil {
				t.Fatal(err)
			}
		}
		ctx, crash := context.WithTimeout(t.Context(), time.Minute)
		life, sealAt := random.IntN(15), random.IntN(20)
		l.beforeCommit = func() {
			if sealAt--; sealAt == 0 {
				before := len(l.logged)
				for _, o := range l.store.Origins() {
					l.apply(entry.Seal{Origin: o.Origin})
				}
				released = append(released, l.logged[before:]...)
			}
			if life--; life < 0 {
				crash()
			}
		}
		if err := s.Run(ctx, l); ctx.Err() == nil {
			t.Fatalf("the shipper stopped by itself: %v", err)
		}
		crash()
		if s.Release(); random.IntN(2) == 0 {
			removeFinished(t, s)
		}
		synctest.Wait()
	}

	l.mu.Lock()
	l.beforeCommit = func() {}
	l.mu.Unlock()
	s := start(t, fsys, l)
	s.Close()
	if err := s.Run(t.Context(), l); err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Second) // in the bubble's time: lets the leader's streams end

	if !slices.Equal(slices.Sorted(slices.Values(l.logged)), slices.Sorted(slices.Values(want))) {
		t.Errorf("logged %v, want each of 0 to %d once", l.logged, len(want)-1)
	}
	// Someone else's seal releases what is held behind a gap, before the gap is shipped again.
	isReleased := func(payload string) bool { return slices.Contains(released, payload) }
	if got, want := slices.DeleteFunc(l.logged, isReleased), slices.DeleteFunc(want, isReleased); !slices.Equal(got, want) {
		t.Errorf("logged %v\nwant   %v", got, want)
	}
	for _, o := range l.store.Origins() {
		if !o.Sealed {
			t.Errorf("origin %s is not sealed", o.Origin)
		}
	}
	removeFinished(t, s)
	if names, _ := fsys.List("origin"); len(names) > 0 {
		t.Errorf("logs are left on disk: %v", names)
	}
}

// The leader commits a full pipeline and dies before it confirms any of it.
func TestShippingGoesOnWhenEverythingUnconfirmedTurnsOutApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, 0)
		l.neverConfirmBatches = true
		s := start(t, vfs.NewMem(), l)
		defer s.Release()
		const count = 3 * limits.BatchesInFlight
		for range count {
			if err := s.Log().Append(t.Context(), entry.Entry{Op: &entry.Publish{Topic: "t", Payload: make([]byte, limits.BatchBytes)}}, nil); err != nil {
				t.Fatal(err)
			}
		}
		s.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := s.Run(ctx, l); err != nil || len(l.logged) != count {
			t.Errorf("%d of %d messages were shipped: %v", len(l.logged), count, err)
		}
		time.Sleep(time.Second)
	})
}

// Only the run after it can have logged the wills of a run's connections.
func TestSealDelaysDisconnectsIfALaterRunMayHaveBeenAnIsland(t *testing.T) {
	for _, island := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			l, fsys := newLeader(t, 0), vfs.NewMem()
			var origins []ident.Origin
			for range 2 {
				s := start(t, fsys, l)
				if err := s.Log().AppendOwn("", new(entry.Noop)); err != nil {
					t.Fatal(err)
				}
				s.Release()
				origins = append(origins, s.Log().Origin())
			}
			s := start(t, fsys, l)
			s.Close()
			l.island = island
			if err := s.Run(t.Context(), l); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			if first, second := l.delays[origins[0]], l.delays[origins[1]]; !first || second != island {
				t.Errorf("island is %t, and the seals delay disconnects: %t, %t", island, first, second)
			}
		})
	}
}

// slowNode applies a commit only once the shipper waits for that.
type slowNode struct {
	*leader
	applied ident.Index
}

func (n *slowNode) AwaitApplied(_ context.Context, index ident.Index) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.applied = index
	return nil
}

func TestBacklogOfAnEarlierRunIsShippedAWindowAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 5000
		l, fsys := newLeader(t, 0), vfs.NewMem()
		s := start(t, fsys, l)
		for range count {
			if err := s.Log().Append(t.Context(), entry.Entry{Op: &entry.Publish{Topic: "t", Payload: make([]byte, 256)}}, nil); err != nil {
				t.Fatal(err)
			}
		}
		s.Release()

		node, loggedAt, most := &slowNode{leader: l}, map[ident.Index]int{}, 0
		l.beforeCommit = func() {
			loggedAt[l.index] = len(l.logged)
			most = max(most, len(l.logged)-loggedAt[node.applied])
		}
		s = start(t, fsys, l)
		s.Close()
		if err := s.Run(t.Context(), node); err != nil || len(l.logged) != count {
			t.Errorf("%d of %d messages were shipped: %v", len(l.logged), count, err)
		}
		time.Sleep(time.Second)
		if most > count*3/4 {
			t.Errorf("%d of %d messages were shipped ahead of this node's apply", most, count)
		}
	})
}
