package node_test

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/testkit/metertest"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

type samples = metertest.Samples

func metricsURL(n *node.Node) string { return "http://" + n.HTTPAddr() + "/metrics" }

func awaitMetrics(t *testing.T, n *node.Node, want samples) samples {
	t.Helper()
	return metertest.Await(t, metricsURL(n), want)
}

func matches(pattern, text string) []string {
	found := map[string]bool{}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found[match[1]] = true
	}
	return slices.Sorted(maps.Keys(found))
}

func TestMetricsAreThoseOfTheDocsAndTheAlerts(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/monitoring.md")
	must(t, err)
	alerts, err := os.ReadFile("../deploy/alerts.yml")
	must(t, err)
	served := metertest.Text(t, metricsURL(start(t, newConfig(t, "a"))))
	names := matches(`# TYPE (braidmq_\w+)`, served)

	if diff := cmp.Diff(names, matches(`(braidmq_\w+?)(?:_bucket)?\b`, string(page))); diff != "" {
		t.Errorf("metrics (-served +documented):\n%s", diff)
	}
	words := matches(`(?m)^braidmq_.*\b(?:reason|by|queue|kind|action|service)="([^"]+)"`, served)
	for _, word := range words {
		if !strings.Contains(string(page), "`"+word+"`") {
			t.Errorf("the label value %q is not documented", word)
		}
	}
	for _, name := range matches(`(braidmq_\w+?)(?:_bucket)?\b`, string(alerts)) {
		if !slices.Contains(names, name) {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
	if diff := cmp.Diff(matches(`alert: (\w+)`, string(alerts)), matches("\\| `(BraidMQ\\w+)`", string(page))); diff != "" {
		t.Errorf("alerts (-defined +documented):\n%s", diff)
	}
}

func TestLatenciesAreMeasuredInEitherMode(t *testing.T) {
	t.Parallel()
	for _, ack := range []node.AckMode{node.AckQuorum, node.AckLocal} {
		config := newConfig(t, "a")
		config.Ack = ack
		n := start(t, config)
		c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
		c.Publish(mqtttest.Message("t", "1"), mqtttest.Message("t", "2"), mqtttest.Message("t", "3"))
		got := awaitMetrics(t, n, samples{
			"ack_seconds_count": 3, "ack_seconds_bucket{le=60}": 3, "commit_seconds_count": 4, "connect_seconds_count": 1,
			"origin_log_sync_seconds_count": map[node.AckMode]float64{node.AckLocal: 4}[ack],
			"logged_messages_total":         3, "has_leader": 1, "is_leader": 1, "leader_changes_total": 1, "member_alive{member=a}": 1,
			"queue_items{queue=origin-log}": 0, "queue_items{queue=shipper}": 0, "queue_items{queue=raft}": 0, "sockets{service=mqtt}": 1,
		})
		for _, name := range []string{"ack", "commit", "raft_commit", "raft_append", "apply"} {
			if sum := got[name+"_seconds_sum"]; sum <= 0 || sum > 60 {
				t.Errorf("under --ack %s, %s_seconds sums to %v", ack, name, sum)
			}
		}
	}
}

func TestRefusalsAndDisconnectsAreCountedByReason(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "a")
	config.MaxConnections, config.MaxSubscriptions = 2, 1
	config.AllowAnonymous, config.PasswordFile = true, mqtttest.TempFile(t, mqtttest.PasswordLine(t, "user", "right"))
	n := start(t, config)
	addr := n.MQTTAddr()

	mqtttest.TryConnect(t, addr, mqtttest.Options{ID: "a", Username: "user", Password: "wrong"}).Close()
	mqtttest.TryConnect(t, addr, mqtttest.Options{Persistent: true}).Close()
	mqtttest.Open(t, addr, 4).Close()
	awaitMetrics(t, n, samples{"sockets_accepted_total{service=mqtt}": 3, "sockets{service=mqtt}": 0})
	old := mqtttest.Connect(t, addr, mqtttest.Options{ID: "a"})
	successor := mqtttest.Connect(t, addr, mqtttest.Options{ID: "a"})
	successor.Subscribe(mqtttest.Filter("one"), mqtttest.Filter("too many"))
	old.ExpectClosed()
	awaitMetrics(t, n, samples{"sockets{service=mqtt}": 1})
	second := mqtttest.Connect(t, addr, mqtttest.Options{ID: "b"})
	mqtttest.TryConnect(t, addr, mqtttest.Options{ID: "c"}).Close()
	awaitMetrics(t, n, samples{
		"connects_total": 5, "connections": 2, "connections_limit": 2, "sockets_accepted_total{service=mqtt}": 7, "sockets{service=mqtt}": 2,
		"refused_connections_total{reason=not-allowed}": 1, "refused_connections_total{reason=rejected}": 1,
		"refused_connections_total{reason=dropped}": 1, "refused_connections_total{reason=over-limit}": 1,
		"disconnects_total{reason=taken-over}": 1, "subscriptions{kind=plain}": 1, "refused_subscriptions_total": 1,
	})
	successor.Disconnect()
	second.Close()
	expectFailure(t, send(t, n, http.MethodGet, "/v1/record?topic=none", "", bearer(n.AdminToken())...), http.StatusNotFound, "")
	awaitMetrics(t, n, samples{
		"disconnects_total{reason=disconnected}": 1, "disconnects_total{reason=dropped}": 1, "disconnects_total{reason=taken-over}": 1,
		"connections": 0, "subscriptions{kind=plain}": 0, "http_requests_total{code=404}": 1,
	})
}

func TestDropsAreCountedByReason(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "a")
	config.ACLFile = mqtttest.TempFile(t, "topic readwrite t/open\ntopic write t/secret\n")
	n := start(t, config)
	device := mqtttest.Options{ID: "device", Version: 5, Persistent: true, Properties: packets.Properties{MaximumPacketSize: 100}}
	c := mqtttest.Connect(t, n.MQTTAddr(), device)
	c.Subscribe(mqtttest.Filter("t/#"))
	publisher := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "publisher", Version: 5, Will: new(mqtttest.Message("closed", ""))})
	publisher.Publish(mqtttest.Message("t/open", "unacknowledged"))
	c.Expect(packets.Publish)
	awaitMetrics(t, n, samples{"queue_items{queue=inflight}": 1})
	c.Disconnect()
	awaitMetrics(t, n, samples{"connections": 1, "queue_items{queue=inflight}": 0})

	// The test client cannot write an interval of zero, which has passed for all who were away.
	publisher.QueueBytes(packets.Publish<<4|2, 16, 0, 6, 't', '/', 'o', 'p', 'e', 'n', 0, 99, 5, packets.PropMessageExpiryInterval, 0, 0, 0, 0)
	publisher.ExpectAnswer(packets.Puback, 99)
	for count, pk := range map[int]packets.Packet{
		2: mqtttest.Message("t/secret", ""),
		3: mqtttest.Message("t/open", strings.Repeat("x", 100)),
		4: mqtttest.AtQoS0(mqtttest.Message("t/open", "")),
		5: mqtttest.AtQoS0(mqtttest.Message("closed", "")),
	} {
		publisher.Publish(slices.Repeat([]packets.Packet{pk}, count)...)
	}
	publisher.Publish(mqtttest.Message("t/open", "last"))
	mqtttest.Connect(t, n.MQTTAddr(), device).ExpectPayloads("unacknowledged", "last")
	got := awaitMetrics(t, n, samples{
		"dropped_deliveries_total{reason=expired}": 1, "dropped_deliveries_total{reason=denied}": 2,
		"dropped_deliveries_total{reason=too-large}": 3, "dropped_deliveries_total{reason=offline}": 4,
		"dropped_publishes_total{reason=denied}": 5, "dropped_publishes_total{reason=will-denied}": 1,
		"messages_received_total": 17, "logged_messages_total": 12, "messages_sent_total": 3, "resent_deliveries_total": 1,
		"queue_bytes{queue=inboxes}": 0,
	})
	if got["store_read_seconds_count"] < 2 || got["delivery_age_seconds_count"] < 2 {
		t.Errorf("the resume took %v reads, and %v deliveries were timed", got["store_read_seconds_count"], got["delivery_age_seconds_count"])
	}
}

