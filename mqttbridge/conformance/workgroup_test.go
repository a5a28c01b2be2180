package conformance

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// shared is a subscription of the fixture's group to the fixture's topics.
func (s *fixture) shared(qos byte) packets.Subscription { return filter("$share/g/"+s.topic+"/#", qos) }

// workGroup is the members of a group that do their work, and the publisher of that
// work. It fails the test if a message comes twice.
type workGroup struct {
	s   *fixture
	pub *client
	// qos, size and topics shape the messages, which are numbered from zero.
	qos          byte
	size, topics int

	members, published int
	deliveries         chan delivery
	done               map[int]bool
}

type delivery struct {
	member int
	packets.Packet
}

func (s *fixture) newWorkGroup() *workGroup {
	s.Helper()
	return &workGroup{s: s, pub: s.publisher(), qos: 1, topics: 1, deliveries: make(chan delivery, 4096), done: map[int]bool{}}
}

// addMember has a subscribed client acknowledge all that it gets. The test must not use it again.
func (w *workGroup) addMember(c *client) { w.addPacedMember(c, func() {}) }

// addSlowMember has a client finish five messages a second, until it is told to hurry.
// That pace is its own, so it is not taken for stuck however long the test's steps take.
func (w *workGroup) addSlowMember(c *client) (hurry func()) {
	slow, hurry := context.WithCancel(w.s.Context())
	w.addPacedMember(c, func() {
		_ = c.Flush() // the next read reports it
		wake.Sleep(slow, 200*time.Millisecond)
	})
	return hurry
}

func (w *workGroup) addPacedMember(c *client, pace func()) {
	member := w.members
	w.members++
	var working sync.WaitGroup
	w.s.Cleanup(func() {
		c.Close()
		working.Wait()
	})
	working.Go(func() {
		for pk, err := c.Read(); err == nil; pk, err = c.Read() {
			if pk.FixedHeader.Type == packets.Pubrel {
				c.answer(packets.Pubcomp, pk.PacketID)
				continue
			}
			// Noted before it is acknowledged, so that a hand-over cannot overtake it.
			select {
			case w.deliveries <- delivery{member, pk}:
			case <-w.s.Context().Done():
				return
			}
			switch pk.FixedHeader.Qos {
			case 1:
				c.answer(packets.Puback, pk.PacketID)
			case 2:
				c.answer(packets.Pubrec, pk.PacketID)
			}
			pace()
		}
	})
}

// join adds a new transient client as a member.
func (w *workGroup) join() {
	w.s.Helper()
	w.addMember(w.s.connect(w.s.transient(), w.s.shared(w.qos)))
}

// publish sends count more messages.
func (w *workGroup) publish(count int) {
	w.s.Helper()
	for n := w.published; n < w.published+count; n++ {
		pk := message(w.s.topic+"/"+strconv.Itoa(n%w.topics), numbered(n, w.size), w.qos)
		pk.PacketID = uint16(n%math.MaxUint16 + 1)
		w.pub.Queue(pk)
	}
	w.published += count
	switch w.qos {
	case 0:
		w.pub.Ping()
	case 1:
		for range count {
			w.pub.Expect(packets.Puback)
		}
	case 2:
		ids := make([]uint16, count)
		for i := range ids {
			ids[i] = w.pub.Expect(packets.Pubrec).PacketID
		}
		for _, id := range ids {
			w.pub.answer(packets.Pubrel, id)
		}
		for range count {
			w.pub.Expect(packets.Pubcomp)
		}
	}
}

// note counts a message as done, whoever got it.
func (w *workGroup) note(pk packets.Packet) {
	w.s.Helper()
	n := number(pk)
	if w.done[n] || n < 0 || n >= w.published {
		w.s.Fatalf("message %d of %d was delivered, and is not due", n, w.published)
	}
	w.done[n] = true
}

func (w *workGroup) next() (d delivery) {
	w.s.Helper()
	select {
	case d = <-w.deliveries:
		w.note(d.Packet)
	case <-time.After(eventually.Timeout):
		w.s.Fatalf("only %d of %d messages came", len(w.done), w.published)
	}
	return d
}

// finish waits until all that was published is done, and returns what came meanwhile.
func (w *workGroup) finish() (came []delivery) {
	w.s.Helper()
	for len(w.done) < w.published {
		came = append(came, w.next())
	}
	return came
}

// expectSpread publishes until each member gets at least half of an even share.
// These messages are the markers that bring any repeat to light.
func (w *workGroup) expectSpread() {
	w.s.Helper()
	const count = 300
	w.finish()
	w.size = 0
	eventually.Check(w.s, func() error {
		w.publish(count)
		shares := make([]int, w.members)
		for _, d := range w.finish() {
			shares[d.member]++
		}
		if slices.Min(shares) < count/w.members/2 {
			return fmt.Errorf("the members got %v of %d messages", shares, count)
		}
		return nil
	})
}
