package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/node"
)

// A named session gets what was written while it was away, until it commits that.
func Example() {
	ctx := context.Background()
	cluster, stop := exampleCluster()
	defer stop()
	billing := client.ReaderConfig{Cluster: cluster, Filters: []string{"orders/#"}, Session: "billing"}
	orPanic(valueOrPanic(client.NewReader(ctx, billing)).Close(ctx))

	w := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: "shop"}))
	for _, order := range []string{"tea", "milk"} {
		orPanic(w.Write(ctx, client.Message{Topic: "orders/new", Payload: []byte(order)}))
	}
	orPanic(w.Close(ctx))

	for run := 1; run <= 2; run++ {
		r := valueOrPanic(client.NewReader(ctx, billing))
		d := valueOrPanic(r.Read(ctx))
		fmt.Printf("run %d bills for %s\n", run, d.Payload)
		orPanic(r.Commit(ctx, d))
		orPanic(r.Close(ctx))
	}
	// Output:
	// run 1 bills for tea
	// run 2 bills for milk
}

// A program that numbers its own messages can start again from the top after a crash.
func ExampleWriter_WriteNumbered() {
	ctx := context.Background()
	cluster, stop := exampleCluster()
	defer stop()

	rows := []string{"a", "b", "c"}
	for _, reached := range []int{2, 3} { // the first run gets only so far
		w := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: "import"}))
		for i, row := range rows[:reached] {
			orPanic(w.WriteNumbered(ctx, uint64(i+1), client.Message{Topic: "rows", Payload: []byte(row)}))
		}
		fmt.Println("written through", valueOrPanic(w.Flush(ctx)))
		orPanic(w.Close(ctx))
	}

	r := valueOrPanic(client.NewReader(ctx, client.ReaderConfig{Cluster: cluster, Filters: []string{"rows"}, From: "earliest"}))
	for range rows {
		d := valueOrPanic(r.Read(ctx))
		fmt.Printf("%d %s\n", d.Seq, d.Payload)
	}
	orPanic(r.Close(ctx))
	// Output:
	// written through 2
	// written through 3
	// 1 a
	// 2 b
	// 3 c
}

// A Writer that has been replaced hands back what it could not write.
func ExampleWriteError() {
	ctx := context.Background()
	cluster, stop := exampleCluster()
	defer stop()

	old := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: "meter"}))
	valueOrPanic(old.Flush(ctx))
	replacement := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: "meter"}))
	orPanic(replacement.Write(ctx, client.Message{Topic: "kwh", Payload: []byte("41")}))
	orPanic(replacement.Close(ctx))

	orPanic(old.Write(ctx, client.Message{Topic: "kwh", Payload: []byte("40")}))
	if failure, ok := errors.AsType[*client.WriteError](old.Close(ctx)); ok {
		fmt.Println(failure.Cause)
		fmt.Printf("%d in doubt; not written: %s\n", len(failure.InDoubt), failure.Unwritten[0].Payload)
	}
	// Output:
	// another instance has written under this producer id
	// 0 in doubt; not written: 40
}

// A group's member that keeps its place beside its results does no job twice, even if it
// stops between storing a result and committing its message.
func ExampleReaderConfig_ownDatabase() {
	ctx := context.Background()
	cluster, stop := exampleCluster()
	defer stop()

	var tokens [256]string // a table in the program's database, by lane
	work := func(commit bool, jobs ...string) {
		stored := tokens
		r := valueOrPanic(client.NewReader(ctx, client.ReaderConfig{
			Cluster: cluster, Filters: []string{"jobs"}, Group: "workers", Ordered: true,
			OnStart: func(_ context.Context, grant client.Grant) (string, error) { return stored[grant.Lane], nil },
		}))
		w := valueOrPanic(client.NewWriter(client.WriterConfig{Cluster: cluster}))
		for _, job := range jobs {
			orPanic(w.Write(ctx, client.Message{Topic: "jobs", Payload: []byte(job)}))
		}
		orPanic(w.Close(ctx))

		d := valueOrPanic(r.Read(ctx))
		fmt.Printf("done: %s\n", d.Payload)
		tokens[d.Lane] = d.Token // in one transaction with the job's result
		if commit {
			orPanic(r.Commit(ctx, d))
		}
		orPanic(r.Close(ctx))
	}
	work(false, "wash", "dry")
	work(true)
	// Output:
	// done: wash
	// done: dry
}

// exampleCluster stands in for client.Cluster{Nodes: []string{"10.0.0.1:1883", "10.0.0.2:1883"}}.
func exampleCluster() (_ client.Cluster, stop func()) {
	const free = "127.0.0.1:0"
	ctx, quiet := context.Background(), slog.New(slog.DiscardHandler)
	dir := valueOrPanic(os.MkdirTemp("", "braidmq-example-"))
	broker := valueOrPanic(node.Start(ctx, node.Config{NodeID: "example", DataDir: dir, MQTT: free, HTTP: free, Cluster: free, Logger: quiet}))
	orPanic(broker.WaitReady(ctx))
	return client.Cluster{Nodes: []string{broker.MQTTAddr()}, Logger: quiet}, func() { orPanic(errors.Join(broker.Close(), os.RemoveAll(dir))) }
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}

func valueOrPanic[T any](value T, err error) T {
	orPanic(err)
	return value
}
