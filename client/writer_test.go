package client_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/client"
)

// left lists what a Writer has left: those in doubt, and then those not written.
func (s fixture) left(err, cause error) string {
	s.Helper()
	s.is(err, cause)
	failure := as[*client.WriteError](s, err)
	var lists [2][]string
	for i, messages := range [][]client.Numbered{failure.InDoubt, failure.Unwritten} {
		for _, m := range messages {
			lists[i] = append(lists[i], fmt.Sprintf("%d:%.8s", m.Seq, m.Payload))
		}
	}
	return fmt.Sprint(lists[0], lists[1])
}

func TestWriteBeforeAnyConnectionNumbersOnFromTheLastRun(t *testing.T) {
	s := newFixture(t)
	first := s.writer(client.WriterConfig{Producer: s.topic})
	s.flush(first, 0)
	s.write(first, "a", "b")
	s.must(first.Close(s.ctx))

	c := &faultyNetwork{unplugged: true}
	second := s.writer(client.WriterConfig{Cluster: c.cluster(), Producer: s.topic})
	m := s.message("c")
	s.must(second.Write(s.ctx, m))
	m.Payload[0] = 'x' // the Writer has a copy
	_, err := second.Flush(s.briefly())
	s.is(err, context.DeadlineExceeded)
	c.plug()
	s.flush(second, 3)
	s.must(second.Close(s.ctx))

	s.flush(s.writer(client.WriterConfig{Producer: s.topic}), 3)
	s.logged("1:a", "2:b", "3:c")
}

func TestAProgramWithManualNumbersMayWriteEverythingAgain(t *testing.T) {
	s := newFixture(t)
	for _, numbers := range [][]uint64{{2, 5}, {2, 5, 9}} {
		w := s.writer(client.WriterConfig{Producer: s.topic})
		for _, n := range numbers {
			s.must(w.WriteNumbered(s.ctx, n, s.message("m")))
		}
		last := numbers[len(numbers)-1]
		for _, n := range []uint64{0, 1, last, 1 << 63} {
			s.is(w.WriteNumbered(s.ctx, n, s.message("refused")), client.ErrNumbering)
		}
		s.is(w.Write(s.ctx, s.message("refused")), client.ErrNumbering)
		s.flush(w, last)
		s.must(w.Close(s.ctx))
	}
	s.logged("2:m", "5:m", "9:m")
}

const pubackBytes = 4

func TestLostMessagesGoAgainAndThoseWithLostAcksDoNot(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	w := s.writer(client.WriterConfig{Cluster: c.cluster()})
	s.flush(w, 0)
	c.dropReceived.Store(true)
	s.awaitLostBytes(c, pubackBytes, func() { s.write(w, "logged") })
	c.dropSent.Store(true)
	s.awaitLostBytes(c, 2*pubackBytes, func() { s.write(w, "lost") })
	c.replug()
	s.write(w, "later")
	s.flush(w, 3)
	s.logged("1:logged", "2:lost", "3:later")
}

func TestAnotherInstanceEndsTheWriter(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	w := s.writer(client.WriterConfig{Cluster: c.cluster(), Producer: s.topic})
	s.write(w, "a")
	s.flush(w, 1)
	c.dropSent.Store(true)
	for _, payload := range []string{"b", "c"} {
		s.awaitLostBytes(c, 1, func() { s.write(w, payload) })
	}
	c.unplug()
	s.write(w, "d")

	other := s.writer(client.WriterConfig{Producer: s.topic})
	s.write(other, "x", "y")
	s.must(other.Close(s.ctx))
	c.plug()
	last, err := w.Flush(s.ctx)
	s.equal("left", s.left(err, client.ErrOtherInstance), "[2:b] [3:c 4:d]")
	s.equal("the last number", last, uint64(1))
	s.errorContains(err, "2 not written, 1 in doubt, numbers 2 to 2")
	s.is(w.Write(s.ctx, s.message("e")), err)
	s.is(w.Close(s.ctx), err)
	s.logged("1:a", "2:x", "3:y")
}

