package session

import (
	"math"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

const noLimit ident.Position = math.MaxUint64

// stream is a reader's place in the log, and what it has been fed beyond that.
type stream struct {
	cursor ident.Position
	page   state.LogPage
	// live follows page. If it starts above it, the store has what lies between.
	live    state.LivePage
	hasLive bool
	// paused lasts from Shed to Stir.
	paused bool
	// reported is the cursor in the last Progress, and unreported means that a message has
	// been dealt with since.
	reported   ident.Position
	unreported bool
}

func (st *stream) exhausted() bool { return len(st.page.Messages) == 0 && st.cursor >= st.page.Through }

// advance moves the cursor over positions that did not match, but not past limit.
func (st *stream) advance(limit ident.Position) {
	for {
		unmatched := st.page.Through
		if len(st.page.Messages) > 0 {
			unmatched = st.page.Messages[0].Position - 1
		}
		st.cursor = max(st.cursor, min(unmatched, limit))
		if !st.exhausted() || !st.hasLive {
			return
		}
		if skip := st.live.Unmatched; st.cursor >= skip.After {
			st.cursor = max(st.cursor, min(skip.Through, limit))
		}
		if st.cursor < st.live.After {
			return
		}
		st.page, st.live, st.hasLive = st.live.LogPage, state.LivePage{}, false
	}
}

// peek is the next message or, if there is none, the step that could bring one.
func (st *stream) peek() (*state.Message, Step) {
	switch {
	case len(st.page.Messages) > 0:
		return st.page.Messages[0], Publish
	case st.hasLive:
		return nil, ReadLog
	}
	return nil, Wait
}

func (st *stream) consume() {
	st.cursor, st.unreported = max(st.cursor, pop(&st.page.Messages).Position), true
}

// pop leaves no pointer behind, so that an idle session keeps no message alive.
func pop[T any](items *[]T) T {
	var zero T
	item := (*items)[0]
	(*items)[0], *items = zero, (*items)[1:]
	if len(*items) == 0 {
		*items = nil
	}
	return item
}
