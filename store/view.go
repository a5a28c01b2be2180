package store

import (
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/schema"
	"github.com/braidmq/braidmq/store/internal/seglog"
	"github.com/braidmq/braidmq/store/internal/topics"
	"github.com/braidmq/braidmq/store/internal/unmatched"
)

// view is the store at one moment. Reading it does not hold up Apply.
type view struct {
	tables                           kv.View
	log                              *seglog.Reader
	head                             ident.Position
	retention                        state.Retention
	skips                            state.Skips
	unmatchedTopics, unmatchedValues *unmatched.Cache
	// deadline, if not zero, is when a page ends although it is not full.
	deadline time.Time
	// rewinds is how much more may be read of retained values that are newer than was asked for, before a page ends.
	rewinds room
	// indexes are those of the topics that readTopics was given.
	indexes []topics.Index
}

// read runs use on a view. If capture is given it runs first, at the view's
// moment and under the lock, to take what the view needs from memory.
func read[T any](s *Store, capture func(*view), use func(*view) (T, error)) (T, error) {
	s.files.RLock()
	defer s.files.RUnlock()
	s.mu.Lock()
	if err := s.refusal(); err != nil {
		s.mu.Unlock()
		var zero T
		return zero, err
	}
	v := &view{tables: s.tables.View(), log: s.log.Reader(), head: s.machine.Head().Position, retention: s.machine.Retention(), skips: s.machine.Skips()}
	v.unmatchedTopics, v.unmatchedValues = &s.topics.Unmatched, &s.unmatchedValues
	v.rewinds = pageRoom()
	if capture != nil {
		capture(v)
	}
	s.readers.Add(1)
	defer s.readers.Done()
	s.mu.Unlock()
	defer v.tables.Close()
	defer v.log.Close()
	result, err := use(v)
	return result, s.readFailed(err)
}

// readFailed notes damage, unless the store has failed meanwhile: it then lacks what it could not write.
func (s *Store) readFailed(err error) error {
	if failure := s.health.Failure(); err != nil && failure != nil {
		return failure
	}
	return s.health.Note(err)
}

// readTopics runs use on a view that has the indexes of some topics.
func (s *Store) readTopics(names []string, use func(*view) error) error {
	_, err := read(s, func(v *view) {
		for _, name := range names {
			v.indexes = append(v.indexes, s.topics.Index(name))
		}
	}, func(v *view) (struct{}, error) { return struct{}{}, use(v) })
	return err
}

// overdue reports whether a page is to end although it is not full.
func (v *view) overdue() bool {
	return v.rewinds.full() || !v.deadline.IsZero() && time.Now().After(v.deadline)
}

// has fails unless the log has every message above after, up to through.
func (v *view) has(after, through ident.Position) error {
	if after < v.retention.Trimmed.Position {
		return state.ErrPruned
	}
	return v.reaches(through)
}

// reaches keeps a read up to a position that is not yet logged from counting as complete.
func (v *view) reaches(p ident.Position) error {
	if p > v.head {
		return fmt.Errorf("position %d is not in the log, which ends at %d", p, v.head)
	}
	return nil
}

// run reads messages from from on: at least one, and none after through.
func (v *view) run(from, through ident.Position, maxBytes int) ([]*state.Message, error) {
	bodies, err := v.bodies(from, through, maxBytes)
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

func decodeMessage(decoder *entry.Decoder, p ident.Position, body []byte) (*state.Message, error) {
	m, err := schema.DecodeNext(decoder, p, body)
	if err != nil {
		return nil, &state.UnreadableError{Position: p, Cause: err}
	}
	return m, nil
}

func (v *view) bodies(from, through ident.Position, maxBytes int) ([][]byte, error) {
	if from == 0 || through > v.head {
		return nil, fmt.Errorf("positions %d to %d are not in the log, which ends at %d", from, through, v.head)
	}
	if from > v.retention.Trimmed.Position {
		return v.log.Read(from, min(through, from+limits.PageMessages-1), maxBytes)
	}
	carried, err := schema.GetCarried(v.tables, from)
	if err != nil {
		return nil, err
	}
	body, err := v.log.Shared(from, int64(carried.Size), func() ([]byte, error) {
		body, err := schema.GetBody(v.tables, from)
		if body == nil && err == nil {
			err = state.ErrPruned
		}
		return body, err
	})
	return [][]byte{body}, err
}

func (v *view) message(p ident.Position) (*state.Message, error) {
	messages, err := v.run(p, p, 0)
	if err != nil {
		return nil, err
	}
	return messages[0], nil
}

// nearby is how far apart two positions may be for one read of all between them to cost less than two reads.
const nearby = 8

// messages reads about budget bytes from the front of positions. Those that are near each other
// in the log are read together.
func (v *view) messages(positions []ident.Position, budget int) ([]*state.Message, error) {
	var (
		messages = make([]*state.Message, 0, min(len(positions), limits.PageMessages))
		decoder  entry.Decoder
	)
	for len(positions) > 0 && budget > 0 && (len(messages) == 0 || !v.overdue()) {
		from, n := positions[0], 1
		for n < len(positions) && positions[n] > positions[n-1] && positions[n] <= positions[n-1]+nearby {
			n++
		}
		bodies, err := v.bodies(from, positions[n-1], budget)
		if err != nil && n > 1 { // The damage may be in a message that nobody has asked for.
			n = 1
			bodies, err = v.bodies(from, from, budget)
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

// page reads from the front of positions, which are all that is wanted up to through.
func (v *view) page(positions []ident.Position, through ident.Position) (state.LogPage, error) {
	messages, err := v.messages(positions, limits.PageBytes)
	if err == nil && len(messages) < len(positions) {
		through = positions[len(messages)] - 1
	}
	return state.LogPage{Messages: messages, Through: through}, err
}

// Messages reads the messages at positions, in that order. It stops after about
// a page, and returns at least one.
func (s *Store) Messages(positions []ident.Position) ([]*state.Message, error) {
	return read(s, nil, func(v *view) ([]*state.Message, error) { return v.messages(positions, limits.PageBytes) })
}

// Session returns a client's session. Its Epoch is zero if there is none.
func (s *Store) Session(client string) (state.Session, error) {
	return read(s, nil, func(v *view) (state.Session, error) { return schema.GetSession(v.tables, client) })
}

// Groups lists the patterns of a client's shared subscriptions.
func (s *Store) Groups(client string) ([]string, error) {
	return read(s, nil, func(v *view) ([]string, error) { return schema.SharedPatterns(v.tables, client) })
}

// Producer returns a numbered producer. Its Epoch is zero if there is none.
func (s *Store) Producer(name string) (state.Producer, error) {
	return read(s, nil, func(v *view) (state.Producer, error) { return schema.GetProducer(v.tables, name) })
}
