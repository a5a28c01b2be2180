package httpapi

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// busyAPI returns an API whose store has its only read slot taken until free is called.
func busyAPI() (_ *API, _ *readQueue, free func()) {
	reads := fair.NewScheduler(1)
	taken, _ := reads.Try(new(fair.Account))
	return &API{answerMemory: newMemoryBudget(limits.AnswerBytes)}, &readQueue{Group: fair.NewGroup(reads, 1)}, taken.End
}

func readWord(out *bytes.Buffer, _ storeTurn) error {
	_, err := out.WriteString("page")
	return err
}

func TestBusyRouteTurnsReadsAwayAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, queue, free := busyAPI()
		expect := func(cause error) {
			page, _, err := a.readFirstPage(t.Context(), readAccount{queue, new(fair.Account)}, readWord)
			if f, _ := errors.AsType[statusError](err); !errors.Is(err, cause) || (err == nil) != (string(page) == "page") || err != nil && f.status != http.StatusServiceUnavailable {
				t.Errorf("got %q and %v, want %v", page, err, cause)
			}
		}
		var waiting sync.WaitGroup
		for range limits.WaitingReads + 1 {
			waiting.Go(func() { expect(errNoTurn) })
		}
		synctest.Wait()
		expect(errTooManyReads)
		waiting.Wait()
		free()
		if expect(nil); queue.refused.Load() != limits.WaitingReads+2 {
			t.Errorf("%d refusals were counted", queue.refused.Load())
		}
	})
}

func TestNewConnectionGoesAheadOfThoseThatKeepReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, queue, free := busyAPI()
		free()
		ctx, stop := context.WithCancel(t.Context())
		var heavy sync.WaitGroup
		for range 100 {
			heavy.Go(func() {
				for r := (readAccount{queue, new(fair.Account)}); ctx.Err() == nil; {
					_, _ = a.readInTurns(ctx, r, func(*bytes.Buffer, storeTurn) error { time.Sleep(time.Millisecond); return nil })
				}
			})
		}
		time.Sleep(350 * time.Millisecond)
		asked := time.Now()
		if _, err := a.readInTurns(ctx, readAccount{queue, new(fair.Account)}, readWord); err != nil || time.Since(asked) > 2*time.Millisecond {
			t.Errorf("it has waited for %d reads: %v", time.Since(asked).Milliseconds(), err)
		}
		stop()
		heavy.Wait()
	})
}

type recordedSocket struct{ *httptest.ResponseRecorder }

func (recordedSocket) SetWriteDeadline(time.Time) error { return nil }

func TestStartedStreamOutwaitsABusyNodeWithKeepAlives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, queue, free := busyAPI()
		sent := httptest.NewRecorder()
		f := streamer{API: a, reads: readAccount{queue, new(fair.Account)}, out: &eventWriter{w: recordedSocket{sent}}}
		if err := f.out.send(nil); err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(12*keepAliveEvery+time.Second, free)
		page, _, err := f.read(t.Context(), readWord)
		if keepAlives := strings.Count(sent.Body.String(), ": keep-alive"); string(page) != "page" || err != nil || keepAlives != 13 {
			t.Errorf("got %q and %v, after %d keep-alives", page, err, keepAlives)
		}
	})
}
