package simulation

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// uplink is the cluster as one shipper sees it, and all that its goroutine shares with the world's.
type uplink struct {
	mu      sync.Mutex
	stream  *stream
	sent    []*transmission
	applied ident.Index
	changed wake.Broadcast
}

// transmission is a command on its way to the leader.
type transmission struct {
	from    *node
	encoded []byte
	// index is where it was first committed, or zero.
	index ident.Index
	lost  bool
}

func (u *uplink) DialLeader(ctx context.Context) (net.Conn, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stream = &stream{uplink: u, answers: make(chan ident.Index, limits.BatchesInFlight)}
	u.stream.open, u.stream.hangUp = context.WithCancel(ctx)
	return u.stream, ctx.Err()
}

func (u *uplink) AwaitApplied(ctx context.Context, index ident.Index) error {
	for ctx.Err() == nil {
		u.mu.Lock()
		applied, changed := u.applied, u.changed.Changed()
		if u.mu.Unlock(); applied >= index {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// step changes what the shipper sees, and lets it react.
func (u *uplink) step(change func()) {
	u.mu.Lock()
	change()
	u.mu.Unlock()
	synctest.Wait()
}

func (u *uplink) reach(index ident.Index) {
	u.step(func() { u.applied = index; u.changed.Notify() })
}

func (u *uplink) takeSent() (sent []*transmission) {
	u.step(func() { sent, u.sent = u.sent, nil })
	return sent
}

func (u *uplink) hangUp() {
	u.step(func() {
		if u.stream != nil {
			u.stream.hangUp()
		}
	})
}

// confirm answers the stream's commands in order, as far as they are committed. It
// reports whether the next one never will be.
func (u *uplink) confirm() (stuck bool) {
	for more := true; more; {
		u.step(func() {
			s := u.stream
			if more = s != nil && len(s.unanswered) > 0 && s.open.Err() == nil; !more {
				return
			}
			next := s.unanswered[0]
			if more, stuck = next.index != 0, next.lost; more {
				s.answers <- take(&s.unanswered, 0).index
			}
		})
	}
	return stuck
}

// stream is the connection under a forward.Stream.
type stream struct {
	net.Conn // for the methods that a shipper never calls
	uplink   *uplink
	open     context.Context
	hangUp   context.CancelFunc
	answers  chan ident.Index

	unanswered []*transmission
}

// Write counts on one whole command at a time, which holds for those as small as these.
func (s *stream) Write(frame []byte) (int, error) {
	const lengthSize = 4
	if s.open.Err() != nil {
		return 0, net.ErrClosed
	}
	p := &transmission{encoded: append([]byte(nil), frame[lengthSize:]...)}
	s.uplink.mu.Lock()
	defer s.uplink.mu.Unlock()
	s.unanswered, s.uplink.sent = append(s.unanswered, p), append(s.uplink.sent, p)
	return len(frame), nil
}

func (s *stream) Read(b []byte) (int, error) {
	select {
	case index := <-s.answers:
		return binary.Encode(b, binary.BigEndian, uint64(index))
	case <-s.open.Done():
		return 0, net.ErrClosed
	}
}

func (s *stream) Close() error                   { s.hangUp(); return nil }
func (*stream) SetWriteDeadline(time.Time) error { return nil }
