package clustertest_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var (
	toYear2099 = time.Until(time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC))
	toYear1970 = time.Until(time.Unix(0, 0))
)

const (
	clockIsWrong = "clock disagrees with its cluster's time"
	clockIsRight = "clock agrees with its cluster's time again"
)

func startWithClocks(t *testing.T, nodes int) *testcluster.Cluster {
	t.Helper()
	return testcluster.Start(t, testcluster.Options{Nodes: nodes, Faults: true, Flags: []string{"--retention-age", "1h"}})
}

// expectStampsAt writes through each node, and checks the commit time and the version against
// the test's own clock, put forward by passed.
func expectStampsAt(t *testing.T, c *testcluster.Cluster, passed time.Duration) {
	t.Helper()
	for _, n := range c.Running() {
		topic, before := mqtttest.Unique(), time.Now().Add(passed-2*time.Second)
		mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: topic}).Publish(mqtttest.Retained(topic, "now"))
		m, after := get[api.History](t, n, "/v1/history?topic="+topic).Messages[0], time.Now().Add(passed+time.Second)
		version, err := strconv.ParseUint(m.Version[:16], 16, 64)
		check(t, err)
		for what, stamp := range map[string]time.Time{"commit time": m.Time, "version": ident.Version(version).Time()} {
			if stamp.Before(before) || stamp.After(after) {
				t.Fatalf("a write on %s has the %s %s, want %s to %s", n.Name, what, stamp, before.UTC(), after.UTC())
			}
		}
	}
}

// restartAsLeader leaves one node down, and one without the last commit, so that only
// the old leader can be elected.
func restartAsLeader(t *testing.T, c *testcluster.Cluster, whileDown func(leader *testcluster.Node)) *testcluster.Node {
	t.Helper()
	leader := c.Leader()
	stale := c.Running(leader)[0]
	stale.Kill()
	mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "last"}).Publish(mqtttest.Message("last", ""))
	for _, n := range c.Running() {
		n.Kill()
	}
	whileDown(leader)
	leader.Start()
	stale.Start()
	c.Leader()
	return leader
}

func TestOneWrongClockExpiresNothingAndDelaysNothing(t *testing.T) {
	t.Parallel()
	jump := func(r role, by time.Duration) func(*testing.T, *testcluster.Cluster) *testcluster.Node {
		return func(_ *testing.T, c *testcluster.Cluster) *testcluster.Node {
			n := r.in(c)
			n.Skew(by)
			return n
		}
	}
	for name, scenario := range map[string]struct {
		nodes int
		// upset returns the node with the wrong clock.
		upset func(*testing.T, *testcluster.Cluster) *testcluster.Node
	}{
		"the leader jumps to 2099": {3, jump(leading, toYear2099)},
		"the leader jumps to 1970": {3, jump(leading, toYear1970)},
		"a follower restarts a month ahead, with an origin log": {3, func(t *testing.T, c *testcluster.Cluster) *testcluster.Node {
			n := following.in(c)
			n.Kill()
			n.Start("--ack", "local")
			c.AwaitSettled()
			mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "local"}).Publish(mqtttest.Message("local", ""))
			n.Kill()
			n.Skew(30 * 24 * time.Hour) // which it could take for downtime
			n.Start()
			c.AwaitSettled()
			return n
		}},
		"one of two starts in 2099 and is elected": {3, func(t *testing.T, c *testcluster.Cluster) *testcluster.Node {
			return restartAsLeader(t, c, func(n *testcluster.Node) { n.Skew(toYear2099) })
		}},
		"a node alone jumps to 2099 and restarts": {1, func(t *testing.T, c *testcluster.Cluster) *testcluster.Node {
			n := jump(leading, toYear2099)(t, c)
			expectStampsAt(t, c, 0)
			eventually.Check(t, func() error { return errorUnless(hasRecordedLead(n), "the lead is not on disk") })
			c.Crash()
			return n
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startWithClocks(t, scenario.nodes)
			lasting := setTimers(t, c.Nodes[0], "long", 1800)
			wrong := scenario.upset(t, c)
			expectStampsAt(t, c, 0)
			setTimers(t, wrong, "short", 2).awaitOver(c.Running())
			awaitLogLine(t, wrong, clockIsWrong)
			if status(t, wrong).ClockOffsetSeconds == 0 {
				t.Error("the status shows no offset")
			}
			expectStampsAt(t, c, 0)
			replayOn(t, wrong, []string{lasting.topic(messageExpiry)}, "braid-from", "10m").ExpectPayloads("perishable")

			wrong.Skew(0)
			awaitLogLine(t, wrong, clockIsRight)
			expectStampsAt(t, c, 0)
			if !lasting.delivers(resume(t, wrong, lasting.offlineSession())) {
				t.Error("an offline session was not sent a message that has not expired")
			}
			for _, n := range c.Running() {
				for _, kind := range timerKinds {
					lasting.over(n, kind)
				}
				if floor := status(t, n).Retention.FloorPosition; floor != 0 {
					t.Errorf("%s has dropped the log up to %d", n.Name, floor)
				}
				if n != wrong && strings.Contains(n.Log(), clockIsWrong) {
					t.Errorf("%s doubts a clock that is right", n.Name)
				}
			}
			resume(t, wrong, lasting.expiring())
		})
	}
}

