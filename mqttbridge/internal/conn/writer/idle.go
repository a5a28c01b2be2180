package writer

import (
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
)

// work is the state that a writer needs only while it has something to send, or waits for its client. Writers take it
// from a pool, so that an idle connection has none, and a short wake-up allocates nothing.
type work struct {
	// owner tells the stall timer which writer has the work at present, if any.
	owner atomic.Pointer[Writer]
	out   output
	// large is nil unless a large payload belongs in out, or is being written.
	large *largePayload
	// writingSince is when the write under way began, or zero.
	writingSince time.Time
	stall        stallState
	// These are kept only to reuse their memory.
	batch      pending.Batch
	lives      []hub.Live
	properties []byte
}

// lock takes the writer's lock, and makes sure that it has its work.
func (w *Writer) lock() {
	w.mu.Lock()
	w.expand()
}

func (w *Writer) expand() {
	if w.work != nil {
		return
	}
	if w.work, _ = w.Shared.spareWork.Get().(*work); w.work == nil {
		w.work = new(work)
	}
	w.owner.Store(w)
}

// unlock first frees all that an idle writer and its session can do without.
func (w *Writer) unlock() {
	w.session.Shrink()
	if w.isIdle() {
		w.owner.Store(nil)
		w.Shared.spareWork.Put(w.work)
		w.work = nil
	}
	w.mu.Unlock()
}

func (w *work) isIdle() bool {
	return w.out.pooled == nil && len(w.out.bytes)+w.out.answered == 0 && w.large == nil && w.writingSince.IsZero() &&
		!w.stall.timerRuns && !w.stall.stalled
}
