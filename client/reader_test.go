package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// startCommit starts a commit, and does not wait for it.
func (s fixture) startCommit(r *client.Reader, deliveries ...*client.Delivery) {
	s.Helper()
	s.is(r.Commit(s.ended, deliveries...), context.Canceled)
}

func (s fixture) readErr(r *client.Reader) error {
	_, err := r.Read(s.ctx)
	return err
}

func TestAReconnectRepeatsNothingAndCompletesCommits(t *testing.T) {
	for _, lost := range []string{"request", "confirmation"} {
		t.Run("the "+lost+" is lost", func(t *testing.T) {
			s, c := newFixture(t), new(faultyNetwork)
			r := s.reader(client.ReaderConfig{Cluster: c.cluster(), Session: s.topic})
			s.publish("a", "b", "c", "d", "unread")
			got := s.expect(r, "a", "b", "c", "d")
			s.must(r.Commit(s.ctx, got[3])) // so that the receipts are out of the way
			c.dropSent.Store(lost == "request")
			c.dropReceived.Store(lost == "confirmation")
			s.awaitLostBytes(c, 1, func() { s.startCommit(r, got[1]) })
			c.unplug()
			s.startCommit(r, got[2])
			c.plug()
			s.must(r.Commit(s.ctx, got[1], got[2]))
			s.expectOnly(r, "unread")
			s.must(r.Close(s.ctx))
			s.expectOnly(s.reader(client.ReaderConfig{Session: s.topic}), "a", "unread")
		})
	}
}

func TestAReplayGoesOnAfterAReconnect(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	s.publish("a", "b", "c", "d")
	r := s.reader(client.ReaderConfig{Cluster: c.cluster(), From: "earliest", BufferBytes: 1})
	got := s.expect(r, "a", "b")
	c.replug()
	s.must(r.Commit(s.ctx, got[1]))
	s.expectOnly(r, "c", "d")
}

func TestTheBufferIsBoundedInBytesAndCommitsPassIt(t *testing.T) {
	const size, count = 16 * limits.KiB, 20
	s, c := newFixture(t), new(faultyNetwork)
	r := s.reader(client.ReaderConfig{Cluster: c.cluster(), BufferBytes: 2 * size})
	s.publish(slices.Repeat([]string{strings.Repeat("x", size)}, count)...)
	for read := 1; read <= count; read++ {
		s.must(r.Commit(s.ctx, s.take(r, 1)...))
		if ahead := int(c.received.Load()/size) - read; ahead > 2 {
			t.Fatalf("%d messages have come ahead of the reading", ahead)
		}
	}
}

func TestMisuseOfAReaderIsRefused(t *testing.T) {
	s := newFixture(t)
	r, other := s.reader(client.ReaderConfig{}), s.reader(client.ReaderConfig{})
	_, err := r.Read(s.briefly())
	s.is(err, context.DeadlineExceeded)
	s.publish("a")
	_, err = r.ReadBatch(s.ctx, 0)
	s.errorContains(err, "room for one")
	for _, d := range []*client.Delivery{nil, {}, s.expect(other, "a")[0]} {
		s.errorContains(r.Commit(s.ctx, d), "handed out")
	}
	_, err = r.Read(s.ended)
	s.is(err, context.Canceled)
	s.must(r.Commit(s.ctx))
	s.expect(r, "a")
}

func TestASecondReaderTakesOverTheSession(t *testing.T) {
	s := newFixture(t)
	stopped := make(chan client.Grant, 2)
	r := s.reader(client.ReaderConfig{Session: s.topic, OnStop: func(_ context.Context, _ *client.Reader, g client.Grant) { stopped <- g }})
	s.publish("a")
	held := s.expect(r, "a")
	s.expect(s.reader(client.ReaderConfig{Session: s.topic}), "a")
	s.is(s.readErr(r), client.ErrTakenOver)
	s.is(r.Commit(s.ctx, held...), client.ErrTakenOver)
	s.is(r.Close(s.ctx), client.ErrTakenOver)
	s.equal("stop hooks", len(stopped), 1)
	s.equal("the grant", <-stopped, client.Grant{Lost: true})
}

func TestASessionThatIsWipedEndsItsReader(t *testing.T) {
	// The Reader itself leaves an empty one, if it misses the CONNACK that tells of the loss.
	for name, replaced := range map[string]bool{"it is gone": false, "an empty one has its place": true} {
		t.Run(name, func(t *testing.T) {
			s, c := newFixture(t), new(faultyNetwork)
			r := s.reader(client.ReaderConfig{Cluster: c.cluster(), Session: s.topic})
			c.unplug()
			mqtttest.Connect(t, s.addr, mqtttest.Options{ID: s.topic}).Disconnect()
			if replaced {
				mqtttest.Connect(t, s.addr, mqtttest.Options{ID: s.topic, Persistent: true}).Disconnect()
			}
			c.plug()
			s.is(s.readErr(r), client.ErrSessionLost)
		})
	}
}

func TestALossToRetentionIsToldAndReadingGoesOn(t *testing.T) {
	t.Parallel()
	s := fixtureAt(t, ownNode(t, node.Config{RetentionSize: limits.MiB}).MQTTAddr())
	config := client.ReaderConfig{Session: s.topic, BufferBytes: 1}
	first := s.reader(config)
	s.must(first.Close(s.ctx))
	var r *client.Reader
	eventually.Check(t, func() error {
		s.publish(slices.Repeat([]string{strings.Repeat("x", 64*limits.KiB)}, 8)...)
		r = s.reader(config)
		if err := s.readErr(r); err != nil {
			s.equal("something is lost", as[*client.LostError](s, err).Count > 0, true)
			s.errorContains(err, "retention has dropped")
			return nil
		}
		s.must(r.Close(s.ctx))
		return errors.New("nothing is lost yet")
	})
	for err := s.readErr(r); err != nil; err = s.readErr(r) { // retention may still be at work
		s.errorContains(as[*client.LostError](s, err), "retention")
	}
	_, err := s.tryReader(client.ReaderConfig{From: first.Start()})
	s.errorContains(as[*client.RefusedError](s, err), "retention")
	// A session that exists does not need its starting point, however old that is.
	s.reader(client.ReaderConfig{Session: s.topic, From: first.Start()})
}

func TestReaderCloseWaitsForCommitsUntilItsDeadline(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	config := client.ReaderConfig{Cluster: c.cluster(), Session: s.topic}
	r := s.reader(config)
	s.publish("a", "b", "c")
	got := s.expect(r, "a", "b", "c")
	blocked := make(chan error)
	go func() { blocked <- s.readErr(r) }()
	c.unplug()
	s.startCommit(r, got[0])
	closed := make(chan error)
	go func() { closed <- r.Close(s.ctx) }()
	s.is(<-blocked, client.ErrClosed)
	c.plug()
	s.must(<-closed)
	s.must(r.Commit(s.ctx, got[0]))
	s.is(r.Commit(s.ctx, got[1]), client.ErrClosed)

	r = s.reader(config)
	got = s.expect(r, "b", "c")
	c.dropSent.Store(true)
	s.startCommit(r, got[0])
	s.is(r.Close(s.briefly()), context.DeadlineExceeded)
	s.expectOnly(s.reader(client.ReaderConfig{Session: s.topic}), "b", "c")
}