func hasRecordedLead(n *testcluster.Node) bool {
	card, _ := os.ReadFile(filepath.Join(n.DataDir(), "node.json")) // the caller tries again
	return strings.Contains(string(card), "clock_lead_ns")
}

func TestFounderInTheYear2099DoesNotSetTheTime(t *testing.T) {
	t.Parallel()
	c := startWithClocks(t, 3)
	for _, n := range c.Nodes {
		n.Kill()
		n.Wipe()
	}
	founder := c.Nodes[0] // the lowest name founds, and stands first
	founder.Skew(toYear2099)
	c.Crash()
	awaitLogLine(t, founder, clockIsWrong)
	expectStampsAt(t, c, 0)
}

func TestWeekOfDowntimeExpiresMessagesButNoSessionAndNoHistory(t *testing.T) {
	t.Parallel()
	const week = 7 * 24 * time.Hour
	for name, scenario := range map[string]struct {
		nodes        int
		leadersClock time.Duration
	}{
		"a node alone":                 {1, week},
		"two nodes, the first in 2099": {3, toYear2099},
		"two nodes, the first in 1970": {3, toYear1970},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startWithClocks(t, scenario.nodes)
			leader := c.Leader()
			day, month := setTimers(t, leader, "day", 24*3600), setTimers(t, leader, "month", 30*24*3600)
			awaitNewestRules(t, c)
			aWeekPasses := func(leader *testcluster.Node) {
				for _, n := range c.Nodes {
					n.Skew(week)
				}
				leader.Skew(scenario.leadersClock)
			}
			if scenario.nodes > 1 {
				restartAsLeader(t, c, aWeekPasses)
			} else {
				leader.Kill()
				aWeekPasses(leader)
				c.Crash()
			}
			expectStampsAt(t, c, week)
			setTimers(t, leader, "short", 1).awaitOver(c.Running()) // Ticks and retention have now had their turn.
			expectKept(t, leader, day)
			day.set, month.set = day.set.Add(-week), month.set.Add(-week)
			if !day.over(leader, messageExpiry) {
				t.Error("a message is still delivered six days after it expired")
			}
			month.over(leader, messageExpiry)
		})
	}
}

func awaitNewestRules(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	for _, n := range c.Running() {
		awaitStatus(t, n, "the newest rules", func(s api.Status) bool { return s.Rules.Level == s.Rules.Supported })
	}
}

// expectKept fails if a session has ended, a will has been published or history has been dropped.
func expectKept(t *testing.T, n *testcluster.Node, ts timers) {
	t.Helper()
	ts.over(n, willDelay)
	ts.over(n, sessionExpiry)
	resume(t, n, ts.expiring())
	if floor := status(t, n).Retention.FloorPosition; floor != 0 {
		t.Errorf("%s has dropped the log up to %d", n.Name, floor)
	}
}

func TestJumpOfEveryClockDestroysNothing(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	for name, scenario := range map[string]struct {
		nodes int
		// The clocks are off by before, and then by after.
		before, after time.Duration
	}{
		"three jump, and are not yet believed":   {3, 0, year / 2},
		"three are set for the first time":       {3, -20 * year, 0},
		"a node alone is set for the first time": {1, -20 * year, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startWithClocks(t, scenario.nodes)
			for _, n := range c.Nodes {
				n.Kill()
				n.Wipe()
				n.Skew(scenario.before)
			}
			c.Crash()
			awaitNewestRules(t, c)
			leader := c.Leader()
			lasting := setTimers(t, leader, "long", 1800)
			for _, n := range c.Nodes {
				n.Skew(scenario.after)
			}
			if scenario.before == 0 {
				awaitLogLine(t, leader, clockIsWrong)
			} else {
				publisher := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "publisher"})
				eventually.Check(t, func() error {
					publisher.Publish(mqtttest.Message("t", ""))
					return errorUnless(strings.Contains(leader.Log(), "has followed a jump"), "the jump is not followed")
				})
			}
			setTimers(t, leader, "short", 1).awaitOver(c.Running())
			expectStampsAt(t, c, 0)
			c.AwaitEqualDigests()
			c.Crash()
			lasting.over(leader, messageExpiry)
			expectKept(t, leader, lasting)
		})
	}
}
