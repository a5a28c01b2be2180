package clustertest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"

	"github.com/braidmq/braidmq/clustertest"
	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/eventually"
)

func TestMain(m *testing.M) { clustertest.Main(m) }

func get[T any](t testing.TB, n *clustertest.Node, route string) T {
	t.Helper()
	answer, err := api.Get[T](t.Context(), n.URL(route))
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func status(t testing.TB, n *clustertest.Node) api.Status {
	t.Helper()
	return get[api.Status](t, n, "/v1/status")
}

// awaitStatus waits until holds is true of the node's status.
func awaitStatus(t testing.TB, n *clustertest.Node, what string, holds func(api.Status) bool) {
	t.Helper()
	eventually.Check(t, func() error {
		if s := status(t, n); !holds(s) {
			return fmt.Errorf("%s: want %s, have %+v", n.Name, what, s)
		}
		return nil
	})
}

func fetch(t testing.TB, n *clustertest.Node, route string) (code int, body string) {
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
func expectValue(t testing.TB, c *clustertest.Cluster, topic, want string) {
	t.Helper()
	c.AwaitEqualDigests()
	for _, n := range c.Running() {
		if code, got := fetch(t, n, "/v1/record?topic="+url.QueryEscape(topic)); code != http.StatusOK || got != want {
			t.Errorf("%s has value %q (status %d) for %s, want %q", n.Name, got, code, topic, want)
		}
	}
}
