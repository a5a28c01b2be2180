package main

import (
	"net"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/node"
)

func TestHealthNeedsNoTokenAndTakesAWildcard(t *testing.T) {
	b := startBroker(t, node.Config{AdminTokenFile: secretFile(t)})
	_, port, err := net.SplitHostPort(b.HTTPAddr())
	must(t, err)
	t.Setenv("BRAIDMQ_ADMIN_TOKEN_FILE", "missing")
	for _, host := range []string{"0.0.0.0", "::", ""} {
		t.Setenv("BRAIDMQ_HTTP", net.JoinHostPort(host, port))
		braidmq(t, "health").expect(t, "ready\n")
	}
	braidmq(t, "health", "--json").expect(t, `{"ready":true}`+"\n")
}

func TestHealthSaysWhyNotAndWaits(t *testing.T) {
	t.Parallel()
	other := launch(t, node.Config{NodeID: "b", DataDir: t.TempDir(), Join: []string{deadAddress(t)}})
	first := launch(t, node.Config{NodeID: "a", DataDir: t.TempDir(), Join: []string{other.ClusterAddr()}, Expect: 2})
	waiting := startCommand(t, "health", "--http", first.HTTPAddr(), "--wait", "5m")
	o := braidmq(t, "health", "--http", first.HTTPAddr(), "--json", "--wait", "1ms")
	o.expectOneLine(t, "not ready", "not yet joined")
	if !strings.HasPrefix(o.stdout, `{"ready":false,"problem":"not ready: `) {
		t.Errorf("printed %q", o.stdout)
	}
	launch(t, node.Config{NodeID: "c", DataDir: t.TempDir(), Join: []string{first.ClusterAddr()}, Expect: 2})
	waiting.stdout.await(t, "ready\n")
}
