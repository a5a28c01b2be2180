package topics_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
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

// replica is a table with habits of its own, which must not show.
type replica struct {
	*topics.Table
	t          *testing.T
	db         *kv.DB
	cacheBytes int64
	// flushEvery is in commits. After a flush the replica may collect garbage, and may start again with an empty cache.
	flushEvery         int
	collects, restarts bool
}

func (r *replica) open() {
	var err error
	r.db, err = kv.OpenScratch(vfs.NewMem(), "/db", slog.New(slog.DiscardHandler), new(disk.Health))
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, r.db.Close()) })
	r.Table = topics.New(r.db, r.cacheBytes)
}

func (r *replica) flush(retention *state.Retention) {
	schema.PutMeta(r.db, schema.Meta{Retention: *retention})
	write := r.Freeze()
	r.db.Freeze()
	check(r.t, r.db.Commit(write))
	r.db.Thaw()
	if r.restarts {
		r.Table = topics.New(r.db, r.cacheBytes)
	}
}

func (r *replica) garbage(retention *state.Retention) (names []string) {
	check(r.t, r.db.Scan(nil, nil, func(key, value []byte) bool {
		if topic, _, isRow := schema.RowOf(key, value); isRow {
			isGarbage, err := schema.IsGarbage(key, value, retention)
			if check(r.t, err); isGarbage {
				names = append(names, string(topic))
			}
		}
		return true
	}))
	return names
}

// history is the model of one topic.
type history struct {
	newest ident.Version
	last   ident.Position
	value  state.Value
	slots  []schema.Slot
}

func (r *replica) compare(model map[string]*history, retention *state.Retention) {
	var listed []string
	check(r.t, schema.ScanTopics(r.db, "", "", func(topic string) bool {
		listed = append(listed, topic)
		return true
	}))
	if !slices.IsSorted(listed) || len(slices.Compact(slices.Clone(listed))) != len(listed) {
		r.t.Fatal("the topics are not listed once each and in order")
	}
	for _, name := range slices.Sorted(maps.Keys(model)) {
		h := model[name]
		value, err := schema.GetValue(r.db, retention, name)
		check(r.t, err)
		var slots []schema.Slot
		check(r.t, r.Index(name).Scan(r.db, retention.Trimmed.Position, func(slot schema.Slot) bool {
			slots = append(slots, slot)
			return true
		}))
		want := slices.DeleteFunc(slices.Clone(h.slots), func(s schema.Slot) bool { return s.Position() <= retention.Trimmed.Position })
		_, isListed := slices.BinarySearch(listed, name)
		if value != schema.UnlessVoid(h.value, retention) || !slices.Equal(slots, want) || len(want) > 0 && !isListed {
			r.t.Fatalf("%s (listed: %t) has %+v and %v, want %+v and %v", name, isListed, value, slots, h.value, want)
		}
	}
}

