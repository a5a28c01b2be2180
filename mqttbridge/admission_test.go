package mqttbridge_test

import (
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge"
)

func (s *stepped) awaitConnects(want meter.Admission) {
	s.t.Helper()
	eventually.Check(s.t, func() error {
		if got := s.Load().Connects; got != want {
			return fmt.Errorf("the connects stand at %+v, want %+v", got, want)
		}
		return nil
	})
}

func TestConnectsInTheLogAreBoundedAndAClientThatLeavesCostsNone(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a close without a read")
	}
	s := newStepped(t)
	var inFlight []appended
	for i := range limits.ConnectsInFlight {
		s.dial(mqtttest.Options{ID: strconv.Itoa(i)})
		inFlight = append(inFlight, next[*entry.Connect](s))
	}
	leaves, stays := s.dial(mqtttest.Options{ID: "leaves"}), s.dial(mqtttest.Options{ID: "stays"})
	s.awaitConnects(meter.Admission{Running: limits.ConnectsInFlight, Waiting: 2})
	leaves.Close()
	s.awaitConnects(meter.Admission{Running: limits.ConnectsInFlight, Waiting: 1, Abandoned: 1})

	s.commit(inFlight...)
	s.commit(next[*entry.Connect](s))
	expectConnack(t, stays, 0)
	s.awaitConnects(meter.Admission{Abandoned: 1})
	go func() { // The disconnects must not fill the log while the bridge closes.
		for range limits.ConnectsInFlight + 1 {
			<-s.appended
		}
	}()
}

func TestClientThatPublishesAndClosesWhileItWaitsForItsTurnIsServed(t *testing.T) {
	s := newStepped(t)
	var inFlight []appended
	for i := range limits.ConnectsInFlight {
		s.dial(mqtttest.Options{ID: strconv.Itoa(i)})
		inFlight = append(inFlight, next[*entry.Connect](s))
	}
	hasty := s.dial(mqtttest.Options{ID: "hasty"})
	s.awaitConnects(meter.Admission{Running: limits.ConnectsInFlight, Waiting: 1})
	hasty.QueueWithID(mqtttest.Message("t", "reading"))
	s.send(hasty)
	hasty.Close()

	s.commit(inFlight...)
	s.commit(next[*entry.Connect](s))
	s.commit(next[*entry.Publish](s))
	go func() { // The disconnects must not fill the log while the bridge closes.
		for range limits.ConnectsInFlight + 1 {
			<-s.appended
		}
	}()
}

func TestClientsThatDropTogetherAreClosedAFewAtATime(t *testing.T) {
	s := newStepped(t)
	room, stays := cap(s.appended), s.connect(mqtttest.Options{ID: "stays"})
	clients := make([]*mqtttest.Client, room+2*limits.ClosingConnections)
	for i := range clients {
		clients[i] = s.connect(mqtttest.Options{ID: strconv.Itoa(i)})
	}
	for _, c := range clients {
		c.Close()
	}
	begun, want := &s.Meters().Ended[entry.Dropped], uint64(room+limits.ClosingConnections)
	eventually.Check(t, func() error {
		if begun.Load() < want {
			return fmt.Errorf("%d connections are being wound up", begun.Load())
		}
		return nil
	})
	stays.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
	if stays.Expect(packets.Pingresp); begun.Load() != want {
		t.Errorf("%d connections are being wound up while the log is full, want %d", begun.Load(), want)
	}
	for range clients {
		s.commit(next[*entry.Disconnect](s))
	}
}

func TestTakeoverHoldsNoTurnWhileItWaitsForTheOldConnection(t *testing.T) {
	s := newStepped(t)
	s.connect(mqtttest.Options{ID: "c"})
	successor := s.dial(mqtttest.Options{ID: "c"})
	s.commit(next[*entry.Evict](s))
	disconnect := next[*entry.Disconnect](s)
	s.awaitConnects(meter.Admission{})
	s.commit(disconnect)
	s.commit(next[*entry.Connect](s))
	expectConnack(t, successor, 0)
}

