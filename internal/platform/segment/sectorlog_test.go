package segment

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/testkit/faultfs"
)

const (
	dir       = "/log"
	fileBytes = 2 * pageSize
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// model is a log together with the records that it has confirmed.
type model struct {
	t       testing.TB
	log     *SectorLog
	start   Address
	records map[Address]string
	// pending is the record that is being appended, or whose append failed.
	pending string
	count   int
}

func open(fsys vfs.FS, start Address) (*SectorLog, map[Address]string, error) {
	found := map[Address]string{}
	l, err := OpenSectorLog(SectorConfig{FS: fsys, Dir: dir, FileBytes: fileBytes, SpareFiles: 3}, start, func(at Address, data []byte) error {
		found[at] = string(data)
		return nil
	})
	return l, found, err
}

func newModel(t testing.TB, fsys vfs.FS) *model {
	l, _, err := open(fsys, FirstAddress)
	must(t, err)
	return &model{t: t, log: l, start: FirstAddress, records: map[Address]string{}}
}

func (m *model) add(size int) error {
	m.count++
	data := bytes.Repeat([]byte{byte(m.count)}, size)
	m.pending = string(data)
	at, err := m.log.Append(data[:size/3], nil, data[size/3:])
	if err == nil {
		m.records[at], m.pending = m.pending, ""
	}
	return err
}

func (m *model) trimToLast() error {
	m.start = slices.Max(slices.Collect(maps.Keys(m.records)))
	maps.DeleteFunc(m.records, func(at Address, _ string) bool { return at < m.start })
	return m.log.Trim(m.start)
}

// steps fills files to the byte, spans several, adds a spare, and both reuses and deletes trimmed ones.
func (m *model) steps() (steps []func() error) {
	for _, size := range []int{1, 14*sectorBody - recordHeader, 0, 700, 5 * fileBytes, 90, -1, 3000, fileBytes, 489, -1, 2 * fileBytes, 20} {
		if size < 0 {
			steps = append(steps, m.trimToLast)
		} else {
			steps = append(steps, func() error { return m.add(size) })
		}
	}
	return slices.Insert(steps, 3, func() error { return m.log.AddSpare() })
}

func (m *model) run() {
	for _, step := range m.steps() {
		must(m.t, step())
	}
}

// reopened opens the log on fsys, which must hold every confirmed record, and may hold the pending one.
func (m *model) reopened(what string, fsys vfs.FS) *model {
	m.t.Helper()
	l, found, err := open(fsys, m.start)
	if err != nil {
		m.t.Fatalf("%s: %v", what, err)
	}
	want := maps.Clone(m.records)
	if len(found) > len(want) {
		want[m.log.End()] = m.pending
	}
	if !maps.Equal(found, want) {
		m.t.Fatalf("%s: found the records %v, want %v unchanged", what, slices.Sorted(maps.Keys(found)), slices.Sorted(maps.Keys(want)))
	}
	for at, data := range want {
		if got, err := l.Read(at, len(data)/2, len(data)/3); err != nil || string(got) != data[len(data)/2:][:len(data)/3] {
			m.t.Fatalf("%s: record %d reads wrongly (%v)", what, at, err)
		}
	}
	must(m.t, l.Verify(m.t.Context()))
	return &model{t: m.t, log: l, start: m.start, records: want, count: m.count}
}

func TestPowerLossAtAnyPointLosesAtMostTheUnconfirmedRecord(t *testing.T) {
	t.Parallel()
	var m *model
	disk := faultfs.New(func(frozen *faultfs.Frozen, op faultfs.Op) error {
		for _, loss := range faultfs.Losses {
			for seed := uint64(0); m != nil && seed < 3; seed++ {
				what, left := fmt.Sprint(loss, op, seed), frozen.PowerLoss(loss, seed)
				after := m.reopened(what, left)
				must(t, after.add(600))
				after.reopened(what+", and an append", left)
			}
		}
		return nil
	})
	m = newModel(t, disk)
	m.run()
}

// Each run starts on what the last power loss left, so torn records of all lengths pile up at one
// address and in reused files. The power also fails while the log is being opened.
func TestPowerLossesInARowLoseNothing(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	m := newModel(t, vfs.NewMem())
	for round := range 300 {
		var left vfs.FS
		failAt := math.MaxInt
		disk := faultfs.New(func(frozen *faultfs.Frozen, _ faultfs.Op) error {
			if failAt--; failAt == 0 {
				left = frozen.PowerLoss(faultfs.Torn, uint64(round))
			}
			if failAt <= 0 {
				return errorfs.ErrInjected
			}
			return nil
		})
		must(t, fsutil.MkdirAll(disk, dir))
		_, err := vfs.Clone(m.log.config.FS, disk, dir, dir, vfs.CloneSync)
		must(t, err)
		failAt = 1 + random.IntN(16)
		l, _, err := open(disk, m.start)
		if err == nil {
			m.log = l
		}
		for err == nil {
			if len(m.records) > 0 && random.IntN(4) == 0 {
				err = m.trimToLast()
			} else {
				err = m.add(random.IntN(2*fileBytes) >> random.IntN(4))
			}
		}
		if left == nil {
			t.Fatalf("round %d: %v", round, err)
		}
		m = m.reopened(fmt.Sprint("round ", round), left)
	}
}

func TestFullDiskAtAnyPointLosesNothingAndTheLogGoesOn(t *testing.T) {
	t.Parallel()
	for failAt, reached := 1, true; reached; failAt++ {
		var failed faultfs.Op
		var m *model
		disk := faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
			if m == nil || op.Number < failAt || failed.Number != 0 {
				return nil
			}
			failed = op
			return syscall.ENOSPC
		})
		m = newModel(t, disk)
		for _, step := range m.steps() {
			err := step()
			if err != nil && !fsutil.IsFull(err) {
				if failed.Verb != faultfs.Sync {
					t.Fatalf("%v gave %v", failed, err)
				}
				m = m.reopened(fmt.Sprint(failed), disk) // A record that this finds must be durable now.
				break
			}
			if err != nil && failed.Verb == faultfs.Sync && !strings.HasSuffix(failed.Path, ".tmp") {
				t.Fatalf("%v passed for a full disk", failed)
			} else if err != nil {
				must(t, m.add(40))
			}
		}
		reached = failed.Number != 0
		disk.Freeze(func(frozen *faultfs.Frozen) { m.reopened(fmt.Sprint(failed), frozen.PowerLoss(faultfs.Gone, 0)) })
	}
}

