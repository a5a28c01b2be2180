package budget_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const largest = 16 * limits.MiB

// files makes real files, and counts those that are open.
type files struct {
	dir  string
	open chan struct{}
}

type file struct {
	*os.File
	open chan struct{}
}

func newFiles(t *testing.T) files { return files{t.TempDir(), make(chan struct{}, 100)} }

func (fs files) create() (budget.File, error) {
	f, err := os.CreateTemp(fs.dir, "")
	fs.open <- struct{}{}
	return file{f, fs.open}, err
}

func (f file) Close() error {
	<-f.open
	return f.File.Close()
}

type result struct {
	body []byte
	hold *budget.Hold
	err  error
}

// read returns once the upload is read, or waits.
func read(t *testing.T, b *budget.Budget, u budget.Upload, results chan<- result) {
	go func() {
		body, hold, err := b.Read(t.Context(), u)
		results <- result{body, hold, err}
	}()
	synctest.Wait()
}

// stall begins an upload that sends nothing more until the test ends.
func stall(t *testing.T, b *budget.Budget) {
	from, to := io.Pipe()
	t.Cleanup(func() { _ = to.Close() })
	read(t, b, budget.Upload{From: from, Size: largest, Evict: func() { t.Error("a slow upload was evicted") }}, make(chan result, 1))
}

func TestUploadsWaitForMemoryOnDiskAndPassThoseThatStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slow, fast = 4, 3
		fs, results := newFiles(t), make(chan result, fast)
		b, want := budget.NewSpooling(limits.InboundBytes, fs.create), bytes.Repeat([]byte("0123456789abcdef"), largest/16)
		for range slow {
			stall(t, b)
		}
		for range fast {
			read(t, b, budget.Upload{From: bytes.NewReader(want), Size: largest}, results)
		}
		for range fast {
			if time.Sleep(time.Minute); len(results) != 1 {
				t.Fatalf("%d uploads are in memory, want one at a time", len(results))
			}
			r := <-results
			if r.err != nil || !bytes.Equal(r.body, want) {
				t.Fatalf("got %d bytes that differ, error %v", len(r.body), r.err)
			}
			r.hold.Release()
		}
		if load, _ := b.Load(); load.Depth != slow*largest || len(fs.open) != slow-1 {
			t.Errorf("%d bytes are held in %d files", load.Depth, len(fs.open))
		}
	})
}

func TestUploadEndsTheSameWhereverItIsKept(t *testing.T) {
	noDisk := func() (budget.File, error) { return nil, errors.New("the disk is full") }
	for place, newBudget := range map[string]func(*testing.T) *budget.Budget{
		"no spool": func(*testing.T) *budget.Budget { return budget.New(limits.InboundBytes) },
		"direct":   func(*testing.T) *budget.Budget { return budget.NewSpooling(limits.InboundBytes, noDisk) },
		"file": func(t *testing.T) *budget.Budget {
			b := budget.NewSpooling(limits.InboundBytes, newFiles(t).create)
			stall(t, b)
			return b
		},
		"no disk": func(t *testing.T) *budget.Budget {
			b := budget.NewSpooling(limits.InboundBytes, noDisk)
			stall(t, b)
			return b
		},
	} {
		t.Run(place, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBudget(t)
				before, _ := b.Load()
				_, _, err := b.Read(t.Context(), budget.Upload{From: strings.NewReader("short"), Size: largest})
				if !errors.Is(err, io.ErrUnexpectedEOF) {
					t.Errorf("an upload that is cut short ends with %v", err)
				}
				body, hold, err := b.Read(t.Context(), budget.Upload{From: strings.NewReader("short"), Size: largest, SizeUnknown: true})
				if hold.Release(); err != nil || string(body) != "short" {
					t.Errorf("an upload of unknown size gives %q, %v", body, err)
				}
				if after, _ := b.Load(); after != before {
					t.Errorf("the load went from %v to %v", before, after)
				}
			})
		})
	}
}

func TestTimeoutLimitsTheWaitForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(10)
		take(t, b, 10).hold.StopClock()
		if _, _, err := b.Read(t.Context(), budget.Upload{Size: 5, Timeout: time.Second}); !errors.Is(err, budget.ErrTimeout) {
			t.Errorf("the upload ends with %v", err)
		}
	})
}
