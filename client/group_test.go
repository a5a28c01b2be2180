package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/token"
)

// series sorts as it counts.
func series(n int) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprintf("%03d", i))
	}
	return texts
}

// nothingIsOwed has a lone member read one round of markers that reaches every lane.
func (s fixture) nothingIsOwed(r *client.Reader) {
	s.Helper()
	const markers = 2 * ruleset.Lanes
	s.publish(slices.Repeat([]string{"marker"}, markers)...)
	s.equal("read", slices.Compact(payloads(s.take(r, markers))), []string{"marker"})
}

// holder keeps what it reads until the stop hook.
type holder struct {
	sync.Mutex
	t         *testing.T
	started   map[int]bool
	held      map[int][]*client.Delivery
	committed int
}

func (h *holder) onStart(_ context.Context, g client.Grant) (string, error) {
	h.Lock()
	defer h.Unlock()
	if h.started[g.Lane] {
		h.t.Errorf("%+v starts twice", g)
	}
	h.started[g.Lane] = true
	return "", nil
}

func (h *holder) onStop(ctx context.Context, r *client.Reader, g client.Grant) {
	h.Lock()
	defer h.Unlock()
	if _, bounded := ctx.Deadline(); !bounded || g.Lost || !h.started[g.Lane] {
		h.t.Errorf("%+v stops; with a deadline: %t, started: %t", g, bounded, h.started[g.Lane])
	}
	if err := r.Commit(ctx, h.held[g.Lane]...); err != nil {
		h.t.Error(err)
	}
	h.committed += len(h.held[g.Lane])
	delete(h.started, g.Lane)
	delete(h.held, g.Lane)
}

func TestStopHooksCommitBeforeALaneMoves(t *testing.T) {
	const count = 16
	s := newFixture(t)
	h := &holder{t: t, started: map[int]bool{}, held: map[int][]*client.Delivery{}}
	first := s.reader(client.ReaderConfig{Group: "g", OnStart: h.onStart, OnStop: h.onStop})
	s.equal("the start of a member", first.Start(), "")
	s.publish(series(count)...)
	for _, d := range s.take(first, count) {
		h.Lock()
		h.held[d.Lane] = append(h.held[d.Lane], d)
		h.Unlock()
	}
	second := s.reader(client.ReaderConfig{Group: "g"})
	s.await("half of the lanes to move", func() bool {
		h.Lock()
		defer h.Unlock()
		return len(h.started) == ruleset.Lanes/2
	})
	s.must(first.Close(s.ctx))
	s.equal("grants left, and messages committed", []int{len(h.started), h.committed}, []int{0, count})
	s.nothingIsOwed(second)
}

func TestWithoutAStopHookALaneWaitsForItsCommits(t *testing.T) {
	s := newFixture(t)
	first := s.reader(client.ReaderConfig{Group: "g"})
	s.publish(series(2 * ruleset.Lanes)...)
	held := s.take(first, 2*ruleset.Lanes)
	second := s.reader(client.ReaderConfig{Group: "g"})
	_, err := second.Read(s.briefly())
	s.is(err, context.DeadlineExceeded)
	s.must(first.Commit(s.ctx, held...))
	s.must(first.Close(s.ctx))
	s.nothingIsOwed(second)
}

func TestACommitFailsOnceItsLaneHasMoved(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	first := s.reader(client.ReaderConfig{Cluster: c.cluster(), Group: "g"})
	s.publish("a")
	held := s.expect(first, "a")
	c.unplug()
	s.startCommit(first, held...)
	second := s.reader(client.ReaderConfig{Group: "g"})
	again := s.expect(second, "a")
	c.plug()
	moved := as[*client.MovedError](s, first.Commit(s.ctx, held...))
	s.equal("it names the message", slices.Equal(moved.Deliveries, held), true)
	s.errorContains(moved, "1 of the messages")
	s.must(second.Commit(s.ctx, again...))
	s.must(second.Close(s.ctx))
	s.nothingIsOwed(first)
}

func TestALoneMembersCommitsSurviveAReconnect(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	r := s.reader(client.ReaderConfig{Cluster: c.cluster(), Group: "g"})
	s.publish(series(4)...)
	held := s.take(r, 4)
	c.dropSent.Store(true)
	s.startCommit(r, held[:2]...)
	c.replug()
	s.must(r.Commit(s.ctx, held[:2]...))
	s.must(r.Commit(s.ctx, held[2:]...))
	s.must(r.Close(s.ctx))
	s.nothingIsOwed(s.reader(client.ReaderConfig{Group: "g"}))
}

func TestAStuckMemberLosesItsLanesUntilItReads(t *testing.T) {
	s := newFixture(t)
	stuck := s.reader(client.ReaderConfig{Group: "g", Patience: time.Second, OnStop: func(context.Context, *client.Reader, client.Grant) {}})
	s.publish(series(2 * ruleset.Lanes)...)
	other := s.reader(client.ReaderConfig{Group: "g"})
	s.must(other.Commit(s.ctx, s.take(other, 2*ruleset.Lanes)...))
	s.await("the member to get work again", func() bool {
		s.publish("more")
		_, err := stuck.Read(s.briefly())
		return err == nil
	})
}

func TestAStartHookSuppliesEachLanesPosition(t *testing.T) {
	s := newFixture(t)
	config := client.ReaderConfig{Group: "g", Ordered: true}
	first := s.reader(config)
	s.publish(series(5)...)
	got := s.expect(first, series(5)...)
	s.must(first.Close(s.ctx))

	config.OnStart = func(_ context.Context, g client.Grant) (string, error) {
		return map[int]string{got[2].Lane: got[2].Token}[g.Lane], nil
	}
	second := s.reader(config)
	s.expectOnly(second, "003", "004")
	s.must(second.Close(s.ctx))
	s.expectOnly(s.reader(client.ReaderConfig{Group: "g"}), "003", "004")
}

func TestABadStartHookEndsAMember(t *testing.T) {
	down := errors.New("the database is down")
	for i, c := range []struct {
		from      string
		err, want error
		stops     int
	}{
		{"", down, down, 0},
		{"earliest", nil, token.ErrGarbled, 1},
		{token.Plain(1).Text(1), nil, token.ErrForeign, 1},
	} {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			s, stops := newFixture(t), 0
			r, err := s.tryReader(client.ReaderConfig{
				Group:   "g",
				OnStart: func(context.Context, client.Grant) (string, error) { return c.from, c.err },
				OnStop:  func(context.Context, *client.Reader, client.Grant) { stops++ },
			})
			if err == nil {
				s.is(s.readErr(r), c.want)
				err = r.Close(s.ctx)
			}
			s.is(err, c.want)
			s.equal("stop hooks", stops, c.stops)
		})
	}
}

func TestCloseEndsAStartHookThatWaits(t *testing.T) {
	s, waiting := newFixture(t), make(chan struct{})
	r := s.reader(client.ReaderConfig{Group: "g", OnStart: func(ctx context.Context, _ client.Grant) (string, error) {
		close(waiting)
		<-ctx.Done()
		return "", ctx.Err()
	}})
	<-waiting
	s.is(r.Close(s.briefly()), context.DeadlineExceeded)
}
