package clustertest_test

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// startSite returns a cluster under local acknowledgement, the node that is to be cut off, and another.
func startSite(t testing.TB, r role, flags ...string) (c *testcluster.Cluster, site, rest *testcluster.Node) {
	t.Helper()
	c = testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: append([]string{"--ack", "local"}, flags...), Faults: true})
	site = r.in(c)
	return c, site, c.Running(site)[0]
}

// cutOff makes an island of a node that has all that was published before.
func cutOff(t testing.TB, c *testcluster.Cluster, site *testcluster.Node) {
	t.Helper()
	awaitShipped(t, c.Running()...)
	c.AwaitEqualDigests()
	c.Partition(site)
	awaitIsland(t, site)
}

// restartIsland kills the node, and starts it while it is still cut off.
func restartIsland(t testing.TB, n *testcluster.Node) {
	t.Helper()
	n.Kill()
	n.Start()
	awaitIsland(t, n)
}

func awaitIsland(t testing.TB, n *testcluster.Node) {
	t.Helper()
	awaitStatus(t, n, "an island that is ready", func(s api.Status) bool { return s.Island && s.Ready })
}

func awaitRejoined(t testing.TB, n *testcluster.Node) {
	t.Helper()
	awaitStatus(t, n, "no island", func(s api.Status) bool { return !s.Island && s.Ready && s.Leader != "" })
}

func awaitShipped(t testing.TB, nodes ...*testcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		awaitStatus(t, n, "everything shipped", func(s api.Status) bool { return s.Ready && !s.Island && s.OriginLog.Unshipped == 0 })
	}
}

func awaitDeclaredLost(t testing.TB, c *testcluster.Cluster, site *testcluster.Node) {
	t.Helper()
	declared := regexp.MustCompile("declared a silent node lost.*origin=" + site.Name)
	eventually.Check(t, func() error {
		says := func(n *testcluster.Node) bool { return declared.MatchString(n.Log()) }
		return errorUnless(slices.ContainsFunc(c.Running(site), says), site.Name+" has not been declared lost")
	})
}

// publishEnd publishes "end" to "end", after all that any node has acknowledged.
func publishEnd(t testing.TB, c *testcluster.Cluster) {
	t.Helper()
	awaitShipped(t, c.Running()...)
	client := mqtttest.Connect(t, c.Nodes[0].MQTT, mqtttest.Options{ID: "end"})
	client.Publish(mqtttest.Message("end", "end"))
	client.Disconnect()
	awaitShipped(t, c.Nodes[0])
}

func metric(t testing.TB, n *testcluster.Node, name string) float64 {
	t.Helper()
	_, body := fetch(t, n, "/metrics")
	_, rest, _ := strings.Cut(body, "\nbraidmq_"+name+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	if err != nil {
		t.Fatalf("%s has no metric %s: %v", n.Name, name, err)
	}
	return value
}

// expectBacklog checks status and metrics of an island that has taken at least so many
// entries, the first of them between two times.
func expectBacklog(t *testing.T, n *testcluster.Node, entries float64, earliest, latest time.Time) {
	t.Helper()
	const precision = 2 // seconds
	least := time.Since(latest).Seconds() - precision
	log := status(t, n).OriginLog
	for source, got := range map[string]struct{ unshipped, age, bytes float64 }{
		"status":  {float64(log.Unshipped), log.OldestSeconds, float64(log.Bytes)},
		"metrics": {metric(t, n, "unshipped_entries"), metric(t, n, "unshipped_oldest_seconds"), metric(t, n, "origin_log_bytes")},
	} {
		most := time.Since(earliest).Seconds() + precision
		if got.unshipped < entries || got.bytes == 0 || got.age <= max(least, 0) || got.age > most {
			t.Errorf("the %s show %+v, want %v entries or more, and an age from %.1f to %.1f", source, got, entries, least, most)
		}
	}
	if code, body := fetch(t, n, "/readyz"); code != http.StatusOK || metric(t, n, "island") != 1 || metric(t, n, "ready") != 1 {
		t.Errorf("want an island that is ready; /readyz gave %d %s", code, body)
	}
}

func TestAnIslandServesItsClientsThroughARestartAndThenConverges(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	panelOptions, deviceOptions := mqtttest.Options{ID: "panel", Persistent: true}, mqtttest.Options{ID: "device", Persistent: true}
	panel, backend := mqtttest.Connect(t, site.MQTT, panelOptions), mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "backend"})
	panel.Subscribe(mqtttest.Filter("t/#"))
	backend.Subscribe(mqtttest.Filter("t/site/#"))
	office := mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"})
	office.Publish(mqtttest.Retained("t/recipe", "before"))
	panel.ExpectPayloads("before")

	earliest := time.Now()
	cutOff(t, c, site)
	first := offlineSession(t, site, "before the island's first message", "t/+")
	device := mqtttest.Connect(t, site.MQTT, deviceOptions)
	latest := time.Now()
	device.Publish(mqtttest.AtQoS0(mqtttest.Message("t/site/a", "1")), mqtttest.Retained("t/site/v", "2"))
	panel.ExpectPayloads("1", "2")
	office.Publish(mqtttest.Message("t/office", "meanwhile"))
	panel.Disconnect()
	later := offlineSession(t, site, "after it", "t/+")
	device.Publish(mqtttest.Message("t/site/a", "3"))
	expectBacklog(t, site, 3, earliest, latest)

	restartIsland(t, site)
	expectBacklog(t, site, 3, earliest, latest)
	panel = resume(t, site, panelOptions)
	panel.ExpectPayloads("3")
	newcomer := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "newcomer"})
	newcomer.Subscribe(mqtttest.Filter("t/#"))
	newcomer.ExpectPayloads("before", "2")
	resume(t, site, deviceOptions).Publish(mqtttest.Message("t/site/a", "4"))
	panel.ExpectPayloads("4")
	newcomer.ExpectPayloads("4")
	if code, body := fetch(t, site, "/v1/record?topic=t/site/v&stale=true"); code != http.StatusOK || body != "2" {
		t.Errorf("a stale read gave %d %s, want the island's value", code, body)
	}
	if code, body := fetch(t, site, "/v1/record?topic=t/site/v"); code != http.StatusServiceUnavailable || !strings.Contains(body, "quorum") {
		t.Errorf("a read that needs a quorum gave %d %s", code, body)
	}

	c.Heal()
	awaitRejoined(t, site)
	backend.ExpectPayloads("1", "2", "3", "4")
	office.Publish(mqtttest.Message("t/office", "after"))
	panel.ExpectPayloads("meanwhile", "after")
	newcomer.ExpectPayloads("meanwhile", "after")
	for _, options := range []mqtttest.Options{first, later} {
		client, heard := resume(t, rest, options), payloadsByTopic{}
		heard.receiveUntil(client, "t/recipe", "before") // which it left before acknowledging
		if heard.receiveUntil(client, "t/office", "after"); !slices.Equal(heard["t/office"], []string{"meanwhile", "after"}) {
			t.Errorf("the session that subscribed %s has heard %q", options.ID, heard)
		}
	}
	expectLogged(t, c, map[string][]string{"t/site/a": {"1", "3", "4"}})
	eventually.Check(t, func() error {
		left := metric(t, site, "island") + metric(t, site, "unshipped_entries") + metric(t, site, "unshipped_oldest_seconds")
		return errorUnless(left == 0, "the metrics still show an island or a backlog")
	})
}

