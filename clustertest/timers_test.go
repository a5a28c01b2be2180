package clustertest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// timers is a will delay, a session expiry and a message expiry, all of one length.
type timers struct {
	t       testing.TB
	name    string
	seconds uint32
	// set is before any of them began.
	set time.Time
}

// The kinds of timer, which are also the last level of their topics.
const (
	willDelay     = "will"
	sessionExpiry = "session"
	messageExpiry = "message"
)

var timerKinds = []string{willDelay, sessionExpiry, messageExpiry}

func (ts timers) topic(kind string) string { return ts.name + "/" + kind }
func (ts timers) due() time.Time           { return ts.set.Add(time.Duration(ts.seconds) * time.Second) }

// expiring is the session that expires. Its will, cut short, tells when.
func (ts timers) expiring() mqtttest.Options {
	device := withWill(ts.topic(sessionExpiry), 24*3600)
	device.Properties = packets.Properties{SessionExpiryInterval: ts.seconds, SessionExpiryIntervalFlag: true}
	return device
}

// offlineSession is an offline session that is owed the message.
func (ts timers) offlineSession() mqtttest.Options {
	return mqtttest.Options{ID: ts.topic("sleeper"), Version: 5, Persistent: true}
}

func setTimers(t testing.TB, n *testcluster.Node, name string, seconds uint32) timers {
	t.Helper()
	ts := timers{t: t, name: name, seconds: seconds}
	sleeper := mqtttest.Connect(t, n.MQTT, ts.offlineSession())
	sleeper.Subscribe(mqtttest.Filter(ts.topic(messageExpiry)))
	sleeper.Disconnect()
	delayed := mqtttest.Connect(t, n.MQTT, withWill(ts.topic(willDelay), seconds))
	expiring := mqtttest.Connect(t, n.MQTT, ts.expiring())
	publisher := mqtttest.Connect(t, n.MQTT, mqtttest.Options{Version: 5})
	message := mqtttest.Retained(ts.topic(messageExpiry), "perishable")
	message.Properties.MessageExpiryInterval = seconds

	ts.set = time.Now()
	for _, device := range []*mqtttest.Client{delayed, expiring} {
		device.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ReasonCode: packets.CodeDisconnectWillMessage.Code})
		check(t, device.Flush())
	}
	publisher.Publish(message)
	delayed.ExpectClosed()
	expiring.ExpectClosed()
	publisher.Disconnect()
	return ts
}

// over reports whether a timer has run out on n. It fails the test if that is early.
func (ts timers) over(n *testcluster.Node, kind string) (over bool) {
	ts.t.Helper()
	if kind == messageExpiry {
		client := mqtttest.Connect(ts.t, n.MQTT, mqtttest.Options{Version: 5})
		client.Subscribe(mqtttest.Filter(ts.topic(kind)))
		over = !ts.delivers(client)
	} else {
		over = len(logged(ts.t, n, ts.topic(kind))) > 0
	}
	if early := time.Until(ts.due()); over && early > 0 {
		ts.t.Fatalf("%s ran out on %s at least %s early", ts.topic(kind), n.Name, early)
	}
	return over
}

// delivers reports whether a subscriber gets the message, checks the time that
// is said to remain, and disconnects.
func (ts timers) delivers(subscriber *mqtttest.Client) bool {
	ts.t.Helper()
	defer subscriber.Disconnect()
	subscriber.Subscribe(mqtttest.Filter("end"))
	subscriber.Publish(mqtttest.Message("end", ""))
	pk := subscriber.Receive()
	if isEnd(pk) {
		return false
	}
	said, atLeast := pk.Properties.MessageExpiryInterval, time.Until(ts.due()).Truncate(time.Second)
	if said == 0 || said > ts.seconds || time.Duration(said)*time.Second < atLeast {
		ts.t.Fatalf("%s is said to have %d s left of %d, and has at least %s", pk.TopicName, said, ts.seconds, atLeast)
	}
	return true
}

func (ts timers) awaitOver(nodes []*testcluster.Node) {
	ts.t.Helper()
	eventually.Check(ts.t, func() (running error) {
		for _, n := range nodes {
			for _, kind := range timerKinds {
				if !ts.over(n, kind) {
					running = fmt.Errorf("%s has not run out on %s", ts.topic(kind), n.Name)
				}
			}
		}
		return running
	})
}

// Time that such a leader lost would be made up at once by the next, at the cost
// of every timer set in between.
func TestLeaderWhoseClockIsBehindLosesNoTimeToSlowCommits(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Faults: true})
	leader := c.Leader()
	leader.Skew(-time.Hour)
	publisher := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "publisher"})
	for range 5 {
		c.Partition(leader)
		id := publisher.QueueWithID(mqtttest.Message("t", "slow"))
		check(t, publisher.Flush())
		time.Sleep(300 * time.Millisecond) // the length of the fault: too short for an election
		c.Heal()
		publisher.ExpectAnswer(packets.Puback, id)
	}
	ts := setTimers(t, leader, "timers", 4)
	leader.Stop()
	c.Leader()
	ts.awaitOver(c.Running())
}

func TestTimersRunOutAndNeverEarly(t *testing.T) {
	t.Parallel()
	// Short outlasts each disturbance, as a rule. Long is less than any skew.
	const short, long = 6, 1800
	nothing := func(*testcluster.Cluster) {}
	killLeader := func(c *testcluster.Cluster) { c.Leader().Kill() }
	for name, scenario := range map[string]struct{ before, after func(*testcluster.Cluster) }{
		"leader change":   {nothing, killLeader},
		"cluster restart": {nothing, (*testcluster.Cluster).Crash},
		"new leader and its follower behind": {func(c *testcluster.Cluster) {
			for _, n := range c.Running(c.Leader()) {
				n.Skew(-time.Hour)
			}
		}, killLeader},
		"old leader behind": {func(c *testcluster.Cluster) { c.Leader().Skew(-time.Hour) }, killLeader},
		"restart with every clock in 1970": {nothing, func(c *testcluster.Cluster) {
			for _, n := range c.Nodes {
				n.Skew(-time.Since(time.Unix(0, 0)))
			}
			c.Crash()
		}},
		"follower ahead": {func(c *testcluster.Cluster) {
			ahead := c.Add("n4") // which has no vote, and so cannot come to lead
			ahead.Skew(time.Hour)
			ahead.Start()
			c.AwaitSettled()
		}, killLeader},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Faults: true})
			scenario.before(c)
			last := c.Nodes[len(c.Nodes)-1]
			lasting, brief := setTimers(t, last, "long", long), setTimers(t, last, "short", short)
			scenario.after(c)
			c.Leader()
			nodes := c.Running()
			last = nodes[len(nodes)-1]

			brief.awaitOver(nodes)
			if brief.delivers(resume(t, last, brief.offlineSession())) {
				t.Error("an offline session was sent the message after it had expired")
			}
			if mqtttest.Connect(t, last.MQTT, brief.expiring()).Connack.SessionPresent {
				t.Error("the session was resumed after it had expired")
			}

			if !lasting.delivers(resume(t, last, lasting.offlineSession())) {
				t.Error("an offline session was not sent a message that has not expired")
			}
			for _, n := range nodes {
				for _, kind := range timerKinds {
					lasting.over(n, kind)
				}
			}
			resume(t, last, lasting.expiring())
			expectLogged(t, c, map[string][]string{
				brief.topic(willDelay): {"offline"}, brief.topic(sessionExpiry): {"offline"},
				lasting.topic(willDelay): nil, lasting.topic(sessionExpiry): nil,
			})
		})
	}
}
