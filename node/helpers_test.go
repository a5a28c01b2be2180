package node_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/faults"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const anyPort = "127.0.0.1:0"

func newConfig(t *testing.T, name string) node.Config {
	return node.Config{
		NodeID:  name,
		DataDir: t.TempDir(),
		MQTT:    anyPort,
		HTTP:    anyPort,
		Cluster: anyPort,
		Logger:  slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

// launch starts a node and does not wait until it is ready. The node must stop without an error.
func launch(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	return launchOn(t, host.Real(), config)
}

func launchOn(t *testing.T, h host.Host, config node.Config) *node.Node {
	t.Helper()
	// Not the test's context, which would stop all of its nodes at once.
	n, err := node.Start(host.With(context.Background(), h), config)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func start(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	n := launch(t, config)
	must(t, n.WaitReady(testContext(t)))
	return n
}

// trio is a cluster of three voters, whose links can be cut.
type trio struct {
	nodes  []*node.Node
	faults []*faults.Injector
}

// startTrio starts three voters. The last has the mode lastAck, and the smallest origin log that is allowed.
func startTrio(t *testing.T, lastAck node.AckMode) (c trio) {
	t.Helper()
	for i, name := range []string{"a", "b", "c"} {
		config, injector := newConfig(t, name), faults.NewInjector()
		if i > 0 {
			config.Join = []string{c.nodes[0].ClusterAddr()}
		}
		if i == 2 {
			config.Ack, config.OriginLogSize = lastAck, limits.MiB
		}
		c.nodes, c.faults = append(c.nodes, launchOn(t, injector.Host(), config)), append(c.faults, injector)
		must(t, c.nodes[i].WaitReady(testContext(t)))
	}
	t.Cleanup(func() { // together, so that none waits out the loss of its quorum after another
		c.heal()
		var stopping sync.WaitGroup
		for _, n := range c.nodes {
			stopping.Go(func() { _ = n.Close() }) // launch checks the error
		}
		stopping.Wait()
	})
	eventually.Check(t, func() error {
		if members := get[api.Status](t, c.nodes[0], "/v1/status").Members; slices.ContainsFunc(members, func(m api.Member) bool { return !m.Voter }) {
			return fmt.Errorf("not all of %+v vote", members)
		}
		return nil
	})
	return c
}

func (c trio) cutOffLast() {
	last := faults.Faults{Unreachable: []string{c.nodes[2].ClusterAddr()}}
	c.faults[0].Set(last)
	c.faults[1].Set(last)
	c.faults[2].Set(faults.Faults{Unreachable: []string{c.nodes[0].ClusterAddr(), c.nodes[1].ClusterAddr()}})
}

func (c trio) heal() {
	for _, injector := range c.faults {
		injector.Set(faults.Faults{})
	}
}

// awaitQuorumOfLast waits until the last node reaches a quorum. Readiness is not enough, because an island is
// ready too.
func (c trio) awaitQuorumOfLast(t *testing.T) {
	t.Helper()
	eventually.Check(t, func() error {
		return hasStatus(request(t, c.nodes[2], http.MethodGet, "/v1/history?topic=none"), http.StatusOK)
	})
}

func awaitStatus(t *testing.T, n *node.Node, what string, holds func(api.Status) bool) (s api.Status) {
	t.Helper()
	eventually.Check(t, func() error {
		if s = get[api.Status](t, n, "/v1/status"); !holds(s) {
			return fmt.Errorf("no sign of %s in %+v", what, s)
		}
		return nil
	})
	return s
}

// launchWaiting returns a node that knows no cluster, since its only peer never answers.
func launchWaiting(t *testing.T) *node.Node {
	t.Helper()
	config := newConfig(t, "waiting")
	config.Join, config.Expect = []string{holdPort(t).Addr().String()}, 2
	return launch(t, config)
}

func holdPort(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", anyPort)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectRefusal checks that Start fails with an error that contains want.
func expectRefusal(t *testing.T, config node.Config, want string) {
	t.Helper()
	n, err := node.Start(t.Context(), config)
	if err == nil {
		t.Fatalf("the node started (and closed with %v), want an error with %q", n.Close(), want)
	}
	if !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %q, want one with %q", err, want)
	}
}

func publish(t *testing.T, n *node.Node, messages ...packets.Packet) {
	t.Helper()
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "publisher"})
	must(t, c.Stream(len(messages), 64, func(i int) packets.Packet { return messages[i] }))
	c.Disconnect()
}
