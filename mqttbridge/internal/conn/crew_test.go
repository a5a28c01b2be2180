package conn

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/braidmq/braidmq/internal/platform/wake"
)

func TestBellRunsOneWriterAtATimeAndMissesNoNews(t *testing.T) {
	const ringers, rings = 4, 5000
	c := &crew{jobs: make(chan func())}
	b := &bell{signal: wake.NewSignal(), crew: c}
	var news, seen, writers atomic.Int32
	b.writer = func() {
		for again := true; again; again = !b.leave() {
			if b.heed(); writers.Add(1) != 1 {
				t.Error("two writers ran at once")
			}
			seen.Store(news.Load())
			writers.Add(-1)
		}
	}
	b.writer()
	var ringing sync.WaitGroup
	for range ringers {
		ringing.Go(func() {
			for range rings {
				news.Add(1)
				b.Raise()
			}
		})
	}
	ringing.Wait()
	if c.close(); seen.Load() != ringers*rings {
		t.Errorf("the writer left at %d of %d", seen.Load(), ringers*rings)
	}
}
