package clustertest_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

func groupConfig(t *testing.T, c *testcluster.Cluster, first *testcluster.Node) client.ReaderConfig {
	return client.ReaderConfig{Cluster: clientConfig(t, c, first), Filters: []string{"jobs/#"}, Group: "workers"}
}

// database stores each lane's token together with the work. It never looks at what a message
// says, so only the tokens can keep one from being processed twice.
type database struct {
	mu        sync.Mutex
	tokens    map[int]string
	grants    map[int]uint64
	processed *messageCounts[string]
}

func (db *database) claim(g client.Grant) (token string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.grants[g.Lane] = max(db.grants[g.Lane], g.Number)
	return db.tokens[g.Lane]
}

// process refuses work that has outlasted its grant.
func (db *database) process(d *client.Delivery) (done bool) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if done = db.grants[d.Lane] == d.GrantNumber; done {
		db.tokens[d.Lane] = d.Token
		db.processed.add(string(d.Payload))
	}
	return done
}

// dbWorker is a member of the group that stores its work in the database.
type dbWorker struct {
	reader *client.Reader
	// A crash cancels alive, which closes the worker's sockets without a DISCONNECT.
	alive context.Context
	die   context.CancelFunc
	dead  chan struct{}
}

func startDBWorker(t *testing.T, config client.ReaderConfig, db *database) *dbWorker {
	t.Helper()
	k := &dbWorker{dead: make(chan struct{})}
	k.alive, k.die = context.WithCancel(t.Context())
	config.Cluster.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(k.alive, func() { _ = conn.Close() })
		}
		return conn, err
	}
	config.OnStart = func(_ context.Context, g client.Grant) (string, error) { return db.claim(g), nil }
	config.OnStop = func(context.Context, *client.Reader, client.Grant) {} // or it would wait for the odd numbers
	k.reader = openReader(t, config)
	go func() {
		defer close(k.dead)
		for k.alive.Err() == nil {
			err := k.work(db)
			if _, moved := errors.AsType[*client.MovedError](err); err != nil && !moved && k.alive.Err() == nil {
				t.Errorf("a member has failed: %v", err)
				return
			}
		}
	}()
	t.Cleanup(k.crash)
	return k
}

// work commits only even numbers, so that whenever a lane moves the cluster sends finished work again.
func (k *dbWorker) work(db *database) error {
	var even []*client.Delivery
	batch, err := k.reader.ReadBatch(k.alive, 64)
	for _, d := range batch {
		if db.process(d) && d.Seq%2 == 0 {
			even = append(even, d)
		}
	}
	if err != nil {
		return err
	}
	return k.reader.Commit(k.alive, even...)
}

func (k *dbWorker) crash() {
	k.die()
	<-k.dead
	_ = k.reader.Close(k.alive) // only frees it, and reports the commits that the crash has cut off
}

func TestGroupWithItsOwnTokensProcessesEachMessageOnce(t *testing.T) {
	t.Parallel()
	const burst = 1000
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	other := c.Running(leader)[0]
	db := &database{tokens: map[int]string{}, grants: map[int]uint64{}, processed: newMessageCounts[string]()}
	startWorker := func(n *testcluster.Node) *dbWorker { return startDBWorker(t, groupConfig(t, c, n), db) }
	first, second := startWorker(leader), startWorker(other)
	w := openCounter(t, clientConfig(t, c, leader))

	for _, fault := range []func(){
		second.crash,
		func() { startWorker(other) },
		leader.Kill,
		func() { leader.Start() },
		first.crash,
	} {
		w.write(burst)
		db.processed.await(t, strconv.Itoa(w.written-burst/2))
		fault()
	}
	// In each lane, whatever is sent again comes before these.
	w.write(burst)
	for n := w.written; n > 0; n-- {
		db.processed.await(t, strconv.Itoa(n))
	}
	for n := 1; n <= w.written; n++ {
		if times := db.processed.await(t, strconv.Itoa(n)); times != 1 {
			t.Fatalf("message %d was processed %d times", n, times)
		}
	}
	w.finish(c)
}
