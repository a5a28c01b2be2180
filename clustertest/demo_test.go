package clustertest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// demoCommand runs outside the checkout, beside a setting of the user's that would stop a node.
func demoCommand(t *testing.T, port string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), testcluster.Binary(t), "demo", "--json", "--port", port)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "TMPDIR="+cmd.Dir, "BRAIDMQ_PASSWORD_FILE=missing")
	return cmd
}

func startDemo(t *testing.T) (*exec.Cmd, demoAddresses) {
	t.Helper()
	_, port, _ := net.SplitHostPort(testcluster.ReserveAddrs(t, demoPorts)[0])
	cmd := demoCommand(t, port)
	cmd.Stderr = t.Output()
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt) // the test may have ended it
		_ = cmd.Wait()
	})
	var addresses demoAddresses
	check(t, json.NewDecoder(output).Decode(&addresses))
	return cmd, addresses
}

func awaitNoNodes(t *testing.T, addresses demoAddresses) {
	t.Helper()
	for _, n := range addresses.Nodes {
		eventually.Check(t, func() error {
			free, err := net.Listen("tcp", n.MQTT)
			if err != nil {
				return err
			}
			return free.Close()
		})
	}
}

func TestDemoShowsSessionsMoveAndLateMessagesArrive(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	cmd, addresses := startDemo(t)
	b.Open(addresses.Dashboard)
	b.Expect("[data-node=n1]", "ready", "truck-1", "truck-4", "gateway-1")
	b.Expect("main tr", "n3", "ready")

	b.Click("[data-node=n1] button", "Kill")
	b.Expect(".story", "truck-1 moved from n1", "with its session")
	b.Click(".devices a", "truck-1")
	b.Expect(".detail", "truck-1")
	eventually.Check(t, func() error {
		shown := b.Texts(".detail")[0]
		return errorUnless(strings.Contains(shown, "On n2 since") || strings.Contains(shown, "On n3 since"), "its session has not moved: "+shown)
	})
	screenshot(b, "sessions")
	b.Click("[data-node=n1] button", "Start")
	b.Expect("[data-node=n1]", "ready", "gateway-1")

	b.Click("nav a", "Cluster")
	b.Click("[data-node=n3] button", "Cut off")
	b.Expect("[data-node=n3]", "island", "gateway-3")
	b.Expect("main tr", "n3", "silent", "may be an island")
	screenshot(b, "cluster")
	b.Click("[data-node=n3] button", "Heal")
	b.Click("[data-node=n2] a", "yard/forklift/position")
	b.Expect(".detail tr", "n3", "late", "superseded", "gateway-3")
	if *screenshots != "" {
		b.Type("[name=search]", "fleet/")
		b.Click(".branch", "truck-1")
		b.Expect(".leaf", "status")
	}
	screenshot(b, "topics")
	expectLateBelowTheValue(t, b)
	b.Open(addresses.Dashboard + "#groups?open=$share/billing/fleet/%2B/position")
	b.Expect(".detail tr", "billing-2")
	screenshot(b, "groups")

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, addresses.Dashboard+"demo/n2/kill", nil)
	check(t, err)
	request.Header.Set("Origin", "https://other.example")
	response, err := http.DefaultClient.Do(request)
	if check(t, err); response.Body.Close() != nil || response.StatusCode != http.StatusForbidden {
		t.Errorf("another site's page gets status %d", response.StatusCode)
	}

	check(t, cmd.Process.Signal(os.Interrupt))
	check(t, cmd.Wait())
	awaitNoNodes(t, addresses)
	if left, err := os.ReadDir(cmd.Dir); err != nil || len(left) > 0 {
		t.Errorf("the demo has left %v: %v", left, err)
	}
	b.Expect("aside .problem", "The demo has ended")
}

// expectLateBelowTheValue checks that a message which was logged after newer ones is shown among the older.
func expectLateBelowTheValue(t *testing.T, b *browser) {
	t.Helper()
	var rows []string
	eventually.Check(t, func() error { // the value and the history are two requests
		rows = b.Texts(".detail tbody tr")
		return errorUnless(strings.Contains(rows[0], "the value"), "the newest message is not marked as the value")
	})
	position := func(row string) (p int) {
		_, err := fmt.Sscan(strings.ReplaceAll(row, ",", ""), &p)
		check(t, err)
		return p
	}
	late := slices.IndexFunc(rows, func(row string) bool { return strings.Contains(row, "late") })
	if late < 1 || !slices.ContainsFunc(rows[:late], func(row string) bool { return position(row) < position(rows[late]) }) {
		t.Errorf("the history is %q", rows)
	}
}

func TestDemoNamesABusyPortAndItsNodesEndWithIt(t *testing.T) {
	t.Parallel()
	cmd, addresses := startDemo(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if status, err := api.Get[api.Status](ctx, "http://"+addresses.Nodes[2].HTTP+"/v1/status"); err != nil || len(status.Members) != 3 {
		t.Fatalf("the third node has %+v: %v", status.Members, err)
	}
	output, err := demoCommand(t, cmd.Args[len(cmd.Args)-1]).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "already in use") || !strings.Contains(string(output), "--port") {
		t.Errorf("a second demo says %q: %v", output, err)
	}
	check(t, cmd.Process.Kill())
	awaitNoNodes(t, addresses)
}

// demoPorts is how many ports in a row a demo takes: the dashboard's, and three for each node.
const demoPorts = 10

// demoAddresses is what braidmq demo --json prints.
type demoAddresses struct {
	Dashboard, Data string
	Nodes           []struct{ Node, MQTT, HTTP, Cluster string }
}
