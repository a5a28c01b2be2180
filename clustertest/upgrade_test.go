package clustertest_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/clustertest/internal/workload"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// previousRules is the highest rules level that the previous release knows.
const previousRules = 1

func restartAs(n *testcluster.Node, binary string) {
	n.Stop()
	n.Binary = binary
	n.Start()
}

const formatRefusal = "has format 2 and this release reads up to format 1"

// rollBack takes a stopped node back to the previous release, as docs/operations.md says.
func rollBack(t *testing.T, n *testcluster.Node) {
	t.Helper()
	n.Binary = testcluster.PreviousRelease(t)
	n.Start()
	expectRefusal(t, n, formatRefusal)
	aside := moveAside(t, n)
	check(t, os.CopyFS(filepath.Join(n.DataDir(), "origin"), os.DirFS(filepath.Join(aside, "origin"))))
	check(t, os.WriteFile(filepath.Join(n.DataDir(), "FORMAT"), []byte("1\n"), 0o600))
	n.Start()
}

// awaitRules waits until a node of this release shows that level, and just these members as holding it back.
func awaitRules(t *testing.T, n *testcluster.Node, level ident.RulesLevel, heldBy ...*testcluster.Node) {
	t.Helper()
	var names []string
	for _, holder := range heldBy {
		names = append(names, holder.Name)
	}
	slices.Sort(names)
	awaitStatus(t, n, fmt.Sprintf("rules level %d, held by %q", level, names), func(s api.Status) bool {
		if s.Rules.Level > level {
			t.Fatalf("%s is at rules level %d, want %d", n.Name, s.Rules.Level, level)
		}
		return s.Rules.Level == level && s.Rules.Supported == ruleset.Latest && slices.Equal(s.Rules.HeldBy, names)
	})
}

// rollingUpgrade is a cluster of three under the chaos run's clients.
type rollingUpgrade struct {
	*testcluster.Cluster
	t       *testing.T
	started time.Time
	local   bool
	faults  []history.Fault
	clients *workload.Clients
	// token is where a reader of the ledger topic has got to, and written counts that topic's messages.
	token   string
	written int
}

func (u *rollingUpgrade) now() history.Time { return time.Since(u.started) }

// disturb runs one step, waits until the cluster is whole again, lets traffic pass, and compares the replicas.
func (u *rollingUpgrade) disturb(what string, n *testcluster.Node, step func()) {
	u.t.Helper()
	f := history.Fault{Kind: what, Detail: n.Name, Began: u.now()}
	for _, node := range u.Nodes { // Any step may cost the others their leader.
		f.Nodes = append(f.Nodes, node.Name)
	}
	u.t.Logf("%.2fs: %s %s", f.Began.Seconds(), what, n.Name)
	step()
	f.Ended = u.now()
	u.AwaitSettled()
	f.Recovered = u.now()
	u.faults = append(u.faults, f)

	position := status(u.t, n).Position
	awaitStatus(u.t, n, "more traffic", func(s api.Status) bool { return s.Position >= position+50 })
	u.resumeOnEachNode()
	// Under traffic the nodes would be at the same commit only by chance.
	u.clients.WhileQuiet(u.AwaitEqualDigests)
}

func (u *rollingUpgrade) restart(what string, n *testcluster.Node, binary string) {
	u.t.Helper()
	u.disturb(what, n, func() { restartAs(n, binary) })
}

// island cuts a node off until it has acknowledged messages on its own. Only --ack local has islands.
func (u *rollingUpgrade) island(n *testcluster.Node) {
	u.t.Helper()
	if !u.local {
		return
	}
	u.disturb("make an island of", n, func() {
		u.Partition(n)
		awaitStatus(u.t, n, "an island", func(s api.Status) bool { return s.Island })
		before := status(u.t, n).OriginLog.Unshipped
		awaitStatus(u.t, n, "traffic on the island", func(s api.Status) bool { return s.OriginLog.Unshipped >= before+20 })
		u.Heal()
	})
}

// leaderThatRuns restarts leaders until one runs that binary.
func (u *rollingUpgrade) leaderThatRuns(binary string) *testcluster.Node {
	u.t.Helper()
	for range 20 {
		leader := u.Leader()
		if leader.Binary == binary {
			return leader
		}
		u.restart("restart the leader", leader, leader.Binary)
	}
	u.t.Fatalf("no node that runs %s became the leader", binary)
	return nil
}