func TestADisplacedWriterComesBackToWrite(t *testing.T) {
	s := newFixture(t)
	failures := make(logLines, 16)
	first := s.writer(client.WriterConfig{Cluster: client.Cluster{Logger: failures.logger()}, Producer: s.topic})
	s.flush(first, 0)
	second := s.writer(client.WriterConfig{Producer: s.topic})
	s.flush(second, 0)
	s.await("the first to be displaced", func() bool { return len(failures) > 0 })
	s.write(first, "a")
	s.flush(first, 1)
	s.must(second.Close(s.ctx))
	s.logged("1:a")
}

func TestAFullBufferBlocksUntilThereIsRoomOrTheContextEnds(t *testing.T) {
	s, c := newFixture(t), &faultyNetwork{unplugged: true}
	w := s.writer(client.WriterConfig{Cluster: c.cluster(), BufferBytes: 1})
	s.is(w.Write(s.ended, s.message("refused")), context.Canceled)
	s.write(w, "alone")
	s.is(w.Write(s.briefly(), s.message("refused")), context.DeadlineExceeded)
	c.plug()
	s.write(w, "waits")
	s.flush(w, 2)
	s.logged("1:alone", "2:waits")
}

func TestConcurrentWritesKeepEachGoroutinesOrderThroughCuts(t *testing.T) {
	const goroutines, each = 4, 50
	s, c := newFixture(t), new(faultyNetwork)
	r := s.reader(client.ReaderConfig{})
	w := s.writer(client.WriterConfig{Cluster: c.cluster(), BufferBytes: 8 << 10})
	var writers sync.WaitGroup
	for g := range goroutines {
		writers.Go(func() {
			for i := range each {
				if err := w.Write(s.ctx, client.Message{Topic: fmt.Sprint(s.topic, "/", g), Payload: []byte(strconv.Itoa(i))}); err != nil {
					t.Error(err)
				}
				if i == 10*g+10 {
					c.replug()
				}
			}
		})
	}
	writers.Wait()
	s.flush(w, goroutines*each)
	next := map[string]int{}
	for i, d := range s.take(r, goroutines*each) {
		s.equal("number and payload", fmt.Sprintf("%d:%s", d.Seq, d.Payload), fmt.Sprintf("%d:%d", i+1, next[d.Topic]))
		next[d.Topic]++
	}
	s.expectOnly(r)
}

func TestTooLarge(t *testing.T) {
	s, c := newFixture(t), &faultyNetwork{unplugged: true}
	large := strings.Repeat("x", packetMax)
	early := s.writer(client.WriterConfig{Cluster: c.cluster()})
	s.write(early, "a", large, "b")
	c.plug()
	s.equal("left", s.left(early.Close(s.ctx), client.ErrTooLarge), "[] [2:xxxxxxxx 3:b]")
	s.logged("1:a")

	// Whatever a connected Writer takes, the node must take too, even under the longest number.
	w := s.writer(client.WriterConfig{})
	s.flush(w, 0)
	m := everyField(s.topic)
	const longest = 1<<63 - 1
	for m.Payload = []byte(large); ; m.Payload = m.Payload[1:] {
		err := w.WriteNumbered(s.ctx, longest, m)
		if err == nil {
			break
		}
		s.is(err, client.ErrTooLarge)
	}
	s.flush(w, longest)
}

func TestWriterClose(t *testing.T) {
	s, c := newFixture(t), new(faultyNetwork)
	w := s.writer(client.WriterConfig{Cluster: c.cluster()})
	s.flush(w, 0)
	c.dropSent.Store(true)
	s.awaitLostBytes(c, 1, func() { s.write(w, "sent") })
	s.equal("left", s.left(w.Close(s.briefly()), context.DeadlineExceeded), "[1:sent] []")

	c.unplug()
	w = s.writer(client.WriterConfig{Cluster: c.cluster(), BufferBytes: 1})
	s.write(w, "kept")
	blocked := make(chan error)
	go func() { blocked <- w.Write(s.ctx, s.message("blocked")) }()
	s.equal("left", s.left(w.Close(s.briefly()), context.DeadlineExceeded), "[] [0:kept]")
	s.equal("the blocked Write is refused", <-blocked != nil && s.ctx.Err() == nil, true)

	w = s.writer(client.WriterConfig{Cluster: c.cluster()})
	s.must(w.Close(s.ctx)) // with nothing to write, it needs no node
	s.must(w.Close(s.ended))
	s.is(w.Write(s.ctx, s.message("late")), client.ErrClosed)
	_, err := w.Flush(s.ctx)
	s.is(err, client.ErrClosed)
}
