package replication_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// identity lets a test speak on the cluster port as one of its own nodes, to send
// what a shipper sends only when the network misbehaves.
type identity struct {
	Peer    member.Peer      `json:"self"`
	Cluster ident.Generation `json:"generation"`
}

func (i identity) Self() member.Peer            { return i.Peer }
func (i identity) Generation() ident.Generation { return i.Cluster }
func (identity) Addr(member.ID) string          { return "" }
func (identity) Learn(member.Peer)              {}

func identityOf(t *testing.T, n *testcluster.Node) identity {
	t.Helper()
	var id identity
	text, err := os.ReadFile(filepath.Join(n.DataDir(), "node.json"))
	if err == nil {
		err = json.Unmarshal(text, &id)
	}
	if err != nil {
		t.Fatal(err)
	}
	return id
}

var clusterKeys = sync.OnceValues(func() (*peernet.Keys, error) { return peernet.NewKeys([]string{testcluster.Key}) })

// offer forwards one command to a node, and reports whether it was committed.
func offer(t *testing.T, as identity, to *testcluster.Node, command entry.Command) bool {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	keys, err := clusterKeys()
	if err != nil {
		t.Fatal(err)
	}
	mux := peernet.Serve(listener, host.Real().Dial, keys, as, slog.New(slog.DiscardHandler))
	defer mux.Close()
	conn, err := mux.DialAddr(t.Context(), to.Cluster, "", peernet.Forward)
	if err != nil {
		t.Fatal(err)
	}
	stream := forward.Open(conn)
	defer stream.Close()
	if stream.Send(command) != nil {
		return false
	}
	_, committed := <-stream.Confirmed()
	return committed
}

func commit(t *testing.T, leader *testcluster.Node, commands ...entry.Command) {
	t.Helper()
	for _, command := range commands {
		if !offer(t, identityOf(t, leader), leader, command) {
			t.Fatalf("%s did not commit %+v", leader.Name, command)
		}
	}
}

func get[T any](t *testing.T, n *testcluster.Node, route string) T {
	t.Helper()
	answer, err := api.Get[T](t.Context(), n.URL(route))
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func awaitPosition(t *testing.T, n *testcluster.Node, want ident.Position) {
	t.Helper()
	eventually.Check(t, func() error {
		if got := get[api.Status](t, n, "/v1/status").Position; got != want {
			return fmt.Errorf("%s is at position %d, want %d", n.Name, got, want)
		}
		return nil
	})
}