func TestAnIslandWithAWrongClockLosesNothing(t *testing.T) {
	t.Parallel()
	to1970 := -time.Since(time.Unix(0, 0))
	for name, skew := range map[string]struct{ atCut, atRestart time.Duration }{
		"an hour ahead":            {time.Hour, time.Hour},
		"1970":                     {to1970, to1970},
		"an hour ahead, then 1970": {time.Hour, to1970},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, site, rest := startSite(t, following)
			// Its session, and the message that it is owed, have half an hour to live.
			asleep := mqtttest.Options{ID: "asleep", Version: 5, Persistent: true}
			asleep.Properties.SessionExpiryInterval, asleep.Properties.SessionExpiryIntervalFlag = 1800, true
			client := mqtttest.Connect(t, site.MQTT, asleep)
			client.Subscribe(mqtttest.Filter("order"))
			client.Disconnect()
			order := mqtttest.Message("order", "still good")
			order.Properties.MessageExpiryInterval = 1800
			office := mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office", Version: 5})
			office.Publish(mqtttest.Retained("t", "before"), order)
			panelOptions := mqtttest.Options{ID: "panel", Persistent: true}
			panel := mqtttest.Connect(t, site.MQTT, panelOptions)
			panel.Subscribe(mqtttest.Filter("t"), mqtttest.Filter("news"))
			panel.ExpectPayloads("before")
			write := func(value string) {
				t.Helper()
				mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Retained("t", value))
			}

			site.Skew(skew.atCut)
			cutOff(t, c, site)
			write("1")
			panel.ExpectPayloads("1")
			panel.Disconnect()
			office.Publish(mqtttest.Message("news", "meanwhile"))
			write("2")
			mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Retained("early", "stale"))
			site.Skew(skew.atRestart)
			restartIsland(t, site)
			write("3")
			mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Retained("late", "stale"))
			panel = resume(t, site, panelOptions)
			panel.ExpectPayloads("2", "3")
			resume(t, site, asleep).ExpectPayloads("still good")
			if age := status(t, site).OriginLog.OldestSeconds; age < 0 || age > 1800 {
				t.Errorf("the oldest entry is said to be %.0f s old", age)
			}
			nextMillisecond(t)
			office.Publish(mqtttest.Retained("early", "newer"), mqtttest.Retained("late", "newer"))

			c.Heal()
			awaitShipped(t, site)
			expectValue(t, c, "t", "3")
			expectValue(t, c, "early", "newer")
			expectValue(t, c, "late", "newer")
			office.Publish(mqtttest.Retained("t", "after"))
			panel.ExpectPayloads("meanwhile", "after")
			expectValue(t, c, "t", "after")
			expectLogged(t, c, map[string][]string{"t": {"before", "1", "2", "3", "after"}})
		})
	}
}