func TestLargeSessionsResumeOneAtATimeAndHoldUpNoSmallOne(t *testing.T) {
	s, large := newStepped(t), map[string]*mqtttest.Client{}
	for _, id := range []string{"a", "b"} {
		s.storeSession(id, limits.SubscriptionsInFlight/2+1)
		large[id] = s.dial(mqtttest.Options{ID: id, Persistent: true})
	}
	first := next[*entry.Connect](s)
	eventually.Check(t, func() error {
		if counted, _, _ := s.store.Reads().Worked.Load(); counted < 2 {
			return fmt.Errorf("%d sessions have been counted", counted)
		}
		return nil
	})
	s.connect(mqtttest.Options{ID: "small"}) // This would commit a second large connect, and get no CONNACK.
	if len(s.appended) > 0 {
		t.Fatalf("both large sessions were in the log at once")
	}
	s.commit(first)
	s.commit(next[*entry.Connect](s))
	for _, c := range large {
		expectConnack(t, c, 0)
	}
	s.commit(appended{Entry: entry.Entry{Op: &entry.Publish{Topic: "999", QoS: 1}}})
	for _, c := range large {
		c.Expect(packets.Publish)
	}
}

// storeSession gives a client that is offline so many subscriptions, to the topics 0, 1 and so on.
func (s *stepped) storeSession(id string, subscriptions int) {
	subscribe, epoch := new(entry.Subscribe), s.NewEpoch(ident.Epoch{})
	for i := range subscriptions {
		subscribe.Filters = append(subscribe.Filters, entry.Filter{Pattern: strconv.Itoa(i), QoS: 1, RetainHandling: entry.SendNoRetained})
	}
	for _, op := range []entry.Op{&entry.Connect{Expiry: entry.Never}, subscribe, &entry.Disconnect{Expiry: entry.Never}} {
		s.commit(appended{Entry: entry.Entry{Client: id, Epoch: epoch, Op: op}})
	}
}

func TestTheLargestSessionHoldsUpNoOtherLargeOne(t *testing.T) {
	s := newStepped(t)
	s.storeSession("largest", limits.SubscriptionsInFlight)
	s.storeSession("large", limits.ManySubscriptions)
	largest := s.dial(mqtttest.Options{ID: "largest", Persistent: true})
	first := next[*entry.Connect](s)
	large := s.dial(mqtttest.Options{ID: "large", Persistent: true})
	s.commit(next[*entry.Connect](s), first)
	expectConnack(t, large, 0)
	expectConnack(t, largest, 0)
}

func TestSessionWithManySubscriptionsMissesNothingAroundItsResume(t *testing.T) {
	for _, onIsland := range []bool{false, true} {
		s := newStepped(t, localAck)
		s.Applied(s.store.CommitAt(0, entry.Upgrade{To: ruleset.Level2}))
		s.storeSession("c", ruleset.SubscriptionsPerResume+1)
		message := func(topic string) appended {
			return appended{Entry: entry.Entry{Version: s.clock.Next(), Op: &entry.Publish{Topic: topic, QoS: 1}}}
		}
		s.commit(message("1"))
		apply := func(a appended) { s.commit(a) }
		if onIsland {
			apply = s.startIsland()
		}
		t.Cleanup(s.Close) // The connections must end before the fork is closed.
		c := s.dial(mqtttest.Options{ID: "c", Persistent: true})
		apply(next[*entry.Connect](s))
		apply(message("2"))
		expectConnack(t, c, 0)
		apply(message("3"))
		for _, want := range []string{"1", "2", "3"} {
			if got := c.Expect(packets.Publish).TopicName; got != want {
				t.Fatalf("got the topic %s, want %s", got, want)
			}
		}
	}
}

func TestLargeSubscribeOnAnIslandEndsItsTurnWhenTheForkAppliesIt(t *testing.T) {
	s := newStepped(t, localAck)
	c := s.connect(mqtttest.Options{ID: "c"})
	applyInFork := s.startIsland()
	t.Cleanup(s.Close) // The connections must end before the fork is closed.
	subscribe := func() {
		c.QueueWithID(mqtttest.SubscribePacket(slices.Repeat([]packets.Subscription{mqtttest.Filter("t")}, limits.Filters)...))
		s.send(c)
		applyInFork(next[*entry.Subscribe](s))
		c.Expect(packets.Suback)
	}
	// A turn that nobody ends lasts for a second, so the next subscribe would never be done sooner.
	for range 10 {
		began := time.Now()
		subscribe()
		if subscribe(); time.Since(began) < time.Second {
			return
		}
	}
	t.Error("each subscribe waited until the turn before it had run out")
}

