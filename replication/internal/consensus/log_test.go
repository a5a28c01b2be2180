package consensus

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/braidmq/braidmq/internal/limits"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// moveAll leaves nothing to the journal.
func (l *Log) moveAll() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.write(l.ledger, nil, func() {})
}

func openTestLog(t *testing.T, path string) *Log {
	t.Helper()
	l, err := OpenLog(path, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// The cache, the journal and the spacers must be invisible to Raft.
func TestLogBehavesLikeAPlainList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := filepath.Join(t.TempDir(), "raft.db")
	l := openTestLog(t, path)
	var model []*raft.Log
	next := uint64(1)
	for step := range uint64(300) {
		var err error
		switch choice, cut := random.IntN(10), random.IntN(len(model)+1); {
		case choice == 0 && cut < len(model): // a conflict
			err = l.DeleteRange(model[cut].Index, next-1)
			model, next = model[:cut], model[cut].Index
		case choice == 1 && cut > 0: // compaction
			err = l.DeleteRange(model[0].Index, model[cut-1].Index)
			model = model[cut:]
		case choice == 2:
			err = errors.Join(l.Verify(t.Context()), l.Close())
			l = openTestLog(t, path)
		default:
			added := len(model)
			for range 1 + random.IntN(3) {
				model = append(model, &raft.Log{Index: next, Term: step, Data: bytes.Repeat([]byte{byte(step)}, 1+random.IntN(largeWrite))})
				next++
			}
			err = l.StoreLogs(model[added:])
		}
		if err != nil {
			t.Fatal(err)
		}

		var wantFirst, wantLast uint64
		if len(model) > 0 {
			wantFirst, wantLast = model[0].Index, next-1
		}
		first, _ := l.FirstIndex()
		last, _ := l.LastIndex()
		if first != wantFirst || last != wantLast {
			t.Fatalf("step %d: the log spans %d to %d, want %d to %d", step, first, last, wantFirst, wantLast)
		}
		var got raft.Log
		for _, want := range model {
			if err := l.GetLog(want.Index, &got); err != nil || got.Index != want.Index || got.Term != want.Term || !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("step %d: entry %d reads as index %d, term %d (%v)", step, want.Index, got.Index, got.Term, err)
			}
		}
		for _, absent := range []uint64{next - uint64(len(model)) - 1, next} {
			if err := l.GetLog(absent, &got); !errors.Is(err, raft.ErrLogNotFound) {
				t.Fatalf("step %d: absent entry %d gave %v", step, absent, err)
			}
		}
	}
}

func TestLargeEntriesAreWrittenAboutOnce(t *testing.T) {
	l := openTestLog(t, filepath.Join(t.TempDir(), "raft.db"))
	const count = 80
	data := make([]byte, limits.BatchBytes)
	for index := range uint64(count) {
		if err := l.StoreLog(&raft.Log{Index: index + 1, Data: data}); err != nil {
			t.Fatal(err)
		}
	}
	stats := l.bolt.store.Stats().TxStats
	if written, payload := stats.GetPageAlloc(), int64(count*len(data)); written > payload*5/4 {
		t.Errorf("%d bytes of pages were written for %d bytes of entries", written, payload)
	}
	if l.bytes > limits.RaftCacheBytes || len(l.recent) == 0 {
		t.Errorf("the cache holds %d entries of %d bytes", len(l.recent), l.bytes)
	}
}

// BenchmarkAppend shows what the journal saves and the checksums cost, beside raft-boltdb alone.
func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{200, limits.BatchBytes} {
		checked, err := OpenLog(filepath.Join(b.TempDir(), "raft.db"), quiet)
		must(b, err)
		plain, err := raftboltdb.New(raftboltdb.Options{
			Path: filepath.Join(b.TempDir(), "raft.db"), BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		})
		must(b, err)
		for name, log := range map[string]raft.LogStore{"Log": checked, "raft-boltdb": plain} {
			index, data := uint64(0), make([]byte, size)
			b.Run(fmt.Sprintf("%s/%dB", name, size), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					index++
					must(b, log.StoreLog(&raft.Log{Index: index, Term: 1, Data: data}))
				}
			})
		}
		must(b, errors.Join(checked.Close(), plain.Close()))
	}
}
