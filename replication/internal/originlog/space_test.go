package originlog

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

const smallLimit = 64 * limits.KiB

// maintain measures and trims the log as a node does. While linked is true, all that is written is
// applied and flushed by the next round.
func maintain(t *testing.T, l *Log, linked *atomic.Bool) {
	var maintaining sync.WaitGroup
	t.Cleanup(maintaining.Wait)
	maintaining.Go(func() {
		for wake.Sleep(t.Context(), 100*time.Millisecond) {
			l.disk.CheckSpace()
			if l.Trim(0); linked != nil && linked.Load() {
				durable, _ := l.Durable()
				l.Trim(durable)
			}
		}
	})
}

// flood appends from several goroutines, each until it has done count or is refused.
func flood(t *testing.T, l *Log, count, size int) (acknowledged int, refusal error) {
	var (
		writers  sync.WaitGroup
		acks     atomic.Int64
		refusals = make([]error, 4)
	)
	for i := range refusals {
		writers.Go(func() {
			for n := 0; n < count && refusals[i] == nil; n++ {
				refusals[i] = l.Append(t.Context(), publish(strings.Repeat("x", size)), func() { acks.Add(1) })
				if used := l.disk.Used(); used > l.disk.limit+int64(size)+100 {
					t.Errorf("the log takes %d bytes, more than one entry past its limit", used)
				}
			}
		})
	}
	writers.Wait()
	synctest.Wait()
	return int(acks.Load()), errors.Join(refusals...)
}

func TestLogAtItsLimitSaysWhyAndGoesOnOnceShipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{Limit: smallLimit})
		l, linked := r.create(t), new(atomic.Bool)
		maintain(t, l, linked)
		began := time.Now()
		acknowledged, refusal := flood(t, l, 1000, 500)
		if refusal == nil || !strings.Contains(refusal.Error(), "--origin-log-size (64 KiB)") {
			t.Fatalf("a full log gave %v", refusal)
		}
		if waited := time.Since(began); waited < fullTimeout || r.Used() < smallLimit {
			t.Errorf("refused after %s, at %d bytes", waited, r.Used())
		}
		if shipped := ship(t, l); len(shipped) != acknowledged || slices.Contains(shipped, gap) {
			t.Errorf("shipped %d entries of %d", len(shipped), acknowledged)
		}

		for _, op := range []entry.Op{new(entry.Progress), new(entry.Disconnect), new(entry.Noop), &entry.Publish{Topic: "will", WillOf: new(ident.Epoch)}} {
			if err := l.Append(t.Context(), entry.Entry{Op: op}, nil); err != nil {
				t.Errorf("a full log refused a %T: %v", op, err)
			}
		}
		for _, op := range []entry.Op{new(entry.Connect), new(entry.Subscribe), new(entry.Noop)} {
			if err := l.Append(t.Context(), entry.Entry{Op: op}, func() {}); err == nil {
				t.Errorf("a full log took a %T", op)
			}
		}

		linked.Store(true)
		if time.Sleep(time.Second); r.Problem() != nil {
			t.Fatalf("once shipped: %v", r.Problem())
		}
		write(t, l, "again")
	})
}

func TestLogThatIsBeingShippedOnlyPushesBack(t *testing.T) {
	for _, size := range []struct{ count, bytes int }{{1000, 500}, {10, 3 * smallLimit}} {
		synctest.Test(t, func(t *testing.T) {
			l, linked := start(t, Config{Limit: smallLimit}).create(t), new(atomic.Bool)
			linked.Store(true)
			maintain(t, l, linked)
			if acknowledged, refusal := flood(t, l, size.count, size.bytes); refusal != nil || acknowledged != 4*size.count {
				t.Errorf("%d entries of %d bytes were acknowledged: %v", acknowledged, size.bytes, refusal)
			}
		})
	}
}

func TestEarlierRunsCountTowardsTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := Config{FS: vfs.NewMem(), Limit: smallLimit}
		l := start(t, config).create(t)
		write(t, l, strings.Repeat("x", smallLimit))
		l.EndShipping()

		r := start(t, config)
		l = r.create(t)
		maintain(t, l, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := l.Append(ctx, publish("x"), nil); err == nil || ctx.Err() != nil {
			t.Fatalf("a full directory gave %v", err)
		}
		must(t, r.ended[0].Remove())
		write(t, l, "there is room")
	})
}

// diskWithUsage is a disk whose free space a test sets.
type diskWithUsage struct {
	vfs.FS
	total uint64
	free  atomic.Uint64
}

func (g *diskWithUsage) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: g.free.Load(), TotalBytes: g.total}, nil
}

func TestLogLeavesTheStoreSpaceToApplyIt(t *testing.T) {
	for total, spare := range map[uint64]uint64{100 * limits.GiB: limits.SpareDiskBytes, 64 * limits.MiB: 8 * limits.MiB} {
		synctest.Test(t, func(t *testing.T) {
			disk := &diskWithUsage{FS: vfs.NewMem(), total: total}
			r := start(t, Config{FS: disk})
			l := r.create(t)
			write(t, l, "one")
			disk.free.Store(spare + 3*uint64(r.Used())) // once for the store, twice for the Raft log
			maintain(t, l, nil)
			time.Sleep(time.Minute)
			write(t, l, "two")

			time.Sleep(time.Second)
			if err := l.Append(t.Context(), publish("refused"), nil); !errors.Is(err, errDiskFull) {
				t.Errorf("with too little free, append gave %v", err)
			}
			disk.free.Store(2 * spare)
			time.Sleep(time.Second)
			write(t, l, "three")
			if got := ship(t, l); !slices.Equal(got, []string{"one", "two", "three"}) {
				t.Errorf("shipped %q", got)
			}
		})
	}
}