func TestLargestSubscribesGoIntoTheLogOneAtATime(t *testing.T) {
	s, filters := newStepped(t), make([]packets.Subscription, limits.Filters)
	for i := range filters {
		filters[i] = mqtttest.Filter(strconv.Itoa(i))
	}
	large, small := []*mqtttest.Client{s.connect(mqtttest.Options{ID: "a"}), s.connect(mqtttest.Options{ID: "b"})}, s.connect(mqtttest.Options{ID: "small"})
	began := time.Now()
	for _, c := range large {
		c.QueueWithID(mqtttest.SubscribePacket(filters...))
		s.send(c)
	}
	first := next[*entry.Subscribe](s)
	small.QueueWithID(mqtttest.SubscribePacket(filters[0]))
	s.send(small)
	// The first is not applied, so the other large one goes only once the node has stopped waiting for that.
	second, third := next[*entry.Subscribe](s), next[*entry.Subscribe](s)
	if time.Since(began) < time.Second {
		t.Error("both large subscribes were in the log at once")
	}
	s.commit(first, second, third)
	for _, c := range append(large, small) {
		c.Expect(packets.Suback)
	}
}

func TestTooManyPasswordsAreRefusedAsBusyAndNoneIsCheckedForAClientThatLeft(t *testing.T) {
	const guessers = 300 // Their hashes would take most of a minute.
	users, err := passwd.Parse(strings.Replace(mqtttest.PasswordLine(t, "slow", "secret"), "$1000$", "$500000$", 1))
	if err != nil {
		t.Fatal(err)
	}
	cores := runtime.GOMAXPROCS(2) // The node then checks one password at a time.
	s := newStepped(t, func(c *mqttbridge.Config) { c.Rules = &auth.Rules{Passwords: users} })
	runtime.GOMAXPROCS(cores)
	var (
		clients []*mqtttest.Client
		reading sync.WaitGroup
	)
	codes := make(chan byte, guessers)
	for i := range guessers {
		c := s.dial(mqtttest.Options{ID: strconv.Itoa(i), Version: 5, Username: "slow", Password: "guess"})
		clients = append(clients, c)
		reading.Go(func() {
			connack, _ := c.Await(packets.Connack) // A failure gives the code 0.
			codes <- connack.ReasonCode
		})
	}
	for code := <-codes; code != packets.ErrServerBusy.Code; code = <-codes {
		if code != packets.ErrBadUsernameOrPassword.Code {
			t.Fatalf("got the code %#x", code)
		}
	}
	for _, c := range clients {
		c.Close()
	}
	reading.Wait()
	eventually.Check(t, func() error {
		if load := s.Load().Passwords; load.Waiting > 0 || runtime.GOOS == "linux" && load.Abandoned == 0 {
			return fmt.Errorf("the password checks stand at %+v", load)
		}
		return nil
	})
}

func TestRefusalsDoNotFloodTheLog(t *testing.T) {
	const refusals = 400
	users, err := passwd.Parse(mqtttest.PasswordLine(t, "ann", "secret"))
	if err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	s := newStepped(t, func(c *mqttbridge.Config) {
		c.Logger, c.Rules = slog.New(slog.NewTextHandler(&log, nil)), &auth.Rules{Passwords: users}
	})
	for range refusals {
		c := s.dial(mqtttest.Options{ID: "anonymous", Version: 5})
		expectConnack(t, c, packets.ErrNotAuthorized.Code)
		c.Close()
	}
	s.Close()
	if lines := strings.Count(log.String(), "refused a connection"); lines == 0 || lines == refusals {
		t.Errorf("%d refusals gave %d lines", refusals, lines)
	}
}
