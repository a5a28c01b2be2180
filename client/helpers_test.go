package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

const (
	anyPort   = "127.0.0.1:0"
	packetMax = 128 * limits.KiB
)

var discardLogger = slog.New(slog.DiscardHandler)

// shared is the node of every test that needs no settings of its own. The first starts it.
var shared struct {
	sync.Once
	node *node.Node
	dir  string
	err  error
}

func TestMain(m *testing.M) {
	defer mqtttest.UseTempConfigDir()()
	m.Run()
	if shared.node != nil {
		if err := errors.Join(shared.node.Close(), os.RemoveAll(shared.dir)); err != nil {
			panic(err)
		}
	}
}

func launch(config node.Config) (*node.Node, error) {
	config.NodeID, config.MQTT, config.HTTP, config.Cluster, config.Logger = "a", anyPort, anyPort, anyPort, discardLogger
	return node.Start(context.Background(), config)
}

// fixture gives one test its own topic on a node, and helpers to write and read that topic.
type fixture struct {
	*testing.T
	ctx context.Context
	// ended is a context that has ended.
	ended context.Context
	addr  string
	topic string
}

func fixtureAt(t *testing.T, addr string) fixture {
	ctx, cancel := context.WithTimeout(context.Background(), eventually.Timeout)
	t.Cleanup(cancel)
	ended, end := context.WithCancel(ctx)
	end()
	return fixture{T: t, ctx: ctx, ended: ended, addr: addr, topic: mqtttest.Unique()}
}

func sharedAddr(t *testing.T) string {
	shared.Do(func() {
		if shared.dir, shared.err = os.MkdirTemp("", "braidmq-client-"); shared.err == nil {
			shared.node, shared.err = launch(node.Config{DataDir: shared.dir, MaxPacketSize: packetMax})
		}
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.node.MQTTAddr()
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixtureAt(t, sharedAddr(t))
}

func ownNode(t *testing.T, config node.Config) *node.Node {
	config.DataDir = t.TempDir()
	n, err := launch(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

func (s fixture) must(err error) {
	s.Helper()
	s.is(err, nil)
}

func (s fixture) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
}

func as[E error](s fixture, err error) E {
	s.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		s.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

func (s fixture) equal(what string, got, want any) {
	s.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		s.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (s fixture) await(what string, holds func() bool) {
	s.Helper()
	eventually.Check(s, func() error {
		if !holds() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

// briefly returns a context with a short timeout, for a call that must block. A slow machine cannot make such a test
// fail.
func (s fixture) briefly() context.Context {
	ctx, cancel := context.WithTimeout(s.ctx, 10*time.Millisecond)
	s.Cleanup(cancel)
	return ctx
}

// cluster fills in the settings that a test has left out. The keepalive is too long to end any connection.
func (s fixture) cluster(c client.Cluster) client.Cluster {
	if c.Nodes == nil {
		c.Nodes = []string{s.addr}
	}
	if c.Keepalive == 0 {
		c.Keepalive = time.Hour
	}
	if c.Logger == nil {
		c.Logger = discardLogger
	}
	return c
}

func (s fixture) writer(config client.WriterConfig) *client.Writer {
	s.Helper()
	config.Cluster = s.cluster(config.Cluster)
	w, err := client.NewWriter(config)
	s.must(err)
	s.Cleanup(func() { _ = w.Close(s.ended) })
	return w
}

func (s fixture) tryReader(config client.ReaderConfig) (*client.Reader, error) {
	if config.Cluster = s.cluster(config.Cluster); config.Filters == nil {
		config.Filters = []string{s.topic + "/#"}
	}
	r, err := client.NewReader(s.ctx, config)
	if err == nil {
		s.Cleanup(func() { _ = r.Close(s.ended) })
	}
	return r, err
}

func (s fixture) reader(config client.ReaderConfig) *client.Reader {
	s.Helper()
	r, err := s.tryReader(config)
	s.must(err)
	return r
}

func (s fixture) message(payload string) client.Message {
	return client.Message{Topic: s.topic, Payload: []byte(payload)}
}

func (s fixture) write(w *client.Writer, payloads ...string) {
	s.Helper()
	for _, payload := range payloads {
		s.must(w.Write(s.ctx, s.message(payload)))
	}
}

func (s fixture) flush(w *client.Writer, want uint64) {
	s.Helper()
	last, err := w.Flush(s.ctx)
	s.must(err)
	s.equal("the last number", last, want)
}

func (s fixture) send(messages ...client.Message) {
	s.Helper()
	w := s.writer(client.WriterConfig{})
	for _, m := range messages {
		s.must(w.Write(s.ctx, m))
	}
	s.must(w.Close(s.ctx))
}

func (s fixture) publish(payloads ...string) {
	s.Helper()
	w := s.writer(client.WriterConfig{})
	s.write(w, payloads...)
	s.must(w.Close(s.ctx))
}

func (s fixture) take(r *client.Reader, n int) (taken []*client.Delivery) {
	s.Helper()
	for len(taken) < n {
		batch, err := r.ReadBatch(s.ctx, n-len(taken))
		s.must(err)
		taken = append(taken, batch...)
	}
	return taken
}

func payloads(deliveries []*client.Delivery) (texts []string) {
	for _, d := range deliveries {
		texts = append(texts, string(d.Payload))
	}
	return texts
}

func (s fixture) expect(r *client.Reader, want ...string) []*client.Delivery {
	s.Helper()
	taken := s.take(r, len(want))
	s.equal("read", payloads(taken), want)
	return taken
}

// expectOnly reads up to a marker, to show that nothing else comes. It commits just that.
func (s fixture) expectOnly(r *client.Reader, want ...string) {
	s.Helper()
	s.publish("marker")
	taken := s.expect(r, append(want, "marker")...)
	s.must(r.Commit(s.ctx, taken[len(want)]))
}

// logged checks all that the topic has, each as number:payload.
func (s fixture) logged(want ...string) {
	s.Helper()
	s.publish("marker")
	var got []string
	r := s.reader(client.ReaderConfig{From: "earliest"})
	for d := s.take(r, 1)[0]; string(d.Payload) != "marker"; d = s.take(r, 1)[0] {
		got = append(got, fmt.Sprintf("%d:%s", d.Seq, d.Payload))
	}
	s.equal("the log", got, want)
}