// resumeOnEachNode has each node continue from the token that the node before it gave out.
func (u *rollingUpgrade) resumeOnEachNode() {
	u.t.Helper()
	for _, n := range u.Nodes {
		u.written++
		want := strconv.Itoa(u.written)
		writer := mqtttest.Connect(u.t, n.MQTT, mqtttest.Options{ID: mqtttest.Unique()})
		writer.Publish(mqtttest.Message("ledger", want))
		writer.Disconnect()
		reader := replayOn(u.t, n, []string{"ledger"}, "braid-from", u.token)
		pk := reader.Receive()
		if string(pk.Payload) != want {
			u.t.Fatalf("%s resumed at message %s, want %s", n.Name, pk.Payload, want)
		}
		u.token = mqtttest.UserProperty(pk, "braid-token")
		reader.Disconnect()
	}
}

func TestUpgradeOneNodeAtATimeUnderTraffic(t *testing.T) {
	t.Parallel()
	for _, ack := range []string{"quorum", "local"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			upgradeUnderTraffic(t, ack)
		})
	}
}

func upgradeUnderTraffic(t *testing.T, ack string) {
	previous, current := testcluster.PreviousRelease(t), testcluster.Binary(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Binary: previous, Flags: []string{"--ack", ack}, Faults: true})
	u := &rollingUpgrade{Cluster: c, t: t, started: time.Now(), local: ack == "local", token: "earliest"}
	h := &history.History{Local: u.local}
	for _, n := range c.Nodes {
		h.Nodes = append(h.Nodes, n.Name)
	}
	u.clients = workload.Start(t, c.Nodes, h, u.now, 1)
	u.resumeOnEachNode()

	// The previous release leads, and this one follows.
	last := c.Leader()
	first, second := c.Running(last)[0], c.Running(last)[1]
	u.restart("upgrade", first, current)
	u.leaderThatRuns(previous)
	u.island(first)
	awaitRules(t, first, previousRules, second, last)

	// This release leads, and the previous one follows.
	u.restart("upgrade", second, current)
	leader := u.leaderThatRuns(current)
	u.island(last)
	awaitRules(t, leader, previousRules, last)

	// A node that has led under this release can still go back.
	u.disturb("roll back", leader, func() {
		leader.Stop()
		rollBack(t, leader)
	})
	u.restart("upgrade", leader, current)

	u.restart("upgrade", last, current)
	for _, n := range c.Nodes {
		awaitRules(t, n, ruleset.Latest)
	}
	u.resumeOnEachNode()
	u.clients.AwaitDropAndDisconnect()
	u.clients.Finish()
	h.Faults = u.faults

	result := history.Check(h)
	t.Log(strings.Join(result.Summary, "\n"))
	for _, rule := range slices.Sorted(maps.Keys(result.Violations)) {
		violations := result.Violations[rule]
		t.Errorf("%d violations of %q:\n%s", violations.Count, rule, strings.Join(violations.Examples, "\n"))
	}
}

