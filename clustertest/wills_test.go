package clustertest_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// withWill is a device whose will is a retained "offline", on the topic that is its id.
func withWill(id string, delay uint32) mqtttest.Options {
	will := mqtttest.Retained(id, "offline")
	will.Properties.WillDelayInterval = delay
	return mqtttest.Options{ID: id, Version: 5, Persistent: true, Will: &will}
}

// connectOnline connects a device, which says that it is online.
func connectOnline(t testing.TB, n *testcluster.Node, device mqtttest.Options) *mqtttest.Client {
	t.Helper()
	client := mqtttest.Connect(t, n.MQTT, device)
	client.Publish(mqtttest.Retained(device.ID, "online"))
	return client
}

// watch subscribes to what is published to a topic from now on.
func watch(t testing.TB, n *testcluster.Node, topic string) *mqtttest.Client {
	t.Helper()
	client := mqtttest.Connect(t, n.MQTT, mqtttest.Options{Version: 5})
	client.Subscribe(packets.Subscription{Filter: topic, Qos: 1, RetainHandling: 2})
	return client
}

// connectSteadyDevices announces a device on each of nodes, and returns a check that all are
// still connected and have had no will published.
func connectSteadyDevices(t *testing.T, c *testcluster.Cluster, nodes []*testcluster.Node) (expectUndisturbed func()) {
	t.Helper()
	var clients []*mqtttest.Client
	want := map[string][]string{}
	for _, n := range nodes {
		clients = append(clients, connectOnline(t, n, withWill("bystander/"+n.Name, 0)))
		want["bystander/"+n.Name] = []string{"online"}
	}
	return func() {
		t.Helper()
		expectLogged(t, c, want)
		for _, client := range clients {
			client.Ping()
		}
	}
}

func TestWillsOfADeadNodeArePublishedOnce(t *testing.T) {
	t.Parallel()
	for _, r := range []role{following, leading} {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3})
			victim := r.in(c)
			others := c.Running(victim)
			expectUndisturbed := connectSteadyDevices(t, c, others)
			gone := withWill("gone", 0)
			gone.Version, gone.Persistent = 4, false
			// The early ones are back at once, and the late ones after their node is declared lost.
			early := []mqtttest.Options{withWill("early", 0), withWill("early within the delay", 1800)}
			late := []mqtttest.Options{withWill("late", 0), withWill("late within the delay", 1800)}
			for _, device := range slices.Concat(early, late, []mqtttest.Options{gone}) {
				connectOnline(t, victim, device)
			}
			watcher := watch(t, others[0], "gone")

			victim.Kill()
			for _, device := range early {
				connectOnline(t, others[0], device)
			}
			watcher.ExpectPayloads("offline")
			for _, device := range late {
				connectOnline(t, others[1], device)
			}
			// The end of a session would publish a will that was still waiting in it.
			for _, id := range []string{"early within the delay", "late within the delay"} {
				resume(t, others[0], mqtttest.Options{ID: id, Persistent: true}).Disconnect()
				mqtttest.Connect(t, others[0].MQTT, mqtttest.Options{ID: id}).Disconnect()
			}
			want := map[string][]string{
				"gone":                   {"online", "offline"},
				"early":                  {"online", "offline", "online"},
				"late":                   {"online", "offline", "online"},
				"early within the delay": {"online", "online"},
				"late within the delay":  {"online", "online"},
			}
			expectLogged(t, c, want)

			victim.Start()
			c.AwaitSettled()
			expectLogged(t, c, want)
			expectValue(t, c, "gone", "offline")
			expectValue(t, c, "early", "online")
			expectValue(t, c, "late", "online")
			expectUndisturbed()
		})
	}
}

func TestWillsOfAKilledNodeWaitOnlyIfItsDiskMayHaveEntries(t *testing.T) {
	t.Parallel()
	for ack, want := range map[string]string{"quorum": "exited=true", "local": "exited=false"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", ack}})
			victim := c.Leader()
			others := c.Running(victim)
			awaitWatches(t, c)
			watcher := watch(t, others[0], "device")
			connectOnline(t, victim, withWill("device", 0))
			watcher.ExpectPayloads("online")

			victim.Kill()
			watcher.ExpectPayloads("offline")
			eventually.Check(t, func() error {
				return errorUnless(strings.Contains(others[0].Log()+others[1].Log(), want), "no node has logged "+want)
			})
		})
	}
}

// awaitWatches waits until the nodes of a new cluster watch each other, and so would notice an exit.
func awaitWatches(t testing.TB, c *testcluster.Cluster) {
	t.Helper()
	for _, n := range c.Nodes {
		eventually.Check(t, func() error {
			return errorUnless(strings.Count(n.Log(), "direct=true") >= len(c.Nodes)-1, n.Name+" does not watch all the others")
		})
	}
}

func TestNodeDeclaredLostClosesItsConnectionsAndOverwritesNoOnline(t *testing.T) {
	t.Parallel()
	partition := func(c *testcluster.Cluster, n *testcluster.Node) func() { c.Partition(n); return c.Heal }
	freeze := func(_ *testcluster.Cluster, n *testcluster.Node) func() { return n.Freeze() }
	for name, outage := range map[string]struct {
		ack   string
		role  role
		begin func(*testcluster.Cluster, *testcluster.Node) (end func())
	}{
		"follower cut off":            {"quorum", following, partition},
		"leader cut off, --ack local": {"local", leading, partition},
		// It has not noticed the outage, and must not blame it on the others.
		"leader frozen": {"quorum", leading, freeze},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", outage.ack}, Faults: true})
			site := outage.role.in(c)
			others := c.Running(site)
			expectUndisturbed := connectSteadyDevices(t, c, others)
			early, late, stays := withWill("early", 0), withWill("late", 0), withWill("stays", 0)
			watcher := watch(t, others[0], "stays")
			stale := []*mqtttest.Client{connectOnline(t, site, early), connectOnline(t, site, late), connectOnline(t, site, stays)}
			watcher.ExpectPayloads("online")

			end := outage.begin(c, site)
			stale[0].Close() // the node's report of this is stuck
			c.Leader(site)
			moved := []*mqtttest.Client{connectOnline(t, others[0], early)}
			watcher.ExpectPayloads("offline")
			moved = append(moved, connectOnline(t, others[1], late))
			end()

			for _, client := range stale[1:] {
				if last := client.ExpectClosed(); len(last) != 1 || last[0].ReasonCode != packets.ErrServerBusy.Code {
					t.Errorf("a client of the lost node got %+v, want only DISCONNECT 0x89", last)
				}
			}
			awaitShipped(t, site)
			expectValue(t, c, "stays", "offline")
			connectOnline(t, site, stays)
			watcher.ExpectPayloads("online")
			for _, id := range []string{"early", "late", "stays"} {
				expectLogged(t, c, map[string][]string{id: {"online", "offline", "online"}})
				expectValue(t, c, id, "online")
			}
			for _, client := range moved {
				client.Ping()
			}
			expectUndisturbed()

			// A node can be lost more than once.
			site.Kill()
			watcher.ExpectPayloads("offline")
		})
	}
}

func TestSIGTERMPublishesTheWillsOfThatNodeAlone(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	expectUndisturbed := connectSteadyDevices(t, c, c.Running(leader))
	connectOnline(t, leader, withWill("device", 0))
	leader.Stop()
	leader.Start()
	c.AwaitSettled()
	expectLogged(t, c, map[string][]string{"device": {"online", "offline"}})
	expectUndisturbed()
}
