package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"

	"github.com/braidmq/braidmq/node"
)

// A durable broker inside a program. Any MQTT client can connect to MQTTAddr.
func Example() {
	dir, err := os.MkdirTemp("", "braidmq-example-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	broker, err := node.Start(ctx, node.Config{
		NodeID:  "embedded",
		DataDir: dir,
		MQTT:    "127.0.0.1:0", // port 0 picks a free port
		HTTP:    "127.0.0.1:0",
		Cluster: "127.0.0.1:0",
		Logger:  slog.New(slog.DiscardHandler),
	})
	if err != nil {
		panic(err)
	}
	if err := broker.WaitReady(ctx); err != nil {
		panic(err)
	}
	printStatus(broker)
	fmt.Println("closed:", broker.Close())
	// Output:
	// embedded: ready true, leader embedded, members 1
	// closed: <nil>
}

// A node without Join founds a cluster, and others join it by its ClusterAddr.
func ExampleStart_cluster() {
	dir, err := os.MkdirTemp("", "braidmq-example-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	var peers []string
	for _, name := range []string{"a", "b"} {
		broker, err := node.Start(ctx, node.Config{
			NodeID:  name,
			DataDir: filepath.Join(dir, name),
			MQTT:    "127.0.0.1:0",
			HTTP:    "127.0.0.1:0",
			Cluster: "127.0.0.1:0",
			Join:    peers,
			Logger:  slog.New(slog.DiscardHandler),
		})
		if err != nil {
			panic(err)
		}
		defer broker.Close()
		if err := broker.WaitReady(ctx); err != nil {
			panic(err)
		}
		printStatus(broker)
		peers = append(peers, broker.ClusterAddr())
	}
	// Output:
	// a: ready true, leader a, members 1
	// b: ready true, leader a, members 2
}

func printStatus(broker *node.Node) {
	response, err := http.Get("http://" + broker.HTTPAddr() + "/v1/status")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	var status struct {
		Node, Leader string
		Ready        bool
		Members      []struct{ Node string }
	}
	if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
		panic(err)
	}
	fmt.Printf("%s: ready %t, leader %s, members %d\n", status.Node, status.Ready, status.Leader, len(status.Members))
}
