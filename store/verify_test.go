package store_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
	"github.com/braidmq/braidmq/store"
	"github.com/braidmq/braidmq/store/internal/archive"
)

// aged applies the workload so that the store has several tables and segments, and several flushes in Pebble's log.
func (s *expectation) aged(f *fixture, reopen func() *fixture) *fixture {
	for i, command := range s.commands[:agedAt] {
		f.commit(command)
		if f.flush(); i == 3 || i == 9 {
			f.close()
			f = reopen()
		}
	}
	return f
}

// agedAt is before retention gives anything up.
const agedAt = 16

func isDamageIn(t *testing.T, what string, err error, path string) {
	t.Helper()
	// Pebble knows a missing table only by its number, and nobody knows the name of another missing file.
	name := strings.TrimSuffix(filepath.Base(path), ".sst")
	if !errors.Is(err, damage.Err) || !strings.Contains(err.Error(), name) && !strings.Contains(err.Error(), "missing") {
		t.Fatalf("%s gave %v, want damage in %s", what, err, path)
	} else if strings.Contains(err.Error(), "scratch") {
		t.Fatalf("%s names a file that is gone by now: %v", what, err)
	}
}

// servesNothingWrong allows any read to fail, as damage.
func (s *expectation) servesNothingWrong(t *testing.T, f *fixture) {
	t.Helper()
	want := s.digests[agedAt]
	same(t, "head", want.Head, f.Head())
	for _, m := range s.log[:want.Head.Position] {
		if got, err := f.Messages([]ident.Position{m.Position}); !errors.Is(err, damage.Err) {
			check(t, err)
			sameMessages(t, "message", []*state.Message{m}, got)
		}
	}
	if got, err := f.Digest(); !errors.Is(err, damage.Err) {
		check(t, err)
		same(t, "digest", want, got)
	}
}

func TestDamageToAnyFileIsRefusedReportedOrHarmless(t *testing.T) {
	t.Parallel()
	s, sound := newExpectation(t), vfs.NewCrashableMem()
	s.aged(openSmall(t, sound), func() *fixture { return openSmall(t, sound) }).close()
	sound = sound.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
	damages, err := faultfs.Damages(sound, 3, tablesDir, logDir)
	check(t, err)
	outcomes := map[string]int{}
	for _, harm := range damages {
		t.Run(harm.String(), func(t *testing.T) {
			disk := sound.CrashClone(vfs.CrashCloneCfg{})
			check(t, harm.Do(disk))
			outcomes[s.survives(t, disk, harm)]++
		})
	}
	if t.Log(outcomes); len(outcomes) < 3 {
		t.Error("some outcome never came about")
	}
}

func (s *expectation) survives(t *testing.T, disk vfs.FS, harm faultfs.Damage) (outcome string) {
	opened, err := store.OpenSmall(disk, dir, quiet)
	if err != nil {
		isDamageIn(t, "Open", err, harm.Path)
		check(t, harm.Undo(disk)) // the refusal has destroyed nothing
		s.recovers(t, crash{"none", disk, agedAt})
		return "refused"
	}
	f := &fixture{Store: opened, t: t, fs: disk, dir: dir}
	defer f.Close()
	var snapshot bytes.Buffer
	exported := exportTo(&snapshot, opened)
	trouble, verified := f.Trouble(), f.Verify(t.Context())
	s.servesNothingWrong(t, f)
	if exported == nil {
		check(t, errors.Join(verified, f.Trouble()))
		return "harmless"
	}
	isDamageIn(t, "Export", exported, harm.Path)
	isDamageIn(t, "Trouble", trouble, harm.Path)
	isDamageIn(t, "Verify", verified, harm.Path)
	return "reported"
}

// The sender's archive has sound checksums of damaged files, as it would if they changed just after its check.
func TestDamagedFilesAreNeverInstalled(t *testing.T) {
	t.Parallel()
	s, sender := newExpectation(t), vfs.NewMem()
	s.aged(openSmall(t, sender), func() *fixture { return openSmall(t, sender) }).close()
	damages, err := faultfs.Damages(sender, 1, tablesDir, logDir)
	check(t, err)
	refused, f := 0, fresh(t)
	for _, harm := range damages {
		var snapshot bytes.Buffer
		check(t, harm.Do(sender))
		files, err := archive.List(sender, dir+"/current", "tables", "log")
		check(t, err)
		check(t, errors.Join(files.Stream(&snapshot), harm.Undo(sender)))

		err = f.Receive(&snapshot)
		replaced, failure := f.Install()
		check(t, errors.Join(failure, f.Trouble()))
		if replaced != (err == nil) || err != nil && !errors.Is(err, damage.Err) {
			t.Fatalf("%v: Receive gave %v, and replaced is %t", harm, err, replaced)
		} else if err != nil {
			refused++
			continue
		}
		s.servesNothingWrong(t, f)
		check(t, errors.Join(f.Verify(t.Context()), f.Trouble()))
		f.close()
		f = fresh(t)
	}
	if refused < len(damages)/2 {
		t.Errorf("only %d of %d were refused", refused, len(damages))
	}
}

