package node_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestRestartKeepsRetainedValuesAndSessions(t *testing.T) {
	for _, modes := range [][2]node.AckMode{
		{node.AckQuorum, node.AckQuorum},
		{node.AckLocal, node.AckLocal},
		{node.AckLocal, node.AckQuorum},
	} {
		t.Run(fmt.Sprintf("%s then %s", modes[0], modes[1]), func(t *testing.T) {
			config := newConfig(t, "a")
			config.Ack = modes[0]
			n := start(t, config)
			reader := readNews(t, n)
			reader.Disconnect()
			publish(t, n, mqtttest.Message("news", "owed"), mqtttest.Retained("state", "old"), mqtttest.Retained("state", "new"))
			must(t, n.Close())

			config.Ack = modes[1]
			n = start(t, config)
			reader = mqtttest.Connect(t, n.MQTTAddr(), persistent)
			if !reader.Connack.SessionPresent {
				t.Error("the session is gone")
			}
			publish(t, n, mqtttest.Message("news", "last"))
			reader.ExpectPayloads("owed", "last")
			reader.Subscribe(mqtttest.Filter("state"))
			reader.ExpectPayloads("new")
		})
	}
}

var persistent = mqtttest.Options{ID: "reader", Persistent: true}

// readNews returns a persistent subscriber that has received one message.
func readNews(t *testing.T, n *node.Node) *mqtttest.Client {
	t.Helper()
	reader := mqtttest.Connect(t, n.MQTTAddr(), persistent)
	reader.Subscribe(mqtttest.Filter("news"))
	publish(t, n, mqtttest.Message("news", "read"))
	reader.ExpectPayloads("read")
	return reader
}

func TestCloseCommitsAConnectedClientsProgress(t *testing.T) {
	config := newConfig(t, "a")
	n := start(t, config)
	reader := readNews(t, n)
	reader.Ping()
	must(t, n.Close())

	n = start(t, config)
	publish(t, n, mqtttest.Message("news", "last"))
	mqtttest.Connect(t, n.MQTTAddr(), persistent).ExpectPayloads("last")
}

func TestEmptyNodeIDKeepsTheStoredName(t *testing.T) {
	config := newConfig(t, "not-the-host-name")
	n := start(t, config)
	before := get[api.Status](t, n, "/v1/status")
	must(t, n.Close())

	config.NodeID = ""
	after := get[api.Status](t, start(t, config), "/v1/status")
	if after.Node != before.Node || after.Generation != before.Generation || after.Incarnation == before.Incarnation {
		t.Errorf("was %+v and is %+v, want the same node and cluster in a new incarnation", before, after)
	}
}

func TestEmptyNodeIDIsTheHostNameAtFirst(t *testing.T) {
	want, err := os.Hostname()
	must(t, err)
	if got := get[api.Status](t, start(t, newConfig(t, "")), "/v1/status").Node; got != want {
		t.Errorf("the node is named %q, want %q", got, want)
	}
}

func TestFailedStartReleasesPortsAndLock(t *testing.T) {
	config := newConfig(t, "a")
	n := start(t, config)
	must(t, n.Close())
	config.MQTT, config.HTTP, config.Cluster = n.MQTTAddr(), n.HTTPAddr(), n.ClusterAddr()

	// One failure comes halfway through the ports, the other after the store is open.
	busy, misnamed := config, config
	busy.Cluster, misnamed.NodeID = holdPort(t).Addr().String(), "b"
	expectRefusal(t, busy, "choose another address with --cluster")
	expectRefusal(t, misnamed, `belongs to node "a"`)
	start(t, config)
}

func TestDataDirectoryIsLockedUnderEverySpelling(t *testing.T) {
	config := newConfig(t, "a")
	n := start(t, config)
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(config.DataDir, link))
	t.Chdir(filepath.Dir(config.DataDir))
	for _, config.DataDir = range []string{config.DataDir, filepath.Base(config.DataDir), link} {
		expectRefusal(t, config, "is locked by another braidmq")
	}
	publish(t, n, mqtttest.Message("still", "serving"))
}

func TestNodeStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	n, err := node.Start(ctx, newConfig(t, "a"))
	must(t, err)
	c := mqtttest.Connect(t, n.MQTTAddr(), mqtttest.Options{ID: "early"}) // needs no WaitReady
	cancel()
	c.ExpectClosed()
	must(t, n.Wait())
	if err := n.WaitReady(testContext(t)); err == nil || !strings.Contains(err.Error(), "stopping") {
		t.Errorf("WaitReady on a stopped node returned %v", err)
	}
}

func TestWaitReadySaysWhyItGaveUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := launchWaiting(t).WaitReady(ctx)
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "not yet joined") {
		t.Errorf("got %v, want the context's error and the node's problem", err)
	}
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	before := goroutines()

	a := start(t, newConfig(t, "a"))
	config := newConfig(t, "b")
	config.Join, config.Ack = []string{a.ClusterAddr()}, node.AckLocal
	b, waiting := start(t, config), launchWaiting(t)
	reader := mqtttest.Connect(t, a.MQTTAddr(), mqtttest.Options{ID: "reader"})
	reader.Subscribe(mqtttest.Filter("#"))
	publish(t, b, mqtttest.Message("news", "hello"))
	reader.ExpectPayloads("hello")
	// Callers that never say anything must not hold a node up.
	for _, addr := range []string{a.MQTTAddr(), a.HTTPAddr(), a.ClusterAddr(), waiting.MQTTAddr()} {
		silent, err := net.Dial("tcp", addr)
		must(t, err)
		defer silent.Close()
	}
	must(t, errors.Join(waiting.Close(), b.Close(), a.Close()))

	eventually.Check(t, func() error {
		var left []error
		for id, stack := range goroutines() {
			if _, old := before[id]; !old {
				left = append(left, errors.New(stack))
			}
		}
		return errors.Join(left...)
	})
}

// goroutines returns each goroutine's stack by its number.
func goroutines() map[string]string {
	buf := make([]byte, 4<<20)
	stacks := map[string]string{}
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		stacks[strings.Fields(stack)[1]] = stack
	}
	return stacks
}
