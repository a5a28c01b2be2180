package clustertest_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// bridgeState is where a bridge says, unless it is told otherwise, whether it is connected.
const bridgeState = "$SYS/broker/connection/edge/state"

const bridgeConfig = `
listener %s 127.0.0.1
allow_anonymous true
log_type all

connection edge
addresses %s
round_robin true
restart_timeout 1
bridge_protocol_version %s
cleansession false
try_private true
notifications true
remote_clientid edge
topic site/# both 2
`

// startBridge runs a Mosquitto that bridges to the first of nodes that it can reach.
func startBridge(t *testing.T, program, version string, nodes []*testcluster.Node) (addr string, kill func()) {
	t.Helper()
	addr = testcluster.ReserveAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	var remotes []string
	for _, n := range nodes {
		remotes = append(remotes, n.MQTT)
	}
	config := filepath.Join(t.TempDir(), "mosquitto.conf")
	check(t, os.WriteFile(config, fmt.Appendf(nil, bridgeConfig, port, strings.Join(remotes, " "), version), 0o600))
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, "-c", config)
	cmd.Stderr = &log
	check(t, cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Logf("log of Mosquitto:\n%s", &log)
		}
	})
	eventually.Check(t, func() error {
		probe, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
		if err != nil {
			return err
		}
		return probe.Close()
	})
	return addr, kill
}

func TestMosquittoBridge(t *testing.T) {
	program := needProgram(t, "mosquitto", "mosquitto", "/usr/sbin/mosquitto")
	t.Parallel()
	for _, version := range []string{"mqttv31", "mqttv311", "mqttv50"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			bridge(t, program, version)
		})
	}
}

func bridge(t *testing.T, program, version string) {
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	first, other := c.Nodes[0], c.Nodes[2]
	state := watch(t, other, bridgeState)
	inCluster := mqtttest.Connect(t, other.MQTT, mqtttest.Options{ID: "publisher"})
	inCluster.Publish(mqtttest.Retained("site/kept/before", "from before the bridge"))
	edge, killEdge := startBridge(t, program, version, c.Nodes)
	atEdge := mqtttest.Connect(t, edge, mqtttest.Options{ID: "publisher"})
	subscribe := func(addr, filter string) *mqtttest.Client {
		client := mqtttest.Connect(t, addr, mqtttest.Options{})
		client.Subscribe(packets.Subscription{Filter: filter, Qos: 2})
		return client
	}
	// Its coming also shows that the bridge has subscribed.
	subscribed := subscribe(edge, "site/kept/before")
	subscribed.ExpectPayloads("from before the bridge")
	state.ExpectPayloads("1")

	// An echo of a message would reach its own side before the answer from the other.
	subscribers := []*mqtttest.Client{subscribe(edge, "site/live"), subscribe(other.MQTT, "site/live")}
	var sent []string
	send := func(publisher *mqtttest.Client, count int) {
		t.Helper()
		payloads := numbers(len(sent) + count)[len(sent):]
		for _, payload := range payloads {
			publisher.Publish(exactlyOnce("site/live", payload))
		}
		for _, subscriber := range subscribers {
			expectAtQoS2(t, subscriber, payloads)
		}
		sent = append(sent, payloads...)
	}
	atEdge.Publish(mqtttest.Retained("site/kept/up", "from the edge"))
	inCluster.Publish(mqtttest.Retained("site/kept/down", "from the cluster"))
	send(atEdge, 10)
	send(inCluster, 10)
	send(atEdge, 1)
	send(inCluster, 1)
	for topic, value := range map[string]string{"site/kept/up": "from the edge", "site/kept/down": "from the cluster"} {
		for _, addr := range []string{edge, other.MQTT} {
			if pk := subscribe(addr, topic).Receive(); string(pk.Payload) != value || !pk.FixedHeader.Retain {
				t.Errorf("%s has %q for %s, with RETAIN %t", addr, pk.Payload, topic, pk.FixedHeader.Retain)
			}
		}
		expectLogged(t, c, map[string][]string{topic: {value}})
	}

	first.Kill()
	// Mosquitto 2.0 sends no Session Expiry Interval, so under MQTT 5 its session ends
	// with its connection, whatever cleansession says.
	if version == "mqttv50" {
		subscribed.ExpectPayloads("from before the bridge")
	}
	send(inCluster, 10)
	send(atEdge, 10)
	send(inCluster, 1)
	state.ExpectPayloads("0", "1")

	killEdge()
	state.ExpectPayloads("0")
	expectValue(t, c, bridgeState, "0")
	expectLogged(t, c, map[string][]string{"site/live": sent})
}

func expectAtQoS2(t *testing.T, subscriber *mqtttest.Client, want []string) {
	t.Helper()
	var got []string
	for range want {
		pk := subscriber.Receive()
		if got = append(got, string(pk.Payload)); pk.FixedHeader.Qos != 2 || !slices.Equal(got, want[:len(got)]) {
			t.Fatalf("received %q, the last at QoS %d, want %q at QoS 2", got, pk.FixedHeader.Qos, want)
		}
	}
}