func TestRepeatsAreCountedByWhatToldThem(t *testing.T) {
	t.Parallel()
	n := start(t, newConfig(t, "a"))
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
	pk := mqtttest.AtQoS2(mqtttest.Message("t", "once"))
	for _, again := range []bool{false, true} {
		pk.PacketID, pk.FixedHeader.Dup = 7, again
		c.Queue(pk)
		c.ExpectAnswer(packets.Pubrec, 7)
	}
	producer := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "p", Version: 5, Properties: packets.Properties{User: mqtttest.UserProperties("braid-producer", "p")}})
	for _, seq := range []string{"1", "2", "1", "2"} {
		pk := mqtttest.Message("t", seq)
		pk.Properties.User = mqtttest.UserProperties("braid-seq", seq)
		producer.Publish(pk)
	}
	awaitMetrics(t, n, samples{
		"logged_messages_total": 3, "duplicates_total{by=packet-id}": 1, "duplicates_total{by=producer}": 2, "duplicates_total{by=origin}": 0,
	})
}

func TestSysCannotBeWrittenOrStreamedOverHTTP(t *testing.T) {
	t.Parallel()
	n := start(t, newConfig(t, "a"))
	for method, route := range map[string]string{
		http.MethodPost: "/v1/publish", http.MethodPut: "/v1/record", http.MethodPatch: "/v1/record", http.MethodDelete: "/v1/record",
	} {
		answer := send(t, n, method, route+"?topic=$SYS/broker/uptime", "{}", "Content-Type", "application/merge-patch+json")
		expectFailure(t, answer, http.StatusBadRequest, "$SYS is the node's own")
	}
	expectFailure(t, request(t, n, http.MethodGet, "/v1/stream?filter=$SYS/%23"), http.StatusBadRequest, "/metrics has its figures")
	post(t, n, "$SYSTEM", "free")
	awaitMetrics(t, n, samples{"logged_messages_total": 1})
}

func TestScrapeAnswersWhileTheDiskHangs(t *testing.T) {
	t.Parallel()
	var hanging atomic.Bool
	thawed := make(chan struct{})
	h := host.Real()
	h.FS = errorfs.Wrap(h.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if hanging.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.Contains(filepath.ToSlash(op.Path), "/current/log/") {
			<-thawed
		}
		return nil
	}))
	n := launchOn(t, h, newConfig(t, "a"))
	thaw := sync.OnceFunc(func() { close(thawed) })
	defer thaw()
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "c"})
	hanging.Store(true)
	id := c.QueueWithID(mqtttest.Message("t", "m"))
	must(t, c.Flush())
	awaitMetrics(t, n, samples{"store_stalled": 1, "is_leader": 1, "messages_received_total": 1})
	thaw()
	c.ExpectAnswer(packets.Puback, id)
	awaitMetrics(t, n, samples{"store_stalled": 0, "position": 1})
}