func (m *model) file(number uint64) []byte {
	content, err := fsutil.ReadFile(m.log.config.FS, m.log.files.Path(number))
	must(m.t, err)
	return content
}

func (m *model) expectDamage(what, path string) {
	m.t.Helper()
	_, _, atOpen := open(m.log.config.FS, m.start)
	expectDamageIn(m.t, what, path, atOpen)
	expectDamageIn(m.t, what, path, m.log.Verify(m.t.Context()))
}

func expectDamageIn(t testing.TB, what, path string, err error) {
	t.Helper()
	if !errors.Is(err, damage.Err) || !strings.HasPrefix(err.Error(), path+" is damaged") {
		t.Fatalf("%s gave %v", what, err)
	}
}

func TestDamageIsNeverTakenForTheEnd(t *testing.T) {
	t.Parallel()
	fsys := vfs.NewMem()
	m := newModel(t, fsys)
	must(t, m.add(100))
	older := m.file(0)
	must(t, errors.Join(m.add(100), m.add(fileBytes), m.add(100)))
	damages, err := faultfs.Damages(fsys, 300, dir)
	must(t, err)
	for _, d := range damages {
		if d.Path == m.log.files.Path(0) && flippedBefore(d, sectorSize) {
			continue // No record has the first sector.
		}
		must(t, d.Do(fsys))
		m.expectDamage(d.String(), d.Path)
		must(t, d.Undo(fsys))
	}
	last := m.log.offsetOf(m.log.End() - 1)
	for what, harm := range map[string]struct {
		file uint64
		do   func(content []byte)
	}{
		"zeros for the last record":   {1, func(content []byte) { clear(content[last:][:sectorSize]) }},
		"a write to the wrong place":  {1, func(content []byte) { copy(content[last:], content[:sectorSize]) }},
		"a write that the disk skips": {0, func(content []byte) { copy(content[2*sectorSize:], older[2*sectorSize:][:sectorSize]) }},
		"an older file":               {0, func(content []byte) { copy(content, older) }},
	} {
		sound, spoiled := m.file(harm.file), m.file(harm.file)
		harm.do(spoiled)
		must(t, fsutil.WriteFile(fsys, m.log.files.Path(harm.file), spoiled))
		m.expectDamage(what, m.log.files.Path(harm.file))
		must(t, fsutil.WriteFile(fsys, m.log.files.Path(harm.file), sound))
	}
	m.reopened("undamaged", fsys)
	must(t, errors.Join(fsys.Remove(m.log.files.Path(2)), fsys.Remove(m.log.files.Path(1))))
	m.expectDamage("the loss of the newest files", m.log.files.Path(1))
}

