package clustertest_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func TestAnIslandAtItsSizeLimitSaysWhyLosesNothingAndRecovers(t *testing.T) {
	t.Parallel()
	const limit, why = limits.MiB, "--origin-log-size"
	c, site, rest := startSite(t, following, why, strconv.Itoa(limit))
	backend, _ := subscribed(t, rest, "backend", "t", 1)
	expectFull := func() {
		t.Helper()
		awaitStatus(t, site, "the limit as the problem", func(s api.Status) bool { return s.Island && !s.Ready && strings.Contains(s.Problem, why) })
		if code, body := fetch(t, site, "/readyz"); code != http.StatusServiceUnavailable || !strings.Contains(body, why) {
			t.Errorf("/readyz gave %d %s", code, body)
		}
		connack := mqtttest.TryConnect(t, site.MQTT, mqtttest.Options{ID: "late", Version: 5}).Connack
		if connack.ReasonCode != packets.ErrServerUnavailable.Code || !strings.Contains(connack.Properties.ReasonString, why) {
			t.Errorf("a connect got code %#x %q", connack.ReasonCode, connack.Properties.ReasonString)
		}
		if used := metric(t, site, "origin_log_bytes"); used > limit+2*floodPayload || metric(t, site, "origin_log_limit_bytes") != limit {
			t.Errorf("the origin log has %v bytes, at a limit of %d", used, limit)
		}
	}

	cutOff(t, c, site)
	device, acknowledged := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device", Version: 5}), 0
	for ; acknowledged <= 2*limit/floodPayload; acknowledged++ {
		device.QueueWithID(mqtttest.Message("t", fmt.Sprintf("%-*d", floodPayload, acknowledged)))
		if pk, err := device.Await(packets.Puback); err != nil {
			if pk.ReasonCode != packets.ErrServerBusy.Code || !strings.Contains(pk.Properties.ReasonString, why) {
				t.Errorf("the publisher was not told why: %v", err)
			}
			break
		}
	}
	if taken := acknowledged * floodPayload; taken < limit*3/4 || taken > limit+floodPayload {
		t.Fatalf("the island acknowledged %d bytes, at a limit of %d", taken, limit)
	}
	expectFull()
	site.Kill()
	site.Start()
	expectFull()

	c.Heal()
	awaitShipped(t, site)
	// Several times the limit passes through a log that is being shipped.
	total := acknowledged + 3*limit/floodPayload
	flood(t, site, "t", acknowledged, total-acknowledged)
	for i := range total {
		if got := strings.TrimSpace(string(backend.Receive().Payload)); got != strconv.Itoa(i) {
			t.Fatalf("the majority got message %s, want %d; the island acknowledged %d", got, i, acknowledged)
		}
	}
	c.AwaitEqualDigests()
}

// damageOriginLog changes a byte of the payload in the node's only segment, and leaves half a write at its end.
func damageOriginLog(t *testing.T, n *testcluster.Node, payload string) {
	t.Helper()
	segments, err := filepath.Glob(filepath.Join(n.DataDir(), "origin", "*", "*.log"))
	if err != nil || len(segments) != 1 {
		t.Fatalf("the origin log has the segments %q (%v), want one", segments, err)
	}
	content, err := os.ReadFile(segments[0])
	check(t, err)
	content[bytes.Index(content, []byte(payload))] ^= 1
	check(t, os.WriteFile(segments[0], append(content, content[:25]...), 0o600))
}

func TestDamageInAnOriginLogIsReportedAsAGapAndTheRestIsShipped(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	panel, panelOptions := subscribed(t, site, "panel", "t", 1)
	panel.Disconnect()
	cutOff(t, c, site)
	damaged := status(t, site).Incarnation
	device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"})
	for _, payload := range []string{"before the gap", "in the gap", "after the gap"} {
		device.Publish(mqtttest.Message("t", payload))
	}
	site.Kill()
	damageOriginLog(t, site, "in the gap")

	site.Start()
	awaitIsland(t, site)
	panel = resume(t, site, panelOptions)
	panel.ExpectPayloads("before the gap", "after the gap")
	for _, line := range []string{"the origin log is damaged", "ends in an unfinished write"} {
		if !strings.Contains(site.Log(), line) {
			t.Errorf("the node has not logged %q", line)
		}
	}
	lost := status(t, site).OriginLog.Lost
	if lost == 0 || metric(t, site, "origin_log_lost_entries") != float64(lost) {
		t.Errorf("the status counts %d lost entries, and the metrics %v", lost, metric(t, site, "origin_log_lost_entries"))
	}

	c.Heal()
	publishEnd(t, c)
	panel.ExpectPayloads("end")
	expectLogged(t, c, map[string][]string{"t": {"before the gap", "after the gap"}})
	gaps := slices.DeleteFunc(get[api.Origins](t, rest, "/v1/origins").Origins, func(o api.Origin) bool { return len(o.Lost) == 0 })
	if len(gaps) != 1 || gaps[0].Incarnation != damaged || len(gaps[0].Lost) != 1 || uint64(gaps[0].Lost[0].Last-gaps[0].Lost[0].First)+1 != lost {
		t.Errorf("/v1/origins lists %+v, want one gap of %d in %s", gaps, lost, damaged)
	}
}

func TestAnIslandThatIsStoppedOrKilledInTheMidstOfItsWorkShipsEachMessageOnce(t *testing.T) {
	t.Parallel()
	const count, window = 3000, 64
	c, site, rest := startSite(t, following)
	backend, _ := subscribed(t, rest, "backend", "t/+", 1)
	panel, panelOptions := subscribed(t, site, "panel", "t/+", 1)
	panel.Disconnect()
	cutOff(t, c, site)
	for topic, end := range map[string]func(){"t/stopped": site.Stop, "t/killed": site.Kill} {
		device := mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"})
		check(t, device.Stream(count, window, numbered(topic)))
		for i := range window { // these may or may not be kept
			device.QueueWithID(numbered(topic)(count + i))
		}
		check(t, device.Flush())
		end()
		site.Start()
		awaitIsland(t, site)
	}

	c.Heal()
	got := []packets.Packet{backend.Receive()}
	site.Kill() // with part of its backlog shipped, or all
	site.Start()
	publishEnd(t, c)
	sent := map[string]int{}
	for _, topic := range []string{"t/stopped", "t/killed"} {
		sent[topic] = max(count, len(logged(t, rest, topic)))
	}
	untilEnd := func(client *mqtttest.Client, got []packets.Packet) []packets.Packet {
		for pk := client.Receive(); !isEnd(pk); pk = client.Receive() {
			got = append(got, pk)
		}
		return got
	}
	expectNumbered(t, "the backend", untilEnd(backend, got), sent)
	expectNumbered(t, "the panel", untilEnd(resume(t, site, panelOptions), nil), sent)
	c.AwaitEqualDigests()
}
