package topics_test

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture indexes topic "t" between two neighbours.
type fixture struct {
	*testing.T
	db    *kv.DB
	table *topics.Table
	head  ident.Position
	slots []schema.Slot
	// borders are the positions at which a chunk or a run in memory ends.
	borders []ident.Position
}

func (f *fixture) add(count int) {
	for i := 1; i <= count; i++ {
		for _, name := range []string{"t", "s", "tt"}[:1+i%3] {
			f.head++
			version := ident.Version(f.head)
			if i%4 == 0 {
				version = 0
			}
			late, _, err := f.table.Add(name, state.Ref{Stamp: ident.Stamp{Version: version}, Position: f.head}, &state.Retention{})
			if check(f.T, err); name != "t" {
				continue
			}
			if f.slots = append(f.slots, schema.SlotOf(f.head, late)); i%1024 == 0 || i == count {
				f.borders = append(f.borders, f.head)
			}
		}
	}
}

// compare scans both ways from around every border, to the end and for a few steps.
func (f *fixture) compare(stage string) {
	f.Helper()
	index := f.table.Index("t")
	for _, border := range f.borders {
		for p := max(border, 3) - 3; p <= border+3; p++ {
			split, _ := slices.BinarySearch(f.slots, schema.SlotOf(p+1, false))
			below := slices.Clone(f.slots[:split])
			slices.Reverse(below)
			f.compareScan(stage+", forward", index.Scan, p, f.slots[split:])
			f.compareScan(stage+", back", index.ScanBack, p, below)
		}
	}
	var want ident.Position
	for _, slot := range f.slots {
		if !slot.Late() {
			want = slot.Position()
		}
	}
	if got, err := index.Newest(f.db); got != want || err != nil {
		f.Fatalf("%s: the newest is %d, %v; want %d", stage, got, err, want)
	}
}

func (f *fixture) compareScan(what string, scan func(schema.Reader, ident.Position, func(schema.Slot) bool) error, p ident.Position, want []schema.Slot) {
	f.Helper()
	for _, limit := range []int{1, 2, len(want) + 1} {
		var got []schema.Slot
		check(f.T, scan(f.db, p, func(slot schema.Slot) bool {
			got = append(got, slot)
			return len(got) < limit
		}))
		if !slices.Equal(got, want[:min(limit, len(want))]) {
			f.Fatalf("%s from %d, for up to %d: got %d slots that are not the first of the %d there", what, p, limit, len(got), len(want))
		}
	}
}

func TestIndexReadsAsOneListWhereverItsPartsAre(t *testing.T) {
	t.Run("level 1", func(t *testing.T) { testIndex(t, false) })
	t.Run("level 2", func(t *testing.T) { testIndex(t, true) })
}

func testIndex(t *testing.T, level2 bool) {
	db, err := kv.Open(vfs.NewMem(), "/db", slog.New(slog.DiscardHandler), new(disk.Health))
	check(t, err)
	defer db.Close()
	f := &fixture{T: t, db: db, table: topics.New(db, limits.MiB), borders: []ident.Position{0}}
	if level2 {
		check(t, f.table.UseLevel2(1))
	}
	f.compare("empty")
	for _, count := range []int{1, 2049, 0, 1024, 4} {
		f.add(count)
		f.compare("in memory")
		write := f.table.Freeze()
		db.Freeze()
		f.compare("frozen")
		f.add(count % 3)
		f.compare("frozen, and more in memory")
		check(t, db.Commit(write))
		db.Thaw()
		f.compare("both on disk and in memory")
	}
	write := f.table.Freeze()
	db.Freeze()
	check(t, db.Commit(write))
	db.Thaw()
	f.table = topics.New(db, limits.MiB)
	f.compare("on disk alone")
}
