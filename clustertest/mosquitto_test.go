package clustertest_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// needProgram returns the first of paths that is a program from a Debian package.
func needProgram(t *testing.T, debian string, paths ...string) string {
	t.Helper()
	for _, path := range paths {
		if found, err := exec.LookPath(path); err == nil {
			return found
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing, and this test must run in CI", paths[0])
	}
	t.Skipf("needs %s (Debian: apt-get install %s)", paths[0], debian)
	return ""
}

func needMosquitto(t *testing.T) {
	t.Helper()
	needProgram(t, "mosquitto-clients", "mosquitto_pub")
	needProgram(t, "mosquitto-clients", "mosquitto_sub")
	needProgram(t, "coreutils", "stdbuf")
}

// mosquitto is one of Mosquitto's clients, at QoS 1, writing each line as it comes.
func mosquitto(t *testing.T, program string, n *testcluster.Node, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*eventually.Timeout)
	t.Cleanup(cancel)
	host, port, _ := net.SplitHostPort(n.MQTT)
	cmd := exec.CommandContext(ctx, "stdbuf", append([]string{"-oL", program, "-h", host, "-p", port, "-q", "1"}, args...)...)
	cmd.Stderr = t.Output()
	return cmd
}

func lines(t *testing.T, cmd *exec.Cmd) []string {
	t.Helper()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return strings.Split(strings.TrimSuffix(string(output), "\n"), "\n")
}

// This test is not parallel, because its load would take the processor from the other tests' clusters.
func TestOfflineSubscriberGetsEverythingAfterTheLeaderIsKilledAndWiped(t *testing.T) {
	needMosquitto(t)
	const perPublisher = 50_000
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	followers := c.Running(leader)
	session := []string{"-c", "-i", "backend", "-t", "fleet/#"}
	lines(t, mosquitto(t, "mosquitto_sub", leader, append(session, "-E")...))

	var numbers strings.Builder
	for i := range perPublisher {
		fmt.Fprintln(&numbers, i)
	}
	var publishers errgroup.Group
	for i, n := range []*testcluster.Node{leader, followers[0]} {
		pub := mosquitto(t, "mosquitto_pub", n, "-V", []string{"311", "5"}[i], "-t", "fleet/"+n.Name, "-l")
		pub.Stdin = strings.NewReader(numbers.String())
		publishers.Go(pub.Run)
	}
	if err := publishers.Wait(); err != nil {
		t.Fatal(err)
	}
	leader.Kill()
	leader.Wipe()

	next := map[string]int{}
	for _, line := range lines(t, mosquitto(t, "mosquitto_sub", followers[1], append(session, "-v", "-C", strconv.Itoa(2*perPublisher))...)) {
		topic, payload, _ := strings.Cut(line, " ")
		if payload != strconv.Itoa(next[topic]) {
			t.Fatalf("got %q, want number %d", line, next[topic])
		}
		next[topic]++
	}
	if diff := cmp.Diff(map[string]int{"fleet/" + leader.Name: perPublisher, "fleet/" + followers[0].Name: perPublisher}, next); diff != "" {
		t.Fatalf("messages per publisher (-want +got):\n%s", diff)
	}

	leader.Start()
	c.AwaitSettled()
	c.AwaitEqualDigests()
	if s := status(t, leader); s.SnapshotsInstalled == 0 || s.Position != 2*perPublisher {
		t.Errorf("the wiped node installed %d snapshots and is at position %d", s.SnapshotsInstalled, s.Position)
	}
	for _, o := range get[api.Origins](t, leader, "/v1/origins").Origins {
		if former := o.Node == leader.Name && o.Incarnation != status(t, leader).Incarnation; o.Sealed != former {
			t.Errorf("only the wiped node's former origin should be sealed: %+v", o)
		}
	}
}

func TestLateMessagesFromACutOffNodeAreDeliveredOnceAndNeverWin(t *testing.T) {
	t.Parallel()
	needMosquitto(t)
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", "local"}, Faults: true})
	site, majority := c.Nodes[0], c.Nodes[1]
	const topic = "plant/valve"
	session := []string{"-c", "-i", "historian", "-t", "plant/#"}
	lines(t, mosquitto(t, "mosquitto_sub", majority, append(session, "-E")...))
	retained, plain := startPublisher(t, site, "-t", topic, "-r"), startPublisher(t, site, "-t", topic)
	retained.publish("before")
	awaitStatus(t, majority, "the first message", func(s api.Status) bool { return s.Position == 1 })

	c.Partition(site)
	retained.publish("late put 1")
	plain.publish("late plain 1")
	awaitIsland(t, site)
	retained.publish("late put 2")
	plain.publish("late plain 2")
	c.Leader(site)
	lines(t, mosquitto(t, "mosquitto_pub", majority, "-t", topic, "-r", "-m", "newer"))
	awaitStatus(t, majority, "the newer value", func(s api.Status) bool { return s.Position == 2 })

	retained.stop()
	plain.stop()
	site.Kill()
	site.Start()
	c.Heal()
	c.AwaitSettled()
	expectValue(t, c, topic, "newer")

	// The subscriber gets its backlog in commit order, then the value since it subscribes again.
	got := lines(t, mosquitto(t, "mosquitto_sub", site, append(session, "-F", "%r %p", "-C", "7")...))
	want := []string{"0 before", "0 newer", "0 late put 1", "0 late plain 1", "0 late put 2", "0 late plain 2", "1 newer"}
	if !slices.Equal(got, want) {
		t.Errorf("the subscriber got %q, want %q", got, want)
	}

	for _, n := range c.Nodes {
		var history []string
		for _, m := range get[api.History](t, n, "/v1/history?topic="+topic).Messages {
			history = append(history, fmt.Sprintf("%s: %t", m.Payload, m.Late))
		}
		want := []string{"before: false", "late put 1: true", "late plain 1: true", "late put 2: true", "late plain 2: true", "newer: false"}
		if !slices.Equal(history, want) {
			t.Errorf("%s has history %q, want %q", n.Name, history, want)
		}
	}
}