// There are more topics than can be open, and more than the smallest cache holds. The rules level rises on the way.
func TestRecordsDependOnNoCacheFlushOrCollection(t *testing.T) {
	const commits, perCommit, names = 48, 500, 3000
	replicas := []*replica{
		{t: t, cacheBytes: limits.GiB, flushEvery: commits},
		{t: t, cacheBytes: limits.GiB, flushEvery: 5, collects: true, restarts: true},
		{t: t, cacheBytes: limits.GiB, flushEvery: 3, collects: true},
		{t: t, cacheBytes: 0, flushEvery: 7, collects: true},
	}
	for _, r := range replicas {
		r.open()
	}
	var retention state.Retention
	model, random, head, collected := map[string]*history{}, rand.New(rand.NewPCG(1, 2)), ident.Position(0), 0
	for commit := 1; commit <= commits; commit++ {
		for _, r := range replicas {
			if commit > commits/4 {
				check(t, r.UseLevel2(head+1))
			}
		}
		for range perCommit {
			head++
			name := fmt.Sprint("device/", random.IntN(1+random.IntN(names)))
			if model[name] == nil {
				model[name] = new(history)
			}
			h := model[name]
			if retention.IsVoid(h.last, h.newest) {
				h.newest, h.last = 0, 0
			}
			ref := state.Ref{Stamp: ident.Stamp{Version: ident.Version(head) + ident.Version(random.IntN(1000))}, Position: head}
			late, retains := ref.Stamp.Version < h.newest, len(name)%2 == 0 && random.IntN(3) > 0 || random.IntN(8) == 0
			value := state.Value{Ref: ref, Deleted: random.IntN(2) == 0}
			for i, r := range replicas {
				oldValue, err := r.Value(name, &retention)
				check(t, err)
				isLate, previous, err := r.Add(name, ref, &retention)
				if check(t, err); isLate != late || previous != h.last || oldValue != schema.UnlessVoid(h.value, &retention) {
					t.Fatalf("replica %d: %+v on %s is late: %t, after %d and %+v; the model is %+v", i, ref, name, isLate, previous, oldValue, h)
				}
				if retains {
					check(t, r.SetValue(name, value, &retention))
				}
			}
			h.newest, h.last, h.slots = max(h.newest, ref.Stamp.Version), head, append(h.slots, schema.SlotOf(head, late))
			if retains {
				h.value = value
			}
		}
		retention.Trimmed.Position = head - min(head, 6*perCommit)
		retention.Horizon = ident.Version(retention.Trimmed.Position)
		for _, r := range replicas {
			r.EndCommit()
			if commit%r.flushEvery == 0 {
				r.flush(&retention)
			}
			if commit%r.flushEvery == 0 && r.collects {
				for _, name := range r.garbage(&retention) {
					check(t, r.Collect(name, &retention))
					collected++
				}
				if left := r.garbage(&retention); len(left) > 0 {
					t.Fatalf("%q were not collected", left)
				}
			}
			if commit%16 == 0 {
				r.compare(model, &retention)
			}
		}
	}
	digests := map[state.Digest]bool{}
	for _, r := range replicas {
		r.flush(&retention)
		digest, err := schema.Digest(r.db, func() error { return nil })
		check(t, err)
		digests[digest] = true
	}
	if len(digests) != 1 || collected == 0 {
		t.Errorf("the replicas have %d digests, and have collected %d records", len(digests), collected)
	}
}

func TestRetainedWriteToAQuietTopicChangesOneKey(t *testing.T) {
	r, none := &replica{t: t, cacheBytes: limits.MiB}, new(state.Retention)
	r.open()
	check(t, r.UseLevel2(1))
	for p := ident.Position(1); p < schema.RecentSlots; p++ {
		ref := state.Ref{Stamp: ident.Stamp{Version: ident.Version(p)}, Position: p}
		_, _, err := r.Add("quiet", ref, none)
		check(t, err)
		check(t, r.SetValue("quiet", state.Value{Ref: ref}, none))
		r.EndCommit()
		r.flush(none)
	}
	var keys []string
	check(t, r.db.Scan(nil, nil, func(key, _ []byte) bool {
		if bytes.Contains(key, []byte("quiet")) {
			keys = append(keys, string(key))
		}
		return true
	}))
	if len(keys) != 1 {
		t.Errorf("the topic has the keys %q", keys)
	}
}

// withDeletedKeys counts the deleted keys that scans pass. A key whose value is deletedMark stands for one.
type withDeletedKeys struct {
	*kv.DB
	passed int
}

const deletedMark = "deleted"

func (d *withDeletedKeys) ScanBelow(prefix, from, below []byte, visit func(key, value []byte) bool) error {
	return d.DB.ScanBelow(prefix, from, below, func(key, value []byte) bool {
		if string(value) == deletedMark {
			d.passed++
			return true
		}
		return visit(key, value)
	})
}

// Each record of rules level 1 leaves a deleted key when it is joined.
func TestListingJoinedRecordsPassesEachDeletedKeyOnce(t *testing.T) {
	const count = 2000
	r := &replica{t: t}
	r.open()
	for i := range count {
		schema.PutRows(r.db, fmt.Sprint("device/", i), schema.Rows{Newest: []byte(deletedMark), Value: []byte("joined")}, schema.RowSet{})
	}
	for _, want := range []int{1, count} {
		db, listed := &withDeletedKeys{DB: r.db}, 0
		check(t, schema.ScanTopics(db, "", "", func(string) bool {
			listed++
			return listed < want
		}))
		if listed != want || db.passed > want+8 {
			t.Errorf("listing %d of %d topics has passed %d deleted keys", listed, want, db.passed)
		}
	}
}
