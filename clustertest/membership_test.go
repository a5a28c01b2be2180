package clustertest_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// expectDelivery checks that a message gets from each running node to the first.
func expectDelivery(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	subscriber := mqtttest.Connect(t, c.Running()[0].MQTT, mqtttest.Options{ID: "probe"})
	subscriber.Subscribe(mqtttest.Filter("probe"))
	for _, n := range c.Running() {
		publisher := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "probe-" + n.Name})
		publisher.Publish(mqtttest.Message("probe", n.Name))
		subscriber.ExpectPayloads(n.Name)
		publisher.Disconnect()
	}
	subscriber.Disconnect()
}

func expectRefusal(t *testing.T, n *testcluster.Node, cause string) {
	t.Helper()
	exit := n.AwaitExit()
	log := strings.Split(strings.TrimSpace(n.Log()), "\n")
	if last := log[len(log)-1]; exit != 1 || !strings.HasPrefix(last, "braidmq: ") || !strings.Contains(last, cause) {
		t.Errorf("%s exited with status %d and %q, want 1 and %q", n.Name, exit, last, cause)
	}
}

func TestClusterOfOneGrowsToFiveVotersAndNoMore(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	mqtttest.Connect(t, c.Nodes[0].MQTT, mqtttest.Options{ID: "early"}).Publish(mqtttest.Retained("kept", "from the start"))
	for size, wantVoters := range []int{2: 1, 3: 3, 4: 3, 5: 5, 6: 5, 7: 5} {
		if size < 2 {
			continue
		}
		newcomer := c.Add("n" + strconv.Itoa(size))
		newcomer.Start()
		c.AwaitSettled()
		voters := slices.DeleteFunc(status(t, newcomer).Members, func(m api.Member) bool { return !m.Voter })
		if len(voters) != wantVoters {
			t.Fatalf("%d nodes have %d voters, want %d", size, len(voters), wantVoters)
		}
	}
	expectDelivery(t, c)
	expectValue(t, c, "kept", "from the start")
}

func TestNodesThatComeBackOnNewAddressesFindEachOther(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	mqtttest.Connect(t, c.Nodes[0].MQTT, mqtttest.Options{ID: "early"}).Publish(mqtttest.Retained("kept", "through the moves"))
	generation := status(t, c.Nodes[0]).Generation

	for _, movers := range [][]*testcluster.Node{{c.Leader()}, c.Nodes} {
		for _, n := range movers {
			n.Kill()
			n.Move()
		}
		for _, n := range movers {
			n.Start()
		}
		c.AwaitSettled()
		expectDelivery(t, c)
		for _, observer := range c.Nodes {
			awaitStatus(t, observer, "the new addresses", func(s api.Status) bool {
				return slices.EqualFunc(s.Members, c.Nodes, func(m api.Member, n *testcluster.Node) bool { return m.Address == n.Cluster })
			})
		}
	}
	expectValue(t, c, "kept", "through the moves")
	if s := status(t, c.Nodes[0]); s.Generation != generation || s.SnapshotsInstalled != 0 {
		t.Errorf("the cluster should be the same one, with no node rebuilt: %+v", s)
	}
}

func TestEmptyNodeReplacesAMemberOnlyIfThatIsDead(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	original := c.Running(c.Leader())[0]
	twin := c.Add(original.Name)
	twin.Start()
	expectRefusal(t, twin, "is alive at "+original.Cluster)

	original.Kill()
	twin.Start()
	c.AwaitSettled()
	expectDelivery(t, c)

	// Now it is the original that has the name of a live member.
	original.Start()
	expectRefusal(t, original, "is alive at "+twin.Cluster)
	expectDelivery(t, c)
}

// Two empty nodes and the --expect that they were first started with must not make
// a second cluster, nor lend votes that they have forgotten to the first.
func TestWipedMajorityNeitherFoundsAClusterNorElectsALeader(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	survivor := c.Nodes[0]
	generation := status(t, survivor).Generation
	for _, n := range c.Running(survivor) {
		n.Kill()
		n.Wipe()
	}
	for _, n := range c.Nodes[1:] {
		n.Start()
	}
	for _, n := range c.Nodes {
		awaitStatus(t, n, "the old generation", func(s api.Status) bool { return s.Generation == generation })
	}
	// The survivor says this only after several elections have failed.
	awaitStatus(t, survivor, "no quorum", func(s api.Status) bool { return strings.Contains(s.Problem, "quorum") })
	for _, n := range c.Nodes {
		if code, body := fetch(t, n, "/readyz"); code != http.StatusServiceUnavailable || status(t, n).Leader != "" {
			t.Errorf("%s is ready or has a leader: %d %s", n.Name, code, body)
		}
	}
}

func TestNodeOfAnotherClusterExitsAndHarmsNeither(t *testing.T) {
	t.Parallel()
	ours, theirs := testcluster.Start(t, testcluster.Options{Nodes: 1}), testcluster.Start(t, testcluster.Options{Nodes: 1})
	stray := theirs.Nodes[0]
	stray.Stop()
	stray.Start("--join", ours.Nodes[0].Cluster)
	expectRefusal(t, stray, "belongs to another cluster")

	stray.Start()
	for _, c := range []*testcluster.Cluster{ours, theirs} {
		c.AwaitSettled()
		expectDelivery(t, c)
	}
}