// On real files, which can change under a store that has them open and cached.
func TestVerifyFindsDamageBehindARunningStore(t *testing.T) {
	t.Parallel()
	s := newExpectation(t)
	for how, spoil := range map[string]func(path string, content []byte) error{
		"deleted": func(path string, _ []byte) error { return os.Remove(path) },
		"cut":     func(path string, content []byte) error { return os.Truncate(path, int64(len(content)/2)) },
		"flipped": func(path string, content []byte) error {
			content[len(content)/2] ^= 4
			return os.WriteFile(path, content, 0o600)
		},
	} {
		for _, pattern := range []string{"log/*.seg", "log/*.off", "tables/*.sst", "tables/*.log", "tables/MANIFEST-*", "tables/marker.manifest.*"} {
			if how != "deleted" && strings.Contains(pattern, "marker") {
				continue // it is empty
			}
			t.Run(pattern+" "+how, func(t *testing.T) {
				f := onDisk(t)
				f.commit(s.commands[0])
				f.reopen()
				for _, command := range s.commands[1:agedAt] {
					f.commit(command)
				}
				s.servesNothingWrong(t, f)
				check(t, errors.Join(f.Verify(t.Context()), f.Trouble()))

				paths, _ := filepath.Glob(filepath.Join(f.dir, "current", pattern))
				path := paths[len(paths)-1]
				content, err := os.ReadFile(path)
				check(t, errors.Join(err, spoil(path, content)))
				isDamageIn(t, "Verify", f.Verify(t.Context()), path)
				isDamageIn(t, "Trouble", f.Trouble(), path)
				isDamageIn(t, "Export", exportTo(io.Discard, f.Store), path)
			})
		}
	}
}

func TestVerifyBesideCommitsTrimsAndInstallsFindsNothing(t *testing.T) {
	t.Parallel()
	var (
		verifying sync.WaitGroup
		s         = newExpectation(t)
		l         = s.newLifecycle(func(*lifecycle, *faultfs.Frozen, faultfs.Op) error { return nil })
		passes    = make(chan error)
	)
	ctx, cancel := context.WithCancel(t.Context())
	check(t, l.open())
	running := l.store.Load()
	verifying.Go(func() {
		for ctx.Err() == nil {
			select {
			case passes <- running.Verify(ctx):
			case <-ctx.Done():
			}
		}
	})
	defer verifying.Wait()
	defer cancel()
	for index := ident.Index(1); int(index) <= len(s.commands); index++ {
		if check(t, <-passes); index == restartAt {
			_, err := running.Apply(index, entry.Commit{Time: restartAt * 1000, Commands: s.commands[index-1 : index]})
			check(t, err)
		} else {
			check(t, l.step(running, index))
		}
	}
	cancel()
	if err := running.Verify(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("with its context ended, Verify gave %v", err)
	}
	check(t, errors.Join(running.Trouble(), l.close()))
}

func TestVerifyDoesNotRestForTheTimeThatItWaitedForAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flushTakes = 4 * time.Second
		f, began := fresh(t), time.Now()
		f.commit(workload()[0])
		time.AfterFunc(flushTakes, f.HoldFlushing())
		check(t, f.Verify(t.Context()))
		if took := time.Since(began); took < flushTakes || took > flushTakes+time.Second {
			t.Errorf("Verify took %v beside a flush of %v", took, flushTakes)
		}
	})
}

func TestReadErrorIsNoDamage(t *testing.T) {
	for _, ext := range []string{".seg", ".off", ".sst", ".log"} {
		var broken atomic.Bool
		f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if (op.Kind == errorfs.OpFileRead || op.Kind == errorfs.OpFileReadAt) && strings.HasSuffix(op.Path, ext) && broken.Load() {
				return syscall.EIO
			}
			return nil
		})))
		f.commit(workload()[0])
		f.reopen()
		broken.Store(true)
		errs := map[string]error{"Verify": f.Verify(t.Context()), "Export": exportTo(io.Discard, f.Store)}
		check(t, f.Trouble())
		f.close()
		_, errs["Open"] = store.OpenSmall(f.fs, dir, quiet)
		for what, err := range errs {
			if !errors.Is(err, syscall.EIO) || errors.Is(err, damage.Err) {
				t.Errorf("%s: %s gave %v", ext, what, err)
			}
		}
	}
}

func TestDamageThatAReadMeetsIsTrouble(t *testing.T) {
	for _, inFork := range []bool{false, true} {
		f := fresh(t)
		f.ship(a1, put("t", "flipped", 1), put("u", "sound", 2))
		f.flipBitOf("flipped")
		reader := f
		if inFork {
			reader, _ = f.fork("a")
		}
		check(t, f.Trouble())
		_, err := reader.Messages([]ident.Position{1})
		if !errors.Is(err, damage.Err) || !errors.Is(f.Trouble(), damage.Err) {
			t.Errorf("the read gave %v, and the trouble is %v", err, f.Trouble())
		}
	}
}

func TestStoreWithoutItsTablesOrItsLogIsRefused(t *testing.T) {
	for _, gone := range []string{tablesDir, logDir} {
		f := fresh(t)
		f.commit(workload()[0])
		f.close()
		check(t, f.fs.RemoveAll(gone))
		if _, err := store.OpenSmall(f.fs, dir, quiet); !errors.Is(err, damage.Err) || !strings.Contains(err.Error(), gone) {
			t.Errorf("without %s, Open gave %v", gone, err)
		}
	}
}
