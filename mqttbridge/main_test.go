// A test that checks a rule of MQTT is named by its section or clause in MQTT 5.0.

package mqttbridge_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/eventually"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/internal/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const (
	v31  = 3
	v311 = 4
	v5   = 5

	maxPacketSize = limits.MiB
)

// nodes are the MQTT addresses of the cluster that the tests share. They keep
// apart by taking topics and client ids from unique.
var nodes [3]string

func TestMain(m *testing.M) {
	if err := withCluster(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withCluster(m *testing.M) error {
	dir, err := os.MkdirTemp("", "mqttbridge")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var join []string
	for i := range nodes {
		name := "n" + strconv.Itoa(i)
		n, err := startNode(node.Config{NodeID: name, DataDir: dir + "/" + name, Join: join})
		if err != nil {
			return err
		}
		defer n.Close()
		nodes[i], join = n.MQTTAddr(), append(join, n.ClusterAddr())
	}
	m.Run()
	return nil
}

func startNode(config node.Config) (*node.Node, error) {
	const anyPort = "127.0.0.1:0"
	config.MQTT, config.HTTP, config.Cluster = anyPort, anyPort, anyPort
	config.MaxPacketSize, config.Logger = maxPacketSize, slog.New(slog.DiscardHandler)
	n, err := node.Start(context.Background(), config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), eventually.Patience)
	defer cancel()
	if err := n.WaitReady(ctx); err != nil {
		_ = n.Close()
		return nil, err
	}
	return n, nil
}

var names atomic.Uint64

// unique is a name that no other test has, fit for a topic level or a client id.
func unique() string { return "u" + strconv.FormatUint(names.Add(1), 10) }

func eachVersion(t *testing.T, test func(t *testing.T, version byte)) {
	t.Run("3.1.1", func(t *testing.T) { test(t, v311) })
	t.Run("5", func(t *testing.T) { test(t, v5) })
}

// visitor connects to a node with a session that ends with the connection.
func visitor(t *testing.T, node int, version byte) *mqtttest.Client {
	t.Helper()
	return mqtttest.Connect(t, nodes[node], mqtttest.Options{ID: unique(), Version: version})
}

// device is the options of a new persistent session.
func device(version byte) mqtttest.Options {
	return mqtttest.Options{ID: unique(), Version: version, Persistent: true}
}

func resume(t *testing.T, addr string, o mqtttest.Options) *mqtttest.Client {
	t.Helper()
	c := mqtttest.Connect(t, addr, o)
	if !c.Connack.SessionPresent {
		t.Fatalf("the session of %s is gone", o.ID)
	}
	return c
}

// publish sends the payloads to one topic at QoS 1.
func publish(t *testing.T, c *mqtttest.Client, topic string, payloads ...string) {
	t.Helper()
	for _, payload := range payloads {
		c.Publish(mqtttest.Message(topic, payload))
	}
}

// seen is a delivery in the form that tests compare.
type seen struct {
	Payload     string
	QoS         byte
	Retain, Dup bool
}

// expect reads the next deliveries, and does not acknowledge them.
func expect(t *testing.T, c *mqtttest.Client, want ...seen) []packets.Packet {
	t.Helper()
	deliveries := make([]packets.Packet, len(want))
	for i := range want {
		pk := c.Expect(packets.Publish)
		h := pk.FixedHeader
		if got := (seen{string(pk.Payload), h.Qos, h.Retain, h.Dup}); got != want[i] {
			t.Fatalf("delivery %d on %s is %+v, want %+v", i, pk.TopicName, got, want[i])
		}
		deliveries[i] = pk
	}
	return deliveries
}

// expectEnd checks that the broker closes the connection with nothing but its
// reason, which only MQTT 5 has a packet for.
func expectEnd(t *testing.T, c *mqtttest.Client, version, code byte) {
	t.Helper()
	var got, want []string
	for _, pk := range c.ExpectClosed() {
		got = append(got, fmt.Sprintf("%s %#x", packets.PacketNames[pk.FixedHeader.Type], pk.ReasonCode))
	}
	if version == v5 {
		want = []string{fmt.Sprintf("Disconnect %#x", code)}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("the connection ended with %q, want %q", got, want)
	}
}
