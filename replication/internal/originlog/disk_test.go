package originlog

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
)

func TestSegmentsAreShippedInOrderAndTrimmedOnlyOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{Limit: 8000})
		l, filler := r.create(t), strings.Repeat("x", 1000)
		written := []string{filler, "2", filler, "4"}
		write(t, l, written...)
		if shipped := ship(t, l); !slices.Equal(shipped, written) {
			t.Fatalf("shipped %.3q", shipped)
		}

		l.Applied(4, nil)
		for applied, want := range [][]ident.Seq{{1, 2, 4}, {2, 4}, {2, 4}, {4}, {4}} {
			l.Trim(ident.Seq(applied))
			synctest.Wait()
			onDisk := l.disk.filesOf(origin, r.fs.PathBase(l.disk.segments.Dir)).segments
			_, err := onDisk.Load()
			if got := onDisk.List(); err != nil || !slices.Equal(got, want) {
				t.Fatalf("trimmed through %d, the segments are %v, want %v", applied, got, want)
			}
		}
		l.Close()
		synctest.Wait()
		if _, err := l.Next(false); !errors.Is(err, io.EOF) {
			t.Errorf("a closed and shipped log gave %v", err)
		}

		next := start(t, Config{FS: r.fs, Applied: func(ident.Incarnation) ident.Seq { return 3 }})
		if got := next.found(t, 3); !slices.Equal(got, []string{"4"}) || len(next.logged.missing) > 0 || next.Used() != r.Used() {
			t.Errorf("a restart finds %.3q in %d bytes of %d, and reports %v", got, next.Used(), r.Used(), next.logged.missing)
		}
		must(t, l.EndShipping().Remove())
		if names, _ := r.fs.List(r.root); len(names) > 0 || r.Used() != 0 {
			t.Errorf("a removed log left %v, and %d bytes counted as used", names, r.Used())
		}
	})
}

func TestLogsAreFoundInTheOrderOfTheirRuns(t *testing.T) {
	fsys, want := vfs.NewMem(), []string(nil)
	for i := range 12 {
		l := start(t, Config{FS: fsys}).Create(ident.Origin{Incarnation: ident.Incarnation(100 - i)}, func(err error) { t.Error(err) })
		want = append(want, strconv.Itoa(i))
		write(t, l, want[i])
		l.EndShipping()
	}
	if got := start(t, Config{FS: fsys}).found(t, 0); !slices.Equal(got, want) {
		t.Errorf("found %v", got)
	}
}

func TestPublishThatAwaitsTheQuorumIsNotAcknowledgedFromDisk(t *testing.T) {
	l := start(t, Config{}).create(t)
	var acknowledged atomic.Bool
	mustAppend(t, l, entry.Entry{Op: &entry.Publish{Topic: "t", QoS: 1, AwaitsQuorum: true}}, func() { acknowledged.Store(true) })
	write(t, l, "later")
	if acknowledged.Load() {
		t.Error("acknowledged before it was applied")
	}
	if l.Applied(1, nil); !acknowledged.Load() {
		t.Error("not acknowledged once it was applied")
	}
}