func TestUpgradeRaisesTheLevelOnlyOnceEveryMemberSupportsIt(t *testing.T) {
	t.Parallel()
	previous, current := testcluster.PreviousRelease(t), testcluster.Binary(t)
	c := testcluster.New(t, testcluster.Options{Nodes: 1, Binary: previous, Flags: keptFlags})
	expectRebuilt := func(n *testcluster.Node) {
		t.Helper()
		c.AwaitSettled()
		if status(t, n).SnapshotsInstalled == 0 {
			t.Fatalf("%s joined without a snapshot", n.Name)
		}
		expectValue(t, c, "kept", "through it all")
	}

	// A restored cluster has no early log, so each release has to send the other a snapshot.
	oldest := c.Nodes[0]
	runCommandOf(t, previous, 0, "checksums match", "restore", filepath.Join("testdata", "format-1", "backup.tar"), "--data", oldest.DataDir(), "--node-id", oldest.Name)
	oldest.Start()
	upgraded := addNodes(c, 2)
	for _, n := range upgraded {
		n.Binary = current
		n.Start()
	}
	expectRebuilt(upgraded[0])
	for c.Leader() == oldest {
		restartAs(oldest, previous)
	}
	spare := addNodes(c, 1)[0]
	spare.Start()
	expectRebuilt(spare)
	awaitRules(t, c.Leader(), previousRules, oldest, spare)

	// A member that is down holds the level too, even one with no vote that last ran this release.
	restartAs(spare, current)
	awaitRules(t, c.Leader(), previousRules, oldest)
	spare.Stop()
	restartAs(oldest, current)
	for _, n := range c.Running() {
		awaitRules(t, n, previousRules, spare)
	}
	rollBack(t, spare)
	c.AwaitSettled()
	expectDelivery(t, c)
	c.AwaitEqualDigests()
	awaitRules(t, c.Leader(), previousRules, spare)

	restartAs(spare, current)
	for _, n := range c.Nodes {
		awaitRules(t, n, ruleset.Latest)
	}
	c.AwaitSettled()
	runCommand(t, 0, fmt.Sprint("rules level  ", ruleset.Latest), "status", "--http", spare.HTTP)

	// From here on there is no way back, after a kill or after an orderly stop.
	for _, end := range []func(){spare.Kill, spare.Stop} {
		end()
		spare.Binary = previous
		spare.Start()
		expectRefusal(t, spare, "run a newer braidmq")
		spare.Binary = current
		spare.Start()
		c.AwaitSettled()
		expectValue(t, c, "kept", "through it all")
		if status(t, spare).SnapshotsInstalled != 0 {
			t.Errorf("%s had to be rebuilt", spare.Name)
		}
	}
	late := addNodes(c, 1)[0]
	late.Start()
	expectRefusal(t, late, "run a newer braidmq")
	backup := filepath.Join(t.TempDir(), "backup.tar")
	runCommand(t, 0, "sha256", "backup", backup, "--http", spare.HTTP)
	late.Wipe()
	runCommandOf(t, previous, 1, "newer braidmq", "restore", backup, "--data", late.DataDir())
	c.AwaitSettled()
	expectDelivery(t, c)
}

// Without a leader, the previous release calls a missing member less often than this one does.
func TestUpgradedFirstNodeThatIsWipedRejoinsThePreviousRelease(t *testing.T) {
	t.Parallel()
	previous, current := testcluster.PreviousRelease(t), testcluster.Binary(t)
	c := testcluster.New(t, testcluster.Options{Nodes: 3, Binary: previous})
	generation, first := growFromOne(t, c), c.Nodes[0]
	first.Kill()
	first.Wipe()
	first.Binary = current
	first.StartAlone()
	expectGeneration(t, generation, first)
	c.AwaitSettled()
	expectValue(t, c, "kept", "from before")
}

func TestUpgradeKeepsItsLevelWhileAnOldNodeReplacesTheLastOldMember(t *testing.T) {
	t.Parallel()
	previous, current := testcluster.PreviousRelease(t), testcluster.Binary(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Binary: previous})
	old := c.Nodes[2]
	for _, n := range c.Running(old) {
		restartAs(n, current)
		c.AwaitSettled()
	}
	old.Kill()
	old.Wipe()
	leader := c.Leader()
	awaitRules(t, leader, previousRules, old)

	// Any commit between the removal and the addition could raise the level.
	publisher, stop := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "publisher"}), make(chan struct{})
	var publishing sync.WaitGroup
	defer publishing.Wait()
	defer close(stop)
	publishing.Go(func() {
		for publisher.Stream(50, 5, numbered("busy")) == nil {
			select {
			case <-stop:
				return
			default:
			}
		}
	})
	old.Start()
	awaitStatus(t, old, "ready", func(s api.Status) bool { return s.Ready })
	awaitRules(t, leader, previousRules, old)
}

func TestUpgradeAfterAWeekOfDowntime(t *testing.T) {
	t.Parallel()
	const week = 7 * 24 * time.Hour
	for name, returning := range map[string]int{"all members return": 3, "one member is missing": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Binary: testcluster.PreviousRelease(t), Faults: true})
			day := setTimers(t, c.Leader(), "day", 24*3600)
			for _, n := range c.Nodes {
				n.Kill()
				n.Skew(week)
				n.Binary = testcluster.Binary(t)
			}
			for _, n := range c.Nodes[:returning] {
				n.Start()
			}
			leader := c.Leader()
			awaitStatus(t, leader, "ready", func(s api.Status) bool { return s.Ready })
			if returning == len(c.Nodes) {
				setTimers(t, leader, "short", 1).awaitOver(c.Running()) // Ticks and retention have now had their turn.
				expectKept(t, leader, day)
			}
			day.set = day.set.Add(-week)
			if !day.over(leader, messageExpiry) {
				t.Error("a message is still delivered six days after it expired")
			}
		})
	}
}