// withSpares returns a log that ends in file 7. Files 9 and 10 are spares that hold trimmed records.
func withSpares(t *testing.T) *model {
	m := newModel(t, vfs.NewMem())
	must(t, errors.Join(m.add(7*fileBytes), m.add(100), m.trimToLast()))
	if files := m.log.files.List(); m.log.fileOf(m.log.End()) != 7 || !slices.Equal(files, []uint64{7, 8, 9, 10}) {
		t.Fatalf("the log ends at %d, in the files %v", m.log.End(), files)
	}
	return m
}

func TestDamagedSpareIsReplacedBeforeItIsUsed(t *testing.T) {
	t.Parallel()
	sound := withSpares(t).log
	damages, err := faultfs.Damages(sound.config.FS, 2, dir)
	must(t, err)
	for _, d := range damages {
		for _, byVerify := range []bool{true, false} {
			if d.Path < sound.files.Path(9) || d.How == "deleted" && !byVerify { // Open does not fill a hole.
				continue
			}
			m := withSpares(t)
			fsys := m.log.config.FS
			if must(t, d.Do(fsys)); byVerify {
				must(t, m.log.Verify(t.Context()))
			} else {
				m.log, _, err = open(fsys, m.start)
				must(t, err)
			}
			for m.log.fileOf(m.log.End()) < 11 {
				must(t, m.add(fileBytes/2))
				m.reopened(d.String(), fsys)
			}
		}
	}
}

// The files that the disk has not written make the later ones look like spares.
func TestDamagedSpareDoesNotHideALostRecord(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		what      string
		unwritten []uint64
		harm      func(content []byte) []byte
		blamed    uint64
	}{
		{"a flip after the records", []uint64{7}, func(b []byte) []byte { b[fileBytes-1] ^= 1; return b }, 7},
		{"a flip before the records", []uint64{7}, func(b []byte) []byte { b[0] ^= 1; return b }, 9},
		{"an emptied file after a used one", []uint64{7}, func([]byte) []byte { return nil }, 9},
		{"a flip after an unused file", []uint64{7, 8}, func(b []byte) []byte { b[0] ^= 1; return b }, 9},
		{"a cut after an unused file", []uint64{7, 8}, func(b []byte) []byte { return b[:fileBytes-1] }, 9},
	} {
		m := withSpares(t)
		fsys, files := m.log.config.FS, m.log.files
		spoiled := map[uint64][]byte{}
		for _, file := range c.unwritten {
			spoiled[file] = m.file(file)
		}
		must(t, errors.Join(m.add(2*fileBytes), m.add(100)))
		spoiled[9] = c.harm(m.file(9))
		for file, content := range spoiled {
			must(t, fsutil.WriteFile(fsys, files.Path(file), content))
		}
		_, _, err := open(fsys, m.start)
		expectDamageIn(t, c.what, files.Path(c.blamed), err)
		expectDamageIn(t, c.what, files.Path(7), m.log.Verify(t.Context()))
	}
}

func flippedBefore(d faultfs.Damage, offset int) bool {
	var at int
	_, err := fmt.Sscanf(d.How, "flipped at %d", &at)
	return err == nil && at < offset
}

func TestTwoTornAppendsDoNotAddUpToARecord(t *testing.T) {
	t.Parallel()
	var attempts [2]*model
	for i := range attempts {
		attempts[i] = newModel(t, vfs.NewMem())
		attempts[i].count = i
		must(t, attempts[i].add(sectorBody))
	}
	m := attempts[0]
	mixed := slices.Concat(m.file(0)[:2*sectorSize], attempts[1].file(0)[2*sectorSize:])
	must(t, fsutil.WriteFile(m.log.config.FS, m.log.files.Path(0), mixed))
	clear(m.records)
	m.reopened("a sector of each", m.log.config.FS)
}

