package kv_test

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/braidmq/braidmq/internal/testkit/proptest"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
)

func TestMain(m *testing.M) { proptest.Main(m) }

// Few keys, so that layers collide, from the bytes at which a key's successor is awkward.
func text(shortest int) *rapid.Generator[string] {
	parts := rapid.SliceOfN(rapid.SampledFrom([]string{"\x00", "a", "\xff"}), shortest, 2)
	return rapid.Map(parts, func(parts []string) string { return strings.Join(parts, "") })
}

type model map[string]string

func check(t *rapid.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m model) compareGet(t *rapid.T, r kv.Reader, key string) {
	t.Helper()
	value, err := r.Get([]byte(key))
	check(t, err)
	if string(value) != m[key] {
		t.Fatalf("Get(%q) = %q, want %q", key, value, m[key])
	}
}

func (m model) compare(t *rapid.T, r kv.Reader) {
	t.Helper()
	m.compareGet(t, r, text(1).Draw(t, "key"))
	m.compareScan(t, r, "", "", nil, len(m)+1)
	m.compareScan(t, r, text(0).Draw(t, "prefix"), text(0).Draw(t, "from"), nil, rapid.IntRange(1, 5).Draw(t, "limit"))
	prefix := rapid.SampledFrom([]string{"a", "\x00", "a\xff", "\xff\x00"}).Draw(t, "prefix with an end")
	m.compareScan(t, r, prefix, text(0).Draw(t, "from"), []byte(prefix+text(0).Draw(t, "below")), len(m)+1)
	m.compareScanBack(t, r, prefix, nil, len(m)+1)
	m.compareScanBack(t, r, prefix, []byte(prefix+text(0).Draw(t, "below")), rapid.IntRange(1, 5).Draw(t, "limit"))
}

func (m model) compareScanBack(t *rapid.T, r kv.Reader, prefix string, below []byte, limit int) {
	t.Helper()
	var want, got []string
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(m))) {
		if strings.HasPrefix(key, prefix) && (below == nil || key < string(below)) && len(want) < limit {
			want = append(want, key+"="+m[key])
		}
	}
	check(t, r.ScanBack([]byte(prefix), below, func(key, value []byte) bool {
		got = append(got, string(key)+"="+string(value))
		return len(got) < limit
	}))
	if !slices.Equal(want, got) {
		t.Fatalf("ScanBack(%q, %q) = %q, want %q", prefix, below, got, want)
	}
}

func (m model) compareScan(t *rapid.T, r kv.Reader, prefix, from string, below []byte, limit int) {
	t.Helper()
	var want, got []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if strings.HasPrefix(key, prefix) && key >= from && (below == nil || key < string(below)) && len(want) < limit {
			want = append(want, key+"="+m[key])
		}
	}
	check(t, r.ScanBelow([]byte(prefix), []byte(from), below, func(key, value []byte) bool {
		got = append(got, string(key)+"="+string(value))
		return len(got) < limit
	}))
	if !slices.Equal(want, got) {
		t.Fatalf("ScanBelow(%q, %q, %q) = %q, want %q", prefix, from, below, got, want)
	}
}

// machine steps through a flush in its three stages, so that reads meet each.
type machine struct {
	fs       vfs.FS
	db       *kv.DB
	flushing bool
	// committed is set between Commit and Thaw.
	committed bool
	view      kv.View

	now, frozen, durable, viewed model
}

func (m *machine) open(t *rapid.T) {
	var err error
	m.db, err = kv.Open(m.fs, "/db", slog.New(slog.DiscardHandler), new(disk.Health))
	check(t, err)
	m.flushing, m.committed, m.now = false, false, maps.Clone(m.durable)
	m.view, m.viewed = m.db.View(), maps.Clone(m.now)
}

func (m *machine) close(t *rapid.T) {
	m.view.Close()
	check(t, m.db.Close())
}

func (m *machine) write(t *rapid.T) {
	for range 3 {
		key := text(1).Draw(t, "key")
		if value := rapid.SampledFrom([]string{"1", "", "2", "3"}).Draw(t, "value"); value == "" {
			m.db.Delete([]byte(key))
			delete(m.now, key)
		} else {
			m.db.Set([]byte(key), []byte(value))
			m.now[key] = value
		}
	}
}

func (m *machine) advanceFlush(t *rapid.T) {
	switch {
	case !m.flushing:
		m.db.Freeze()
		m.flushing, m.frozen = true, maps.Clone(m.now)
	case !m.committed:
		check(t, m.db.Commit(func(func(_, _ []byte)) {}))
		m.committed, m.durable = true, m.frozen
	default:
		m.db.Thaw()
		m.flushing, m.committed = false, false
	}
}

func (m *machine) takeView(*rapid.T) {
	m.view.Close()
	m.view, m.viewed = m.db.View(), maps.Clone(m.now)
}

func (m *machine) compare(t *rapid.T) {
	m.now.compare(t, m.db.Reader)
	for _, key := range rapid.SliceOfN(text(1), 3, 3).Draw(t, "keys that share an iterator") {
		m.now.compareGet(t, m.db.Reader, key)
	}
	m.viewed.compare(t, m.view.Reader)
	flushed := m.db.Flushed()
	defer flushed.Close()
	m.durable.compare(t, flushed.Reader)
}

func TestLayersAndDiskReadAsOneMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{fs: vfs.NewMem(), durable: model{}}
		m.open(t)
		defer m.close(t)
		t.Repeat(map[string]func(*rapid.T){
			"":      m.compare,
			"write": m.write,
			"flush": m.advanceFlush,
			"view":  m.takeView,
			"write and flush": func(t *rapid.T) {
				m.write(t)
				m.advanceFlush(t)
			},
		})
		m.close(t)
		m.open(t)
		m.compare(t)
	})
}
