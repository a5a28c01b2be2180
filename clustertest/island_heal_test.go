package clustertest_test

import (
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func startTraffic(t *testing.T, site, rest *testcluster.Node) *traffic {
	t.Helper()
	tr := newTraffic(t)
	tr.listenOn(site, "site")
	tr.listenOn(rest, "majority")
	tr.publishOn(site)
	tr.publishOn(rest)
	tr.awaitFlow(site, rest)
	return tr
}

// publishUntilCompaction publishes until the leader has dropped the start of its Raft log, which it says at --log-level debug.
func publishUntilCompaction(t *testing.T, leader *testcluster.Node) {
	t.Helper()
	publisher := mqtttest.Connect(t, leader.MQTT, mqtttest.Options{ID: "bulk"})
	bulk := mqtttest.Message("bulk", strings.Repeat("x", limits.BatchBytes))
	eventually.Check(t, func() error {
		check(t, publisher.Stream(32, 4, func(int) packets.Packet { return bulk }))
		awaitShipped(t, leader) // a local acknowledgement does not hold the publisher back
		return errorUnless(strings.Contains(leader.Log(), "compacted the Raft log"), "the leader has not compacted its log")
	})
}

func TestSubscribersSeeNoRepeatAndNoGapWhenACutOffLeaderRejoins(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, leading)
	tr := startTraffic(t, site, rest)

	c.Partition(site)
	awaitIsland(t, site)
	tr.listenOn(site, "new on the island")
	tr.awaitFlow(site)
	awaitDeclaredLost(t, c, site)
	tr.awaitFlow(rest)

	c.Heal()
	awaitRejoined(t, site)
	tr.awaitFlow(site, rest)
	tr.expectEverythingOnce(c)
}

// This test is not parallel, because its load would take the processor from the other tests' clusters.
func TestSubscribersSeeNoRepeatAndNoGapWhenAnIslandIsCaughtUpByASnapshot(t *testing.T) {
	c, site, rest := startSite(t, following, "--log-level", "debug")
	tr := startTraffic(t, site, rest)
	device := withWill("device", 0)
	connection := connectOnline(t, site, device)

	c.Partition(site)
	awaitIsland(t, site)
	tr.listenOn(site, "new on the island")
	publishUntilCompaction(t, c.Leader(site))
	tr.awaitFlow(site)

	c.Heal()
	awaitRejoined(t, site)
	if got := status(t, site).SnapshotsInstalled; got != 1 {
		t.Errorf("the island installed %d snapshots, want 1", got)
	}
	// The snapshot may hide its will.
	connection.ExpectEnd(packets.ErrServerBusy.Code)
	connectOnline(t, site, device)
	tr.awaitFlow(site, rest)
	tr.expectEverythingOnce(c)
	expectValue(t, c, "device", "online")
}

func TestAFlappingLinkLosesRepeatsAndReordersNothing(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	tr := startTraffic(t, site, rest)
	// The link keeps its own time. It is down for less than it takes to become an island, for
	// about that, and for longer; it is up too briefly to rejoin, and for long enough.
	for _, millis := range []struct{ down, up int }{{700, 300}, {3200, 100}, {1500, 1500}, {2600, 30}, {500, 2500}} {
		c.Partition(site)
		wake.Sleep(t.Context(), time.Duration(millis.down)*time.Millisecond)
		c.Heal()
		wake.Sleep(t.Context(), time.Duration(millis.up)*time.Millisecond)
	}
	// Each cut here comes while the subscribers are still catching up from the one before.
	for range 2 {
		c.Partition(site)
		awaitIsland(t, site)
		tr.awaitFlow(site)
		c.Heal()
		awaitRejoined(t, site)
	}
	tr.awaitFlow(site, rest)
	tr.expectEverythingOnce(c)
}

func TestTwoIslandsWithNoMajorityAnywhereConverge(t *testing.T) {
	t.Parallel()
	c, site, other := startSite(t, following)
	tr := startTraffic(t, site, other)
	c.Partition(site)
	c.Running(site, other)[0].Kill()
	awaitIsland(t, site)
	awaitIsland(t, other)
	tr.listenOn(other, "new on an island")
	tr.awaitFlow(site)
	tr.awaitFlow(other)

	c.Heal()
	awaitRejoined(t, site)
	awaitRejoined(t, other)
	tr.awaitFlow(site, other)
	tr.expectEverythingOnce(c)
}
