package conn

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// reads is a connection's place among those that read the store. It is guarded by the writer's lock.
type reads struct {
	account fair.Account
	// waiting means that a goroutine is waiting for the connection's turn.
	waiting bool
	// lookups counts the retained values that were looked up without a turn.
	lookups int
}

// freeLookups is how many of its exact filters a connection has looked up without a turn. That is all that most
// devices ever read, and it costs less than their connect, for which they have had a turn.
const freeLookups = 8

func (w *writer) isFreeLookup(step session.Step) bool {
	return step == session.ReadRetained && w.reads.lookups < freeLookups && !topic.HasWildcard(w.session.RetainedScan().Pattern)
}

// read carries out a step that reads the store, if it is the connection's turn. Otherwise it asks for
// a turn, and the writer goes on answering its client meanwhile. It reports whether it has read.
func (w *writer) read(step session.Step) (done bool, _ error) {
	if w.isFreeLookup(step) {
		w.reads.lookups++
	} else if w.source.Turn == nil {
		if w.reads.waiting {
			return false, nil
		}
		turn, isFree := w.Store.Reads().Try(&w.reads.account)
		if !isFree {
			w.reads.waiting = true
			w.crew.do(w.awaitTurn)
			return false, nil
		}
		w.source.Turn = &turn
		defer w.endTurn()
	}
	defer w.Meters.Read.Since(time.Now())
	defer w.omitPayloads()
	return true, w.source.Read(w.session, step)
}

// awaitTurn does the read itself. Left to the writer, the turn would last for as long as a write
// to the client is blocked.
func (w *writer) awaitTurn() {
	turn, err := w.Store.Reads().Wait(w.ctx, &w.reads.account)
	if err != nil {
		return
	}
	defer w.wake.Raise()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.source.Turn, w.reads.waiting = &turn, false
	defer w.endTurn()
	if !w.finished {
		w.fillLocked()
	}
}

func (w *writer) endTurn() {
	w.source.Turn.End()
	w.source.Turn = nil
}
