package originlog

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// firstWrite is what the first write of a log does to the disk.
var firstWrite = map[string]errorfs.OpKind{
	"mkdir": errorfs.OpMkdirAll, "create": errorfs.OpOpen, "sync the directory": errorfs.OpFileSync,
	"write": errorfs.OpFileWriteAt, "sync": errorfs.OpFileSyncData,
}

// failing makes one kind of operation fail while the flag that it returns is true.
func failing(fsys vfs.FS, kind errorfs.OpKind, cause syscall.Errno) (vfs.FS, *atomic.Bool) {
	broken := new(atomic.Bool)
	return errorfs.Wrap(fsys, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == kind && broken.Load() {
			return &fs.PathError{Op: "injected", Path: op.Path, Err: cause}
		}
		return nil
	})), broken
}

func TestFullDiskHoldsAcknowledgementsUntilThereIsSpace(t *testing.T) {
	for name, kind := range firstWrite {
		for _, cause := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
			t.Run(name+"/"+cause.Error(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					mem := vfs.NewCrashableMem()
					fsys, full := failing(mem, kind, cause)
					r := start(t, Config{FS: fsys})
					l, acknowledged := r.create(t), new(atomic.Bool)
					maintain(t, l, nil)
					full.Store(true)
					mustAppend(t, l, publish("held"), func() { acknowledged.Store(true) })
					synctest.Wait()
					if err := l.Append(t.Context(), publish("refused"), nil); !errors.Is(err, errDiskFull) || acknowledged.Load() {
						t.Fatalf("append gave %v, and acknowledged is %t", err, acknowledged.Load())
					}

					full.Store(false)
					if time.Sleep(time.Second); !acknowledged.Load() || r.Problem() != nil {
						t.Fatalf("with space again, acknowledged is %t: %v", acknowledged.Load(), r.Problem())
					}
					write(t, l, "next")
					next := start(t, Config{FS: mem.CrashClone(vfs.CrashCloneCfg{})})
					if got := next.found(t, 0); !slices.Equal(got, []string{"held", "next"}) || next.Used() != r.Used() {
						t.Errorf("a power loss leaves %q, in %d bytes of %d", got, next.Used(), r.Used())
					}
				})
			})
		}
	}
}

func TestLogOnAFullDiskIsTrimmedAndClosesInOrder(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpOpen, errorfs.OpFileSync, errorfs.OpFileWriteAt, errorfs.OpFileSyncData} {
		synctest.Test(t, func(t *testing.T) {
			mem := vfs.NewMem()
			fsys, full := failing(mem, kind, syscall.ENOSPC)
			r := start(t, Config{FS: fsys, Limit: 8000})
			l, filler := r.create(t), strings.Repeat("x", 1000)
			write(t, l, filler, filler)
			full.Store(true)
			mustAppend(t, l, publish("unwritten"), func() { t.Error("acknowledged on a full disk") })
			synctest.Wait()
			l.Trim(1)
			time.Sleep(time.Second)
			if _, err := mem.Stat(l.disk.segments.Path(1)); err == nil {
				t.Error("what could have made room is still there")
			}

			ended := l.EndShipping()
			next := start(t, Config{FS: mem, Applied: func(ident.Incarnation) ident.Seq { return 1 }})
			if got := next.found(t, 1); ended.Last != 2 || len(got) == 0 || got[0] != filler || len(next.logged.missing) > 0 {
				t.Errorf("the log ends at %d, and a restart finds %.9q and reports %v", ended.Last, got, next.logged.missing)
			}
			full.Store(false)
			if must(t, ended.Remove()); r.Used() != 0 || r.isFull(0) {
				t.Errorf("%d bytes count as used, and full is %t", r.Used(), r.isFull(0))
			}
		})
	}
}

func TestAnyOtherFailureEndsAcknowledgements(t *testing.T) {
	for name, kind := range firstWrite {
		t.Run(name, func(t *testing.T) {
			fsys, broken := failing(vfs.NewMem(), kind, syscall.EIO)
			failed := make(chan error, 1)
			l := start(t, Config{FS: fsys}).Create(origin, func(err error) { failed <- err })
			broken.Store(true)
			never := func() { t.Error("acknowledged after a failure") }
			mustAppend(t, l, publish("failed"), never)
			if err := <-failed; !errors.Is(err, syscall.EIO) {
				t.Errorf("the failure was reported as %v", err)
			}
			broken.Store(false)
			mustAppend(t, l, publish("the disk works again"), never)
			if last := l.EndShipping().Last; last != 0 {
				t.Errorf("%d entries count as durable", last)
			}
		})
	}
}

// The entries may well be there at the next try.
func TestFailedReadIsNoGap(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpList, errorfs.OpOpen, errorfs.OpFileReadAt} {
		fsys, broken := failing(vfs.NewMem(), kind, syscall.EIO)
		l := start(t, Config{FS: fsys}).create(t)
		write(t, l, "one")
		if kind == errorfs.OpList { // A running log lists its directory only when it misses a segment.
			must(t, fsys.Remove(l.disk.segments.Path(1)))
		}
		broken.Store(true)
		if batch, err := l.Next(false); !errors.Is(err, syscall.EIO) {
			t.Errorf("the shipper got %d entries (%v)", batch.Count, err)
		}
		if _, err := tryStart(Config{FS: fsys}); !errors.Is(err, syscall.EIO) {
			t.Errorf("a start gave %v", err)
		}
	}
}

// A gap is for good, while a directory that was moved or unmounted can be put back.
func TestAbsentDirectoryIsNoGap(t *testing.T) {
	fsys := vfs.NewMem()
	r := start(t, Config{FS: fsys})
	l := r.create(t)
	write(t, l, "one")
	must(t, fsys.Rename("origin", "elsewhere"))
	if batch, err := l.Next(false); !errors.Is(err, fs.ErrNotExist) || len(r.logged.missing) > 0 {
		t.Errorf("the shipper got %d entries (%v), and %v count as lost", batch.Count, err, r.logged.missing)
	}
	must(t, fsys.Rename("elsewhere", "origin"))
	if got := ship(t, l); !slices.Equal(got, []string{"one"}) {
		t.Errorf("with the directory back, the shipper got %q", got)
	}
}

func TestStartFailsIfItCannotMeasureASegment(t *testing.T) {
	mem := vfs.NewMem()
	l := start(t, Config{FS: mem}).create(t)
	write(t, l, "one")
	fsys := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpStat && op.Path == l.disk.segments.Path(1) {
			return syscall.EIO
		}
		return nil
	}))
	if r, err := tryStart(Config{FS: fsys}); !errors.Is(err, syscall.EIO) {
		t.Errorf("a start gave %v, and counts %d bytes", err, r.Used())
	}
}
