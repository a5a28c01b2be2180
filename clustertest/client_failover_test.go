package clustertest_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// testContext returns a context that ends after eventually.Timeout.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), eventually.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func clientConfig(t *testing.T, c *testcluster.Cluster, first *testcluster.Node) client.Cluster {
	return client.Cluster{Nodes: addressesFrom(c, first), Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func openReader(t *testing.T, config client.ReaderConfig) *client.Reader {
	t.Helper()
	r, err := client.NewReader(testContext(t), config)
	check(t, err)
	t.Cleanup(func() { _ = r.Close(t.Context()) }) // only a test that has failed leaves it open
	return r
}

// counter writes 1, 2, 3… to the topic jobs/count.
type counter struct {
	*client.Writer
	t       *testing.T
	written int
}

func openCounter(t *testing.T, cluster client.Cluster) *counter {
	t.Helper()
	w, err := client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: "counter"})
	check(t, err)
	t.Cleanup(func() { _ = w.Close(t.Context()) }) // only a test that has failed leaves it open
	return &counter{Writer: w, t: t}
}

func (w *counter) write(count int) {
	w.t.Helper()
	ctx := testContext(w.t)
	for range count {
		w.written++
		check(w.t, w.Write(ctx, client.Message{Topic: "jobs/count", Payload: []byte(strconv.Itoa(w.written))}))
	}
}

// finish checks that the log has each message once.
func (w *counter) finish(c *testcluster.Cluster) {
	w.t.Helper()
	last, err := w.Flush(testContext(w.t))
	check(w.t, err)
	check(w.t, w.Close(testContext(w.t)))
	c.AwaitSettled()
	c.AwaitEqualDigests()
	if inLog := len(logged(w.t, c.Nodes[0], "jobs/count")); int(last) != w.written || inLog != w.written {
		w.t.Errorf("the last number is %d and the log has %d messages, want %d", last, inLog, w.written)
	}
}

// countReader reads what a counter writes.
type countReader struct {
	*client.Reader
	t           *testing.T
	read        int
	uncommitted []*client.Delivery
}

func openCountReader(t *testing.T, cluster client.Cluster) *countReader {
	t.Helper()
	return &countReader{t: t, Reader: openReader(t, client.ReaderConfig{Cluster: cluster, Filters: []string{"jobs/#"}})}
}

func (r *countReader) expect(payload string) {
	r.t.Helper()
	d, err := r.Read(testContext(r.t))
	if err != nil || string(d.Payload) != payload {
		r.t.Fatalf("got %+v (%v), want message %s", d, err, payload)
	}
	r.uncommitted = append(r.uncommitted, d)
}

func (r *countReader) readUpTo(last int) {
	r.t.Helper()
	for r.read < last {
		r.read++
		r.expect(strconv.Itoa(r.read))
	}
}

// readThroughFault calls fault while messages are being written, buffered, read and committed, and then expects them
// all.
func (r *countReader) readThroughFault(w *counter, fault func()) {
	r.t.Helper()
	const burst = 1200
	w.write(burst)
	r.readUpTo(r.read + burst/4)
	half, committed, ctx := r.uncommitted[:len(r.uncommitted)/2], make(chan error, 1), testContext(r.t)
	go func() { committed <- r.Commit(ctx, half...) }()
	w.write(burst / 2)
	fault()
	w.write(burst / 2)
	r.readUpTo(w.written)
	check(r.t, <-committed)
	check(r.t, r.Commit(ctx, r.uncommitted[len(half):]...))
	r.uncommitted = nil
}

func TestWriterAndReaderPassOverAKilledNodeAndAFrozenOne(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	first := c.Leader()
	second, third := c.Running(first)[0], c.Running(first)[1]
	cluster := clientConfig(t, c, first)
	cluster.Keepalive = 2 * time.Second
	w, r := openCounter(t, cluster), openCountReader(t, cluster)

	r.readThroughFault(w, first.Kill)
	first.Start()
	c.AwaitSettled()
	// The clients may have timed out on the second node during the election, and moved to the third.
	frozen := second
	if status(t, second).Connections == 0 {
		frozen = third
	}
	var thaw func()
	r.readThroughFault(w, func() { thaw = frozen.Freeze() })
	// It wakes with their old packets in its sockets, which must come to nothing.
	r.readThroughFault(w, thaw)
	w.finish(c)
	check(t, r.Close(testContext(t)))
}

func TestWriterAndReaderLeaveAnIsland(t *testing.T) {
	t.Parallel()
	c, site, _ := startSite(t, following)
	cluster := clientConfig(t, c, site)
	cluster.Keepalive = time.Hour // the island answers pings, so it must send them away itself
	w, r := openCounter(t, cluster), openCountReader(t, cluster)

	r.readThroughFault(w, func() {
		c.Partition(site)
		awaitIsland(t, site)
		mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("jobs/site", "from the island"))
	})
	c.Heal()
	r.expect("from the island")
	awaitRejoined(t, site)
	awaitShipped(t, site)
	w.write(1) // anything that the heal has repeated would come before it
	r.readUpTo(w.written)
	w.finish(c)
	check(t, r.Close(testContext(t)))
}
