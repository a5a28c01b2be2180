package kv_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
)

func openEmpty(t *testing.T) *kv.DB {
	db, err := kv.OpenScratch(vfs.NewMem(), dir, quiet, new(disk.Health))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Error(err)
		}
	})
	return db
}

func (m model) differsFrom(r kv.Reader) error {
	for _, back := range []bool{false, true} {
		want, scan := slices.Sorted(maps.Keys(m)), r.Scan
		if back {
			slices.Reverse(want)
			scan = r.ScanBack
		}
		err := scan([]byte("k"), nil, func(key, value []byte) bool {
			got, err := r.Get(key)
			if len(want) == 0 || want[0] != string(key) || m[want[0]] != string(value) || m[want[0]] != string(got) || err != nil {
				want = append(want, "not "+string(key))
				return false
			}
			want = want[1:]
			return true
		})
		if err != nil || len(want) > 0 {
			return fmt.Errorf("a scan (back: %t) stopped with %d keys left, the last %q: %w", back, len(want), want[max(len(want)-1, 0):], err)
		}
	}
	return nil
}

// The writes split many leaves, and replace enough for the layer to be copied without its dead values.
func TestViewsKeepTheirStateBesideTheWriter(t *testing.T) {
	db, now, random := openEmpty(t), model{}, rand.New(rand.NewPCG(1, 1))
	var readers sync.WaitGroup
	defer readers.Wait()
	for write := range 30_000 {
		key := fmt.Sprint("k", random.IntN(2000))
		if repeats := []int{0, 1, 20, 400}[random.IntN(4)]; repeats == 0 {
			db.Delete([]byte(key))
			delete(now, key)
		} else {
			now[key] = strings.Repeat(fmt.Sprint(write), repeats)
			db.Set([]byte(key), []byte(now[key]))
		}
		if write%1500 == 500 {
			view, then := db.View(), maps.Clone(now)
			readers.Go(func() {
				defer view.Close()
				if err := then.differsFrom(view.Reader); err != nil {
					t.Errorf("the view after write %d: %v", write, err)
				}
			})
		}
		if write%20_000 == 19_999 {
			db.Freeze()
			if err := db.Commit(func(func(_, _ []byte)) {}); err != nil {
				t.Fatal(err)
			}
			db.Thaw()
		}
	}
}

func TestScanGoesOnWhileKeysAreAddedAroundIt(t *testing.T) {
	db, then := openEmpty(t), model{}
	for i := range 300 {
		then[fmt.Sprint("k", i)] = "old"
		db.Set(fmt.Append(nil, "k", i), []byte("old"))
	}
	view := db.View()
	defer view.Close()
	var got []string
	err := view.Scan([]byte("k"), nil, func(key, _ []byte) bool {
		got = append(got, string(key))
		db.Set(fmt.Append(nil, "a", len(got)), []byte("before"))
		db.Set(fmt.Append(nil, "k", len(got), "+"), []byte("among"))
		return true
	})
	if err != nil || !slices.Equal(got, slices.Sorted(maps.Keys(then))) {
		t.Errorf("the scan saw %q (%v)", got, err)
	}
}

func TestDeletedValueIsFreedWithoutAFlush(t *testing.T) {
	db, value := openEmpty(t), make([]byte, 4*limits.MiB)
	kept := weak.Make(&value[0])
	db.SetTransient([]byte("k"), value)
	db.SetTransient([]byte("k"), nil)
	eventually.Check(t, func() error {
		if runtime.GC(); kept.Value() != nil {
			return fmt.Errorf("%d bytes are still in memory", 4*limits.MiB)
		}
		return nil
	})
}
