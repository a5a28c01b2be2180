package conformance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func getJSON[T any](n *node.Node, path string) (answer T, _ error) {
	response, err := http.Get("http://" + n.HTTPAddr() + path)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	return answer, json.NewDecoder(response.Body).Decode(&answer)
}

func awaitRetention(t *testing.T, n *node.Node, what string, holds func(api.Status) bool) {
	t.Helper()
	eventually.Check(t, func() error {
		status, err := getJSON[api.Status](n, "/v1/status")
		if err == nil && !holds(status) {
			err = fmt.Errorf("want %s, got %+v at position %d", what, status.Retention, status.Position)
		}
		return err
	})
}

func floorAtTheEnd(s api.Status) bool { return s.Retention.FloorPosition == s.Position }

// letAgePass returns once retention has had its turn at all messages so far. It sweeps below
// the floor before it raises that again.
func (s *fixture) letAgePass(t *testing.T, n *node.Node) {
	t.Helper()
	awaitRetention(t, n, "the floor at the end", floorAtTheEnd)
	s.publisher().Publish(message(unique(), "", 1))
	awaitRetention(t, n, "the floor at the end again", floorAtTheEnd)
}

func TestChoice_AgeDropsNothingThatIsOwed(t *testing.T) {
	t.Parallel()
	const count, size = 3000, 4 * limits.KiB
	// Each reader starts before or after the messages, and returns how it goes on once they are old.
	type reader func(s *fixture, publish func()) (goOn func() *client)
	offline := func(version byte, share string) reader {
		return func(s *fixture, publish func()) func() *client {
			c := s.connect(mqtttest.Options{ID: unique(), Version: version, Persistent: true}, filter(share+s.topic, 1))
			c.Disconnect()
			publish()
			return c.resume
		}
	}
	slow := func(options func(*fixture) mqtttest.Options) reader {
		return func(s *fixture, publish func()) func() *client {
			c := s.connect(options(s), filter(s.topic, 1))
			publish()
			return func() *client { return c }
		}
	}
	for name, start := range map[string]reader{
		"an offline 3.1.1 session": offline(4, ""),
		"an offline group":         offline(v5, "$share/g/"),
		"a slow session":           slow((*fixture).device),
		"a slow clean session":     slow((*fixture).transient),
		"a client that commits":    slow(func(s *fixture) mqtttest.Options { return s.committer() }),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := ownNode(t, node.Config{DataDir: t.TempDir(), RetentionAge: time.Second, RetentionSize: 16 * limits.MiB})
			s := newFixture(t, v5, n.MQTTAddr())
			goOn := start(s, func() {
				s.must(s.publisher().Stream(count, 64, func(i int) packets.Packet { return message(s.topic, numbered(i, size), 1) }))
			})
			s.letAgePass(t, n)
			s.equal("the answer to a replay beyond the age", s.publisher().ask([]string{"from", "1h"}, s.topic).ReasonCodes, []byte{0x83})

			c, got := goOn(), map[int]bool{}
			for range count {
				got[number(c.Receive())] = true
			}
			if name == "a client that commits" {
				c.commit(`{"deliveries":[[1,%d]]}`, count)
			}
			s.must(c.Flush())
			s.equal("distinct messages", len(got), count)
			awaitRetention(t, n, "nothing kept or lost", func(s api.Status) bool {
				return s.Retention.LogBytes+s.Retention.CarriedOwedBytes+s.Retention.Lost == 0
			})
		})
	}
}

func TestChoice_SizeBoundsWhatIsKeptPastTheAgeAndShowsTheLoss(t *testing.T) {
	t.Parallel()
	const count, size, limit = 60, 64 * limits.KiB, 4 * limits.MiB
	n := ownNode(t, node.Config{DataDir: t.TempDir(), RetentionAge: time.Second, RetentionSize: limit})
	s := newFixture(t, 4, n.MQTTAddr())
	backend := s.subscriber(1)
	backend.Disconnect()
	// No round alone fills the size.
	for round := range 3 {
		s.must(s.publisher().Stream(count, 8, func(i int) packets.Packet { return message(s.topic, numbered(round*count+i, size), 1) }))
		awaitRetention(t, n, "the floor at the end", floorAtTheEnd)
	}
	var lost uint64
	awaitRetention(t, n, "a loss, and both the log and what is carried over within the size", func(s api.Status) bool {
		lost = s.Retention.Lost
		return lost > 0 && s.Retention.LogBytes <= limit+limit/16 && s.Retention.CarriedOwedBytes <= limit+2*size
	})
	session, err := getJSON[api.Session](n, "/v1/session?client="+backend.options.ID)
	s.must(err)
	s.equal("the session's loss", session.Lost, lost)
	backend = backend.resume()
	got := uint64(1)
	for number(backend.Receive()) != 3*count-1 {
		got++
	}
	s.equal("received and lost together", got+lost, uint64(3*count))
}

func TestChoice_AgeLeavesAnOfflineSessionThirtyThousandMessagesAndFreesTheLog(t *testing.T) {
	t.Parallel()
	const count = 3 * limits.CarriedMessages
	n := ownNode(t, node.Config{DataDir: t.TempDir(), RetentionAge: time.Second})
	s := newFixture(t, 4, n.MQTTAddr())
	backend := s.subscriber(1)
	backend.Disconnect()
	s.must(s.publisher().Stream(count, 1000, func(i int) packets.Packet { return message(s.topic, numbered(i, 0), 1) }))
	awaitRetention(t, n, "an empty log", func(s api.Status) bool { return s.Retention.LogBytes == 0 })
	backend = backend.resume()
	for i := range count {
		if got := number(backend.Receive()); got != i {
			t.Fatalf("got message %d, want %d", got, i)
		}
	}
}

func TestChoice_HistoryPastItsAgeDoesNotPushOutWhatIsOwed(t *testing.T) {
	t.Parallel()
	const count, size, limit = 24, 64 * limits.KiB, 8 * limits.MiB
	n := ownNode(t, node.Config{DataDir: t.TempDir(), RetentionAge: time.Second, RetentionSize: limit})
	s := newFixture(t, 4, n.MQTTAddr())
	send := func(topic string, count int) {
		s.must(s.publisher().Stream(count, 8, func(i int) packets.Packet { return message(topic, numbered(i, size), 1) }))
	}
	s.connect(s.device(), filter("video", 1)).Disconnect()
	backend := s.subscriber(1)
	backend.Disconnect()
	// The abandoned session takes all that age carries over, and the rest waits in the log.
	send("video", 40)
	send(s.topic, count)
	for range 3 {
		awaitRetention(t, n, "the floor at the end", floorAtTheEnd)
		send("noise", 48)
	}
	awaitRetention(t, n, "an empty log, and no loss", func(s api.Status) bool { return s.Retention.LogBytes+s.Retention.Lost == 0 })
	backend = backend.resume()
	for i := range count {
		s.equal("the next message", number(backend.Receive()), i)
	}
}
