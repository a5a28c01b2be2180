package conformance

import (
	"hash/crc32"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// The protocol levels.
const (
	v31  = 3
	v311 = 4
	v5   = 5
)

var (
	all      = []byte{v31, v311, v5}
	since311 = []byte{v311, v5}
	before5  = []byte{v31, v311}
	only5    = []byte{v5}

	versionNames = map[byte]string{v31: "3.1", v311: "3.1.1", v5: "5"}
)

// fixture is one run of a test: in one version, and one placement of its clients.
type fixture struct {
	*testing.T
	version byte
	// topic is the fixture's own.
	topic string

	addrs []string
	turn  int
	// last is where each client id connected last.
	last map[string]string
}

// each runs a test in these versions and both placements, beside other tests.
func each(t *testing.T, versions []byte, test func(*fixture)) {
	t.Parallel()
	eachHeavy(t, versions, test)
}

// eachHeavy is for a test that loads the cluster. It runs before those that keep time.
// A short run has only the newest version, across nodes.
func eachHeavy(t *testing.T, versions []byte, test func(*fixture)) {
	if testing.Short() {
		versions = versions[len(versions)-1:]
	}
	for _, version := range versions {
		// The name decides who meets the leader, so that a run can be repeated.
		first := (int(crc32.ChecksumIEEE([]byte(t.Name()))>>8) + int(version)) % len(nodes)
		placements := map[string][]string{"across nodes": slices.Concat(nodes[first:], nodes[:first])}
		if !testing.Short() {
			placements["one node"] = []string{nodes[first]}
		}
		for placement, addrs := range placements {
			t.Run(versionNames[version]+" "+placement, func(t *testing.T) {
				t.Parallel()
				test(newFixture(t, version, addrs...))
			})
		}
	}
}

// cases runs each entry of a table as a test of its own.
func cases[Case any](t *testing.T, versions []byte, table map[string]Case, test func(*fixture, Case)) {
	t.Parallel()
	for name, c := range table {
		t.Run(name, func(t *testing.T) { each(t, versions, func(s *fixture) { test(s, c) }) })
	}
}

func newFixture(t *testing.T, version byte, addrs ...string) *fixture {
	return &fixture{T: t, version: version, topic: unique(), addrs: addrs, last: map[string]string{}}
}

// ownNode is for a test of a node's settings, or of its end.
func ownNode(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	n, err := startNode(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// place picks the node for a client's next connection.
func (s *fixture) place(id string) string {
	if s.turn++; s.addrs[s.turn%len(s.addrs)] == s.last[id] {
		s.turn++
	}
	s.last[id] = s.addrs[s.turn%len(s.addrs)]
	return s.last[id]
}

// transient is the options of a session that ends with its connection.
func (s *fixture) transient() mqtttest.Options {
	return mqtttest.Options{ID: unique(), Version: s.version}
}

// device is the options of a session that is kept.
func (s *fixture) device() mqtttest.Options {
	return mqtttest.Options{ID: unique(), Version: s.version, Persistent: true}
}

// open queues a CONNECT, and leaves the CONNACK to the test.
func (s *fixture) open(o mqtttest.Options) *client {
	s.Helper()
	c := &client{mqtttest.Open(s.T, s.place(o.ID), o.Version), s, o}
	c.Queue(mqtttest.ConnectPacket(o))
	return c
}

// connect starts a new session, and subscribes it to the filters.
func (s *fixture) connect(o mqtttest.Options, filters ...packets.Subscription) *client {
	s.Helper()
	c := s.enter(o, false)
	if len(filters) > 0 {
		for i, code := range c.Subscribe(filters...) {
			s.equal("the QoS granted", code, filters[i].Qos)
		}
	}
	return c
}

// resume connects to a session that must be there.
func (s *fixture) resume(o mqtttest.Options) *client {
	s.Helper()
	return s.enter(o, o.Version != v31) // 3.1 has no Session Present
}

func (s *fixture) enter(o mqtttest.Options, present bool) *client {
	s.Helper()
	c := &client{mqtttest.Connect(s.T, s.place(o.ID), o), s, o}
	s.equal("Session Present", c.Connack.SessionPresent, present)
	return c
}

// publisher is a transient client without subscriptions.
func (s *fixture) publisher() *client {
	s.Helper()
	return s.connect(s.transient())
}

// listener is a transient client that subscribes to the fixture's topic.
func (s *fixture) listener(qos byte) *client {
	s.Helper()
	return s.connect(s.transient(), filter(s.topic, qos))
}

// subscriber is a device that subscribes to the fixture's topic.
func (s *fixture) subscriber(qos byte) *client {
	s.Helper()
	return s.connect(s.device(), filter(s.topic, qos))
}

// watchWill gives o a will, and returns a function that waits for it. The cluster
// has then ended that connection.
func (s *fixture) watchWill(o *mqtttest.Options) (wait func()) {
	s.Helper()
	topic := unique()
	o.Will = new(message(topic, "gone", 1))
	watcher := s.connect(s.transient(), filter(topic, 1))
	return func() {
		s.Helper()
		watcher.ExpectPayloads("gone")
	}
}

// elapse returns once these seconds have passed by the cluster's clock.
func (s *fixture) elapse(seconds uint32) {
	s.Helper()
	o := mqtttest.Options{ID: unique(), Version: v5, Persistent: true}
	wait := s.watchWill(&o)
	o.Will.Properties.WillDelayInterval = seconds
	s.connect(o).Close()
	wait()
}

func (s *fixture) equal(what string, got, want any) {
	s.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (s *fixture) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// code is a reason code as the fixture's version has it: MQTT 5's, or else old.
func (s *fixture) code(in5, old byte) byte {
	if s.version == v5 {
		return in5
	}
	return old
}
