package clustertest_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const foundingLine = "founding a cluster"

// addNodes adds nodes to c, numbered on from those that it has, and starts none.
func addNodes(c *testcluster.Cluster, count int) []*testcluster.Node {
	before := len(c.Nodes)
	for i := range count {
		c.Add("n" + strconv.Itoa(before+i+1))
	}
	return c.Nodes[before:]
}

// growFromOne starts a first node without --join, and has the others join it.
func growFromOne(t *testing.T, c *testcluster.Cluster) (generation string) {
	t.Helper()
	first := c.Nodes[0]
	first.StartAlone()
	for _, n := range c.Nodes[1:] {
		n.StartAlone("--join", first.Cluster)
	}
	c.AwaitSettled()
	mqtttest.Connect(t, first.MQTT, mqtttest.Options{ID: "early"}).Publish(mqtttest.Retained("kept", "from before"))
	return status(t, first).Generation
}

// expectGeneration waits until each node has a cluster, which must be this one.
func expectGeneration(t *testing.T, generation string, nodes ...*testcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		awaitStatus(t, n, "a cluster", func(s api.Status) bool { return s.Generation != "" })
		if got := status(t, n).Generation; got != generation {
			t.Fatalf("%s is in cluster %s, want %s", n.Name, got, generation)
		}
	}
}

// expectHeldBack waits until each node has met enough founders, has listened for calls, and
// still waits for the absent node. It fails as soon as one of them founds a cluster.
func expectHeldBack(t *testing.T, absent *testcluster.Node, nodes ...*testcluster.Node) {
	t.Helper()
	eventually.Check(t, func() (err error) {
		for _, n := range nodes {
			if strings.Contains(n.Log(), foundingLine) {
				t.Fatalf("%s founded a cluster while %s had not answered", n.Name, absent.Name)
			}
			if _, said, _ := strings.Cut(n.Log(), "not founding yet"); !strings.Contains(said, absent.Cluster) {
				err = errorUnless(false, n.Name+" has not said that it waits for "+absent.Name)
			}
		}
		return err
	})
}

func TestWipedFirstNodeRejoinsTheClusterThatCallsIt(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Nodes: 3})
	generation, first := growFromOne(t, c), c.Nodes[0]
	first.Kill()
	first.Wipe()
	first.StartAlone()
	mqtttest.Connect(t, first.MQTT, mqtttest.Options{ID: "eager"}).Publish(mqtttest.Retained("new", "acknowledged"))
	expectGeneration(t, generation, first)
	c.AwaitSettled()
	expectValue(t, c, "kept", "from before")
	expectValue(t, c, "new", "acknowledged")
}

// The only voter is gone, so the caller has no leader and holds no election.
func TestWipedOnlyVoterStaysWithItsClusterThroughARestart(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Nodes: 2})
	generation, first := growFromOne(t, c), c.Nodes[0]
	first.Kill()
	first.Wipe()
	first.StartAlone("--ack", "local")
	expectGeneration(t, generation, first)

	c.Nodes[1].Kill()
	first.Stop()
	first.StartAlone("--ack", "local")
	expectGeneration(t, generation, first)
	if code, body := fetch(t, first, "/readyz"); code != http.StatusServiceUnavailable {
		t.Errorf("without its cluster the node answers %d %s", code, body)
	}
}

func TestSecondClusterServesNoMoreOnceTheFirstHasCalled(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Nodes: 2})
	growFromOne(t, c)
	first, other := c.Nodes[0], c.Nodes[1]
	other.Kill()
	first.Kill()
	first.Wipe()
	first.StartAlone()
	c.AwaitSettled() // Nobody called, so it could not know.

	other.StartAlone()
	expectRefusal(t, first, "this node is a cluster of its own")
	before := len(first.Log())
	first.StartAlone() // A supervisor would do this.
	expectRefusal(t, first, "this node is a cluster of its own")
	if since := first.Log()[before:]; strings.Contains(since, "msg=listening") {
		t.Errorf("the node served clients again:\n%s", since)
	}

	other.Kill()
	first.StartAlone()
	c.AwaitSettled()
}

func TestNewFoundersWaitForEveryAddressThatTheyJoin(t *testing.T) {
	t.Parallel()
	// Each fault makes the old node silent, and returns what ends that.
	for name, silence := range map[string]func(*testcluster.Node) func(){
		"frozen": (*testcluster.Node).Freeze,
		"down": func(n *testcluster.Node) func() {
			n.Kill()
			return func() { n.Start() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 1})
			old := c.Nodes[0]
			generation, end := status(t, old).Generation, silence(old)
			added := addNodes(c, 3)
			for _, n := range added {
				startWithSeeds(n, seedsOf(c.Nodes...))
			}
			expectHeldBack(t, old, added...)
			end()
			expectGeneration(t, generation, added...)
		})
	}
}

func TestWipedFoundersHearAMemberThatTheyDoNotJoin(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	founders, generation := c.Nodes[:3], status(t, c.Nodes[0]).Generation
	addNodes(c, 1)[0].Start()
	c.AwaitSettled()
	for _, n := range founders {
		n.Kill()
		n.Wipe()
	}
	for _, n := range founders {
		n.Start()
	}
	expectGeneration(t, generation, founders...)
}

func TestFoundersFormOneClusterWhenTheLastAddressAnswers(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Nodes: 4})
	late := c.Nodes[3]
	// Where localhost also has an IPv6 address, no node listens on it.
	seeds := strings.ReplaceAll(seedsOf(c.Nodes[:3]...), "127.0.0.1", "localhost") + "," + late.Cluster
	for _, n := range c.Nodes[:3] {
		startWithSeeds(n, seeds)
	}
	expectHeldBack(t, late, c.Nodes[:3]...)
	startWithSeeds(late, seeds)
	c.AwaitSettled()
}

func TestFounderJoinsANodeThatIsAboutToFoundAlone(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Nodes: 2})
	c.Nodes[1].StartAlone("--join", c.Nodes[0].Cluster, "--expect", "1")
	expectHeldBack(t, c.Nodes[0], c.Nodes[1])
	c.Nodes[0].StartAlone()
	c.AwaitSettled()
}
