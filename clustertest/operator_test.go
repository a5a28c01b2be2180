package clustertest_test

import (
	"cmp"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// runCommand runs a command of the binary, and expects that exit status and that text in what it says.
func runCommand(t testing.TB, wantStatus int, wantText string, args ...string) {
	t.Helper()
	runCommandOf(t, testcluster.Binary(t), wantStatus, wantText, args...)
}

// runCommandOf is runCommand with another build.
func runCommandOf(t testing.TB, binary string, wantStatus int, wantText string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, args...)
	said, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != wantStatus || !strings.Contains(string(said), wantText) {
		t.Fatalf("braidmq %q: %v, want status %d and %q; it said:\n%s", args, err, wantStatus, wantText, said)
	}
}

// removeRunning has via remove n, which must then exit cleanly.
func removeRunning(t *testing.T, c *testcluster.Cluster, n, via *testcluster.Node) {
	t.Helper()
	runCommand(t, 0, "removed "+n.Name, "node", "remove", n.Name, "--http", via.HTTP)
	if exit := n.AwaitExit(); exit != 0 || !strings.Contains(n.Log(), "has been removed from its cluster") {
		t.Fatalf("%s exited with status %d", n.Name, exit)
	}
	expectMembers(t, c)
}

// expectMembers waits until the running nodes are ready, and are all the members that they know.
func expectMembers(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	for _, n := range c.Running() {
		awaitStatus(t, n, "only the running members", func(s api.Status) bool {
			return s.Ready && slices.EqualFunc(s.Members, c.Running(), func(m api.Member, n *testcluster.Node) bool { return m.Node == n.Name })
		})
	}
}

func TestClusterShrinksToOneAndGrowsBackUnderLoad(t *testing.T) {
	inEachAckMode(t, func(t *testing.T, c *testcluster.Cluster) {
		f := startFleet(t, c)
		first := c.Leader()
		f.moveTo(c, first)
		removeRunning(t, c, first, c.Running(first)[0])
		f.awaitProgress()
		second := c.Running(c.Leader())[0]
		f.moveTo(c, second)
		removeRunning(t, c, second, second)
		last := c.Leader()
		runCommand(t, 1, "it is the only member", "node", "remove", last.Name, "--http", last.HTTP)

		first.Start()
		expectRefusal(t, first, "has been removed or replaced")
		first.Wipe()
		first.Start()
		c.AwaitSettled()
		// The only voter leaves the vote to the newcomer.
		removeRunning(t, c, last, first)
		f.awaitProgress()
		for _, n := range []*testcluster.Node{second, last} {
			n.Wipe()
			n.Start()
		}
		c.AwaitSettled()
		f.awaitProgress()
		f.expectEverythingOnce(c)
	})
}

func TestDeadNodeIsRemovedAndALiveOneIsNotIfThatBreaksTheQuorum(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	dead := c.Running(c.Leader())[0]
	mqtttest.Connect(t, dead.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Retained("kept", "by the others"))
	dead.Kill()
	via := c.Running(c.Leader())[0]
	for _, n := range c.Running() {
		runCommand(t, 1, "first bring back or remove "+dead.Name, "node", "remove", n.Name, "--http", via.HTTP)
	}
	runCommand(t, 1, "no member n9", "node", "remove", "n9", "--http", via.HTTP)
	runCommand(t, 0, "removed "+dead.Name, "node", "remove", dead.Name, "--http", via.HTTP)
	expectMembers(t, c)
	for _, o := range get[api.Origins](t, via, "/v1/origins").Origins {
		if o.Sealed != (o.Node == dead.Name) {
			t.Errorf("just the removed node's origin should be sealed: %+v", o)
		}
	}
	dead.Start()
	expectRefusal(t, dead, "has been removed or replaced")
	expectValue(t, c, "kept", "by the others")
}

func TestRemovedIslandIsTakenBackForWhatItAcknowledged(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", "local"}, Faults: true})
	leader := c.Leader()
	site := c.Running(leader)[0]
	device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"})
	c.Partition(site)
	device.Publish(mqtttest.Message("t", "on one disk"))
	site.Kill()
	c.Heal()
	runCommand(t, 0, "removed "+site.Name, "node", "remove", site.Name, "--http", leader.HTTP)

	site.Start()
	c.AwaitSettled()
	awaitShipped(t, site)
	expectLogged(t, c, map[string][]string{"t": {"on one disk"}})
}

func TestRollingRestartUnderLoadDropsNothing(t *testing.T) {
	inEachAckMode(t, func(t *testing.T, c *testcluster.Cluster) {
		f := startFleet(t, c)
		for _, n := range c.Nodes {
			f.moveTo(c, n)
			n.Stop()
			f.awaitProgress()
			n.Start()
			c.AwaitSettled()
		}
		f.expectEverythingOnce(c)
	})
}

// Of four voters one is down, so either of two others can go, but not both.
func TestRemovalsThatComeTogetherLeaveAQuorum(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 5})
	leader := c.Leader()
	others := c.Running(leader)
	removeRunning(t, c, others[0], leader)
	others[1].Kill()
	outcomes := make(chan *testcluster.Node)
	for _, n := range others[2:] {
		removal := exec.CommandContext(t.Context(), testcluster.Binary(t), "node", "remove", n.Name, "--http", leader.HTTP)
		go func() {
			if removal.Run() != nil {
				n = nil
			}
			outcomes <- n
		}()
	}
	first, second := <-outcomes, <-outcomes
	if (first == nil) == (second == nil) {
		t.Fatalf("want one removal and one refusal, have %v and %v", first, second)
	}
	if cmp.Or(first, second).AwaitExit(); len(c.Running()) != 2 {
		t.Fatal("the node whose removal was refused has stopped")
	}
	expectDelivery(t, c)
}
