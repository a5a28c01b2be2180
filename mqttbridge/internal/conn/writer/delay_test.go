package writer

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

func bareWriter(shared *Shared) *Writer {
	return &Writer{Parts: Parts{Shared: shared}, session: session.New(session.Connection{}, state.Session{}, nil)}
}

func TestDelayedCallsAreNeverEarlyAndRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay, calls = 200 * time.Millisecond, 300
		var (
			shared  Shared
			done    sync.WaitGroup
			mu      sync.Mutex
			moments = map[time.Time]bool{}
		)
		for range calls {
			w, asked := bareWriter(&shared), time.Now()
			done.Add(1)
			w.lock()
			w.after(delay, func(*Writer) {
				defer done.Done()
				if took := time.Since(asked); took < delay || took > delay+delay/slackDivisor {
					t.Errorf("a call ran after %v", took)
				}
				mu.Lock()
				defer mu.Unlock()
				moments[time.Now()] = true
			})
			w.unlock()
			time.Sleep(time.Millisecond)
		}
		if done.Wait(); len(moments) > calls/5 {
			t.Errorf("%d calls ran at %d moments", calls, len(moments))
		}
	})
}

func TestLockedWriterDelaysOnlyItsOwnCall(t *testing.T) {
	var shared Shared
	locked, finished, free, ran := bareWriter(&shared), bareWriter(&shared), bareWriter(&shared), make(chan *Writer, 3)
	locked.lock()
	for _, w := range []*Writer{locked, finished, free} {
		w.finished = w == finished
		w.after(time.Millisecond, func(w *Writer) { ran <- w })
	}
	if <-ran != free {
		t.Fatal("the call of a locked or finished writer has run")
	}
	if locked.unlock(); <-ran != locked {
		t.Fatal("the call of a finished writer has run")
	}
}
