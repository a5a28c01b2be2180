package clustertest_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

func get[T any](t testing.TB, n *testcluster.Node, route string) T {
	t.Helper()
	answer, err := api.Get[T](t.Context(), n.URL(route))
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func status(t testing.TB, n *testcluster.Node) api.Status {
	t.Helper()
	return get[api.Status](t, n, "/v1/status")
}

// awaitStatus waits until holds is true of the node's status.
func awaitStatus(t testing.TB, n *testcluster.Node, what string, holds func(api.Status) bool) {
	t.Helper()
	eventually.Check(t, func() error {
		if s := status(t, n); !holds(s) {
			return fmt.Errorf("%s: want %s, have %+v", n.Name, what, s)
		}
		return nil
	})
}

func fetch(t testing.TB, n *testcluster.Node, route string) (code int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, n.URL(route), nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// expectValue checks a topic's retained value on every running node.
func expectValue(t testing.TB, c *testcluster.Cluster, topic, want string) {
	t.Helper()
	c.AwaitEqualDigests()
	for _, n := range c.Running() {
		if code, got := fetch(t, n, "/v1/record?topic="+url.QueryEscape(topic)); code != http.StatusOK || got != want {
			t.Errorf("%s has value %q (status %d) for %s, want %q", n.Name, got, code, topic, want)
		}
	}
}

// logged is the payloads of a topic, in version order.
func logged(t testing.TB, n *testcluster.Node, topic string) (payloads []string) {
	t.Helper()
	for page := (api.History{Next: "earliest"}); page.Next != ""; {
		page = get[api.History](t, n, "/v1/history?"+url.Values{"topic": {topic}, "from": {page.Next}}.Encode())
		for _, m := range page.Messages {
			payloads = append(payloads, string(m.Payload))
		}
	}
	return payloads
}

// expectLogged checks all that each topic has been sent, on every running node.
func expectLogged(t testing.TB, c *testcluster.Cluster, want map[string][]string) {
	t.Helper()
	c.AwaitEqualDigests()
	for _, n := range c.Running() {
		for topic, payloads := range want {
			if got := logged(t, n, topic); !slices.Equal(got, payloads) {
				t.Errorf("%s has logged %q for %s, want %q", n.Name, got, topic, payloads)
			}
		}
	}
}

// role picks a node by its part in Raft.
type role string

const (
	leading   role = "leader"
	following role = "follower"
)

func (r role) in(c *testcluster.Cluster) *testcluster.Node {
	if r == leading {
		return c.Leader()
	}
	return c.Running(c.Leader())[0]
}

// inEachAckMode runs test in parallel on a cluster of three for each --ack.
func inEachAckMode(t *testing.T, test func(*testing.T, *testcluster.Cluster)) {
	t.Parallel()
	for _, ack := range []string{"quorum", "local"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			test(t, testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", ack}, Faults: true}))
		})
	}
}

func resume(t testing.TB, n *testcluster.Node, options mqtttest.Options) *mqtttest.Client {
	t.Helper()
	client := mqtttest.Connect(t, n.MQTT, options)
	if !client.Connack.SessionPresent {
		t.Fatalf("%s has no session for %s", n.Name, options.ID)
	}
	return client
}

func exactlyOnce(topic, payload string) packets.Packet {
	return mqtttest.AtQoS2(mqtttest.Message(topic, payload))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorUnless(holds bool, problem string) error {
	if holds {
		return nil
	}
	return errors.New(problem)
}

// expectNumbered checks that each topic's payloads are 0, 1, 2… and as many as were sent.
func expectNumbered(t testing.TB, who string, got []packets.Packet, sent map[string]int) {
	t.Helper()
	next := map[string]int{}
	for _, pk := range got {
		if string(pk.Payload) != strconv.Itoa(next[pk.TopicName]) {
			t.Fatalf("%s got %s on %s, want %d", who, pk.Payload, pk.TopicName, next[pk.TopicName])
		}
		next[pk.TopicName]++
	}
	if !maps.Equal(next, sent) {
		t.Fatalf("%s got %v messages, want %v", who, next, sent)
	}
}

func byNumber(a, b packets.Packet) int {
	return cmp.Or(cmp.Compare(len(a.Payload), len(b.Payload)), slices.Compare(a.Payload, b.Payload))
}

func awaitLength(t testing.TB, length func() int, want int) {
	t.Helper()
	eventually.Check(t, func() error {
		got := length()
		return errorUnless(got >= want, fmt.Sprintf("%d messages have come of %d", got, want))
	})
}
