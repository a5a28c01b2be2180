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
	stuck, busy, finished, free := bareWriter(&shared), bareWriter(&shared), bareWriter(&shared), bareWriter(&shared)
	finished.finished = true
	stuck.lock()
	busy.lock()
	q, ran := shared.delayQueue(time.Hour), make(chan *Writer, 4)
	for i, w := range []*Writer{stuck, busy, finished, free} {
		w.after(q.delay, func(w *Writer) { ran <- w })
		q.calls[i].due = 0
	}
	var running sync.WaitGroup
	running.Go(q.runDue)
	if <-ran != free {
		t.Fatal("the call of a locked or finished writer has run")
	}
	for _, w := range []*Writer{busy, stuck} {
		w.unlock()
		select {
		case <-ran:
		case <-time.After(5 * time.Second):
			t.Fatal("a writer's call waits for the lock of another")
		}
	}
	if running.Wait(); len(ran) > 0 {
		t.Error("the call of a finished writer has run")
	}
}
