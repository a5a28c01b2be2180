package query

import (
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

// View is the store at one moment, for one goroutine. Reading it does not delay Apply.
type View struct {
	Tables    kv.View
	Log       *messagelog.Reader
	Head      ident.Position
	Retention state.Retention
	Skips     state.Skips
	// Indexes has the index of each topic that OpenView was given, in that order.
	Indexes []topics.Index
	// These caches belong to the table of topics and to the table of retained values. All views share them.
	UnmatchedTopics, UnmatchedValues *unmatched.Cache
	// Health is told of the damage that a read finds.
	Health *disk.Health
	// Release tells the store that the view no longer needs its files.
	Release func()

	// deadline, if not zero, is when a page ends although it is not full.
	deadline time.Time
	// rewindSpace bounds what a page reads of retained values that turn out to be too new. See valueAt.
	rewindSpace pageSpace
}

// pageSpace is how much more a page can take.
type pageSpace struct{ messages, bytes int }

func newPageSpace() pageSpace { return pageSpace{limits.PageMessages, limits.PageBytes} }

func (s *pageSpace) isFull() bool { return s.messages <= 0 || s.bytes <= 0 }

func (s *pageSpace) take(m *state.Message) { s.messages, s.bytes = s.messages-1, s.bytes-m.Size() }

// mustEndPage reports whether the page has used up its time or its rewinds.
func (v *View) mustEndPage() bool {
	return v.rewindSpace.isFull() || !v.deadline.IsZero() && time.Now().After(v.deadline)
}

// CheckRange fails unless the log has every message above after, up to through.
func (v *View) CheckRange(after, through ident.Position) error {
	if after < v.Retention.Trimmed.Position {
		return state.ErrPruned
	}
	return v.checkLogged(through)
}

// checkLogged fails if p is not yet in the log. A read up to p would otherwise pass for complete.
func (v *View) checkLogged(p ident.Position) error {
	if p > v.Head {
		return fmt.Errorf("position %d is not in the log, which ends at %d", p, v.Head)
	}
	return nil
}

// readPage reads a page from the front of positions, which must list every wanted message up to through.
func (v *View) readPage(positions []ident.Position, through ident.Position) (state.LogPage, error) {
	messages, err := v.readMessages(positions, limits.PageBytes)
	if err == nil && len(messages) < len(positions) {
		through = positions[len(messages)] - 1
	}
	return state.LogPage{Messages: messages, Through: through}, err
}

// maxGapInRead is the largest gap between two positions at which one read across it is cheaper than two reads.
const maxGapInRead = 8

// readMessages reads about budget bytes from the front of positions. It reads neighbours in the log together.
func (v *View) readMessages(positions []ident.Position, budget int) ([]*state.Message, error) {
	messages := make([]*state.Message, 0, min(len(positions), limits.PageMessages))
	var decoder entry.Decoder
	for len(positions) > 0 && budget > 0 && (len(messages) == 0 || !v.mustEndPage()) {
		from, n := positions[0], 1
		for n < len(positions) && positions[n] > positions[n-1] && positions[n] <= positions[n-1]+maxGapInRead {
			n++
		}
		bodies, err := v.readBodies(from, positions[n-1], budget)
		if err != nil && n > 1 { // The damage may be in a message that nobody has asked for.
			n = 1
			bodies, err = v.readBodies(from, from, budget)
		}
		if err != nil {
			return nil, err
		}
		for _, body := range bodies {
			budget -= len(body)
		}
		for ; n > 0 && positions[0] < from+ident.Position(len(bodies)); n, positions = n-1, positions[1:] {
			m, err := decodeMessage(&decoder, positions[0], bodies[positions[0]-from])
			if err != nil {
				return nil, err
			}
			messages = append(messages, m)
		}
	}
	return messages, nil
}

// Message reads the message at p, from the log or from what is carried over.
func (v *View) Message(p ident.Position) (*state.Message, error) {
	bodies, err := v.readBodies(p, p, 0)
	if err != nil {
		return nil, err
	}
	return decodeMessage(new(entry.Decoder), p, bodies[0])
}

// ReadRange reads about maxBytes of consecutive messages, starting at from: at least one, and none above through.
func (v *View) ReadRange(from, through ident.Position, maxBytes int) ([]*state.Message, error) {
	bodies, err := v.readBodies(from, through, maxBytes)
	if err != nil {
		return nil, err
	}
	messages := make([]*state.Message, len(bodies))
	var decoder entry.Decoder
	for i, body := range bodies {
		if messages[i], err = decodeMessage(&decoder, from+ident.Position(i), body); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

// readBodies is ReadRange without the decoding. Below the start of the log, it reads one carried-over message.
func (v *View) readBodies(from, through ident.Position, maxBytes int) ([][]byte, error) {
	if from == 0 || through > v.Head {
		return nil, fmt.Errorf("positions %d to %d are not in the log, which ends at %d", from, through, v.Head)
	}
	if from > v.Retention.Trimmed.Position {
		return v.Log.Read(from, min(through, from+limits.PageMessages-1), maxBytes)
	}
	carried, err := schema.GetCarried(v.Tables, from)
	if err != nil {
		return nil, err
	}
	body, err := v.Log.Cached(from, int64(carried.Size), func() ([]byte, error) {
		body, err := schema.GetBody(v.Tables, from)
		if body == nil && err == nil {
			err = state.ErrPruned
		}
		return body, err
	})
	return [][]byte{body}, err
}

func decodeMessage(decoder *entry.Decoder, p ident.Position, body []byte) (*state.Message, error) {
	m, err := schema.DecodeNext(decoder, p, body)
	if err != nil {
		return nil, &state.UnreadableError{Position: p, Cause: err}
	}
	return m, nil
}
