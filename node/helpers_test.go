package node_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/eventually"
	"github.com/braidmq/braidmq/internal/mqtttest"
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

// launch returns a node that may not be ready, and must stop without an error.
func launch(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	// Not the test's context, which would stop all of its nodes at once.
	n, err := node.Start(context.Background(), config)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func start(t *testing.T, config node.Config) *node.Node {
	t.Helper()
	n := launch(t, config)
	must(t, n.WaitReady(patiently(t)))
	return n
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

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectRefusal starts a node that must not start.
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

type answer struct {
	code   int
	header http.Header
	body   string
}

func request(t *testing.T, n *node.Node, method, route string) answer {
	t.Helper()
	r, err := http.NewRequestWithContext(patiently(t), method, "http://"+n.HTTPAddr()+route, nil)
	must(t, err)
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func get[T any](t *testing.T, n *node.Node, route string) (decoded T) {
	t.Helper()
	a := request(t, n, http.MethodGet, route)
	if a.code != http.StatusOK {
		t.Fatalf("GET %s: status %d: %s", route, a.code, a.body)
	}
	must(t, json.Unmarshal([]byte(a.body), &decoded))
	return decoded
}

func expectFailure(t *testing.T, a answer, code int, cause string) {
	t.Helper()
	var failure api.Error
	err := json.Unmarshal([]byte(a.body), &failure)
	if kind := a.header.Get("Content-Type"); err != nil || kind != "application/json" || a.code != code || !strings.Contains(failure.Cause, cause) {
		t.Errorf("got status %d, %s %q, want %d and a JSON error with %q", a.code, kind, a.body, code, cause)
	}
}
