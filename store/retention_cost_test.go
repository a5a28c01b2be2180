package store_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store"
)

func (f *fixture) bytesIn(sub string) (total float64) {
	check(f.t, filepath.WalkDir(filepath.Join(f.dir, "current", sub), func(_ string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			if info, err := d.Info(); err == nil { // Pebble may just have removed it
				total += float64(info.Size())
			}
		}
		return err
	}))
	return total
}

// peakDiskUse renews a log of some size many times, and gives the most that it took on disk.
func peakDiskUse(t testing.TB, size entry.Size, renewals int, topic func(*rand.Rand) string) (log, tables float64) {
	f, random, policy := onDisk(t), rand.New(rand.NewPCG(1, 1)), state.Policy{Age: anyAge, Size: size}
	f.commit(entry.Upgrade{To: ruleset.Latest})
	for flushed := entry.Size(0); flushed < entry.Size(renewals)*size; {
		f.fill(1000, func(_ int, version ident.Version) entry.Entry { return publish(topic(random), "1", version) })
		floor, err := f.NextFloor(policy, f.Head().Time)
		if check(t, err); floor.Position != 0 {
			f.sweep(store.SweepTerms{Policy: policy, Shipped: f.Head().Version})
			f.commit(entry.Floor{To: floor})
		}
		if tail := f.Retention().Tail.Size; tail-flushed > size/16 {
			log, tables, flushed = max(log, f.bytesIn("log")), max(tables, f.bytesIn("tables")), tail
			check(t, f.Reclaim())
		}
	}
	return log, tables
}

func uniqueTopic(r *rand.Rand) string { return fmt.Sprintf("t/%016x%016x", r.Uint64(), r.Uint64()) }

// Keys then outweigh messages, and random names neither compress nor share a prefix.
// The size leaves room for what Pebble has yet to compact once they are deleted.
func TestSizeCountsWhatUniqueTopicsTakeOnDisk(t *testing.T) {
	t.Parallel()
	f, random := onDisk(t), rand.New(rand.NewPCG(1, 1))
	f.commit(entry.Upgrade{To: ruleset.Level2})
	f.fill(20_000, func(_ int, version ident.Version) entry.Entry { return publish(uniqueTopic(random), "1", version) })
	f.reopen() // moves Pebble's own log into its tables
	f.reopen()
	if ratio := f.bytesIn("") / float64(f.Retention().Tail.Size); ratio < 0.5 || ratio > 0.8 {
		t.Errorf("the disk has %.2f times the log's size", ratio)
	}
}

// Each level of each topic then adds a key to every flush.
func TestSizeCountsWhatTheLevelsOfQuietTopicsTakeOnDisk(t *testing.T) {
	t.Parallel()
	f, random := onDisk(t), rand.New(rand.NewPCG(1, 1))
	f.commit(entry.Upgrade{To: ruleset.Level2})
	names := make([]string, 1000)
	for i := range names {
		for range 8 {
			names[i] += fmt.Sprintf("%03x/", random.IntN(4096))
		}
	}
	for range 8 {
		f.fill(len(names), func(i int, version ident.Version) entry.Entry { return publish(names[i], "1", version) })
		f.flush()
	}
	f.reopen()
	f.reopen()
	if ratio := f.bytesIn("") / float64(f.Retention().Tail.Size); ratio < 0.5 || ratio > 1 {
		t.Errorf("the disk has %.2f times the log's size", ratio)
	}
}

func BenchmarkDiskUnderSteadyLoad(b *testing.B) {
	for name, topic := range map[string]func(*rand.Rand) string{
		"unique topics":  uniqueTopic,
		"100,000 topics": func(r *rand.Rand) string { return uniqueTopic(rand.New(rand.NewPCG(1, r.Uint64N(100_000)))) },
	} {
		for _, mib := range []float64{16, 64} {
			b.Run(fmt.Sprint(name, ", ", mib, " MiB"), func(b *testing.B) {
				for b.Loop() {
					log, tables := peakDiskUse(b, entry.Size(mib*limits.MiB), 4, topic)
					b.ReportMetric(log/limits.MiB, "log-MiB")
					b.ReportMetric(tables/limits.MiB, "tables-MiB")
					b.ReportMetric((log+tables)/limits.MiB/mib, "disk/size")
				}
			})
		}
	}
}

func BenchmarkSweep(b *testing.B) {
	const messages = 250_000
	payload := strings.Repeat("x", 100)
	for _, c := range []struct {
		name     string
		sessions int
		filter   string
	}{{"no sessions", 0, ""}, {"50,000 with a command each", 50_000, "other"}, {"50,000 flooded as well", 50_000, "flood/#"}} {
		b.Run(c.name, func(b *testing.B) {
			sweeps, applying, longest := 0, time.Duration(0), time.Duration(0)
			for b.Loop() {
				b.StopTimer()
				f := onDisk(b)
				for i := range c.sessions {
					f.offlineSession(fmt.Sprint("device", i), fmt.Sprint("command/", i), c.filter)
				}
				f.fill(messages, func(i int, version ident.Version) entry.Entry {
					if i < c.sessions {
						return publish(fmt.Sprint("command/", i), payload, version)
					}
					return publish(fmt.Sprint("flood/", i%1000), payload, version)
				})
				f.flush()
				b.StartTimer()
				f.sweepAll(store.SweepTerms{Policy: state.Policy{Size: limits.GiB}, Commit: func(command entry.Command) error {
					began := time.Now()
					f.commit(command)
					sweeps, applying, longest = sweeps+1, applying+time.Since(began), max(longest, time.Since(began))
					return nil
				}})
			}
			b.ReportMetric(float64(b.N)*messages/b.Elapsed().Seconds(), "messages/s")
			b.ReportMetric(float64(sweeps)/float64(b.N), "commits/op")
			b.ReportMetric(applying.Seconds()*1000/float64(sweeps), "ms/commit")
			b.ReportMetric(longest.Seconds()*1000, "ms/longest-commit")
		})
	}
}
