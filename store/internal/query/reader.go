// Package query answers every read of the store, one bounded page at a time. It sees the store only through read-only
// views, which it reads outside the store's lock. A read should cost what it returns, whatever else the store holds.
//
// Start with Reader and View. Backlog (backlog.go) finds a filter's messages through the index (search.go). Retained
// (retained.go) walks a table of topic names (names.go). Replay (replay.go) uses both, and reads one topic in version
// order through history.go. sessions.go describes sessions and groups, and island.go corrects results for a client that
// an island has served.
package query

import (
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/messagelog"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/topics"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

// Store is all that a query can see of a store.
type Store interface {
	// OpenView returns the present state, with the indexes of the given topics. Use it through Read, which closes the view.
	OpenView(topics []string) (*View, error)
	SteadyNow() ident.SteadyTime
	Site(ident.Incarnation) ident.Site
}

// Reader runs queries for one client.
type Reader struct {
	Store
	// Turn, if not nil, is the client's turn from the store's read scheduler. While others wait, a page then ends when
	// its time is up, and a long search yields. No query yields inside a view, which an install may be waiting for.
	Turn *fair.Turn
	// Share, if not nil, lets Backlog and Carried leave out the messages of a group's other members.
	Share *state.Share
}

// Read runs use on a new view of s.
func Read[T any](s Store, use func(*View) (T, error)) (result T, _ error) {
	err := withView(s, nil, func(v *View) (err error) {
		result, err = use(v)
		return err
	})
	return result, err
}

func withView(s Store, topics []string, use func(*View) error) error {
	v, err := s.OpenView(topics)
	if err != nil {
		return err
	}
	defer v.Release()
	defer v.Tables.Close()
	defer v.Log.Close()
	v.rewindSpace = newPageSpace()
	return v.Health.ReadFailed(use(v))
}

// filtersPerView is how many filters are looked up in one view.
const filtersPerView = 32

// deadline returns when a page for these filters should end, or zero for never. A search for many
// filters costs too much to repeat soon, so its page is always filled.
func (r Reader) deadline(filters []string) time.Time {
	if len(filters) > filtersPerView {
		return time.Time{}
	}
	return r.Turn.Deadline()
}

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