func TestSteadyAppendTakesOneWriteAndOneSyncAndNoNewFile(t *testing.T) {
	t.Parallel()
	counts := map[faultfs.Verb]int{}
	disk := faultfs.New(func(_ *faultfs.Frozen, op faultfs.Op) error {
		counts[op.Verb]++
		return nil
	})
	m := newModel(t, disk)
	must(t, m.add(10*fileBytes))
	for range 5 {
		must(t, errors.Join(m.add(100), m.trimToLast()))
		clear(counts)
		const appends = 2 * fileBytes / sectorSize
		for range appends {
			must(t, m.add(100))
		}
		if counts[faultfs.Write] != appends || counts[faultfs.Sync] != appends {
			t.Fatalf("%d appends took %v", appends, counts)
		}
		if names, _ := disk.List(dir); len(names) > 1+m.log.config.SpareFiles {
			t.Fatalf("the log has kept the files %v", names)
		}
	}
}

func TestAppendNeitherWaitsForASpareNorWritesAFileOnceThereIsOne(t *testing.T) {
	t.Parallel()
	var m *model
	created, overtake := 0, false
	fsys := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpCreate || !strings.HasSuffix(op.Path, ".tmp") {
			return nil
		}
		if created++; overtake {
			return m.add(1) // This would deadlock if AddSpare held a lock that Append needs.
		}
		return nil
	}))
	m = newModel(t, fsys)
	must(t, m.add(1))
	created, overtake = 0, true
	must(t, errors.Join(m.log.AddSpare(), m.log.AddSpare()))
	overtake = false
	if created != 1 {
		t.Fatalf("two calls made %d spares", created)
	}
	if must(t, m.add(fileBytes)); created != 1 {
		t.Error("an append made a file although there was a spare")
	}
	m.reopened("after the spare was used", fsys)
}

// On a real disk the writes may bypass the cache, which the reads use.
func TestRecordsOnARealDiskReadBackWhileItIsWrittenAndAfterARestart(t *testing.T) {
	t.Parallel()
	config, records := SectorConfig{FS: vfs.Default, Dir: t.TempDir(), FileBytes: fileBytes}, map[Address]string{}
	for range 3 {
		found := map[Address]string{}
		l, err := OpenSectorLog(config, FirstAddress, func(at Address, data []byte) error {
			found[at] = string(data)
			return nil
		})
		if must(t, err); !maps.Equal(found, records) {
			t.Fatalf("found %d records, want %d unchanged", len(found), len(records))
		}
		m := &model{t: t, log: l, records: records, count: len(records)}
		for _, size := range []int{1, 700, 2, fileBytes, 3} {
			must(t, errors.Join(m.add(size), l.Verify(t.Context())))
			for at, want := range records {
				if got, err := l.Read(at, 0, len(want)); err != nil || string(got) != want {
					t.Fatalf("record %d reads wrongly (%v)", at, err)
				}
			}
		}
		must(t, l.Close())
	}
}

func TestAppendDoesNotWaitForATrim(t *testing.T) {
	t.Parallel()
	var m *model
	overtaken := map[errorfs.OpKind]bool{}
	fsys := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".seg") && (op.Kind == errorfs.OpRemove || op.Kind == errorfs.OpRename) && !overtaken[op.Kind] {
			overtaken[op.Kind] = true
			return m.add(1) // This would deadlock if Trim held a lock that Append needs.
		}
		return nil
	}))
	m = newModel(t, fsys)
	must(t, errors.Join(m.add(6*fileBytes), m.add(1), m.trimToLast()))
	if len(overtaken) != 2 {
		t.Errorf("appends overtook %v, want a rename and a removal", overtaken)
	}
	m.reopened("after the trim", fsys)
}

// FuzzOpen gives Open sectors that pass their checksums, and hold anything.
func FuzzOpen(f *testing.F) {
	f.Add([]byte{1, 1, 3}, []byte{0, 0, 0, 0, 0, 0, 2, 0})
	f.Add([]byte{1}, []byte{})
	f.Fuzz(func(t *testing.T, owners, bodies []byte) {
		m := newModel(t, vfs.NewMem())
		must(t, m.add(0))
		content, rest := m.file(0), net.Buffers{bodies}
		for i, owner := range owners[:min(len(owners), fileBytes/sectorSize-1)] {
			fill(content[(i+1)*sectorSize:][:sectorSize], (i+1)*sectorSize, Address(owner), &rest)
		}
		must(t, fsutil.WriteFile(m.log.config.FS, m.log.files.Path(0), content))
		_, _, err := open(m.log.config.FS, FirstAddress)
		if err != nil && !errors.Is(err, damage.Err) {
			t.Fatal(err)
		}
	})
}
