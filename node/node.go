// Package node runs a BraidMQ node, alone or in a cluster, inside a Go program. The braidmq command is a thin
// layer over it.
//
// Start runs a node with a Config, Node.WaitReady waits until it can accept publishes, and Node.Close stops it.
// Inspect, Recover and Restore work on the data directory of a node that is not running.
package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/datadir"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/mqttbridge"
	"github.com/braidmq/braidmq/node/internal/httpapi"
	"github.com/braidmq/braidmq/replication"
	"github.com/braidmq/braidmq/store"
)

const storeDir = "store"

var errStopping = errors.New("the node is stopping")

// Node is a running node.
type Node struct {
	config      Config
	credentials atomic.Pointer[credentials]
	reloading   sync.Mutex
	// localToken is nil unless the node has made its own admin token.
	localToken *localtoken.Token

	// listeners has an entry for each listener that is on, under the name of its flag.
	listeners  map[string]net.Listener
	store      *store.Store
	replicator *replication.Replicator
	bridge     *mqttbridge.Bridge
	api        *httpapi.API
	// closers undo the steps of open, and run in reverse order.
	closers []func() error

	// running ends when the node begins to stop. stopped is closed when it has stopped, and err is set.
	running context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	err     error
}

// Start opens the data directory and the listeners, and returns while the node is still finding its cluster.
// Clients may connect at once, and are answered when the node is ready. The node runs until ctx ends, Close is
// called, or it fails.
func Start(ctx context.Context, config Config) (*Node, error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{config: config, stopped: make(chan struct{})}
	n.running, n.stop = context.WithCancel(ctx)
	if err := n.open(host.From(ctx)); err != nil {
		n.stop()
		return nil, errors.Join(damage.Explain(config.DataDir, err), n.close())
	}
	go n.run()
	return n, nil
}

func (n *Node) open(h host.Host) error {
	// The files of secrets are read first, so that a mistake in one leaves no data directory behind.
	loaded, err := n.config.loadCredentials()
	if err != nil {
		return err
	}
	n.credentials.Store(loaded)
	clusterKeys, err := n.config.clusterKeys()
	if err != nil {
		return err
	}
	lock, err := datadir.Claim(h.FS, n.config.DataDir)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, lock.Close)

	sockets := n.config.socketLimits(fsutil.MaxOpenFiles())
	limiters := sockets.limiters()
	if err := n.listen(limiters); err != nil {
		return err
	}
	if err := n.createLocalToken(); err != nil {
		return err
	}
	if err := n.openReplica(h, clusterKeys); err != nil {
		return err
	}
	if err := n.serveMQTT(sockets.connections); err != nil {
		return err
	}
	n.serveHTTP(limiters)
	n.logListening(sockets.connections)
	return nil
}

// openReplica opens the store and the replicator. It also gives config.Advertise its default.
func (n *Node) openReplica(h host.Host, clusterKeys []string) (err error) {
	c, hasEphemeralPort := &n.config, false
	if c.Advertise == "" {
		name, port, _ := splitAddr(addressesIn(c.Cluster)[0])
		bound := n.listeners["cluster"].Addr().(*net.TCPAddr)
		if bound.IP.IsUnspecified() {
			if name, err = os.Hostname(); err != nil {
				return fmt.Errorf("cannot tell how peers reach this node, so give --advertise: %w", err)
			}
		}
		c.Advertise, hasEphemeralPort = net.JoinHostPort(name, strconv.Itoa(bound.Port)), port == 0
	}
	if n.store, err = store.Open(h, filepath.Join(c.DataDir, storeDir), c.Logger); err != nil {
		return err
	}
	n.closers = append(n.closers, func() error {
		if err := n.store.Close(); !fsutil.IsFull(err) {
			return err
		}
		return nil // A full disk loses nothing here: the Raft log has what was not flushed.
	})
	n.replicator, err = replication.Open(replication.Config{
		Name:          c.NodeID,
		Dir:           c.DataDir,
		Listener:      n.listeners["cluster"],
		Advertise:     c.Advertise,
		EphemeralPort: hasEphemeralPort,
		Join:          c.Join,
		Expect:        c.Expect,
		ClusterKeys:   clusterKeys,
		LocalAck:      c.Ack == AckLocal,
		LogSize:       c.OriginLogSize,
		Retention:     c.retention(),
		Store:         n.store,
		Host:          h,
		Logger:        c.Logger,
	})
	if err == nil {
		n.closers = append(n.closers, n.replicator.Close)
	}
	return err
}

func (n *Node) serveMQTT(maxConnections int) (err error) {
	c := n.config
	n.bridge, err = mqttbridge.Serve(mqttbridge.Config{
		Listener:      n.listeners["mqtt"],
		MQTTS:         n.listeners["mqtts"],
		WS:            n.listeners["ws"],
		WSS:           n.listeners["wss"],
		TLS:           n.reloadableTLS(func(loaded *credentials) *tls.Config { return loaded.mqttTLS }),
		WSOrigins:     slices.Clone(c.WSOrigins),
		Log:           n.replicator,
		Store:         n.store,
		MaxPacketSize: c.MaxPacketSize,
		MaxKeepalive:  c.MaxKeepalive,
		LocalAck:      c.Ack == AckLocal,
		Rules:         n.credentials.Load().rules,
		Hooks:         c.Hooks,
		Limits: mqttbridge.Limits{
			Connections: maxConnections, Sessions: uint64(c.MaxSessions), Subscriptions: c.MaxSubscriptions,
			Replays: c.MaxReplays, PublishRate: c.MaxPublishRate, Topic: c.topicLimit(),
		},
		Logger: c.Logger,
	})
	return err
}

// run replicates until the node is stopped, fails or is removed from its cluster, and then shuts it down. It
// stops the clients before replication, so that their last progress is still committed.
func (n *Node) run() {
	defer close(n.stopped)
	replicating, stopReplicating := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		result <- n.replicator.Run(replicating, observers{n.bridge, n.api}, n.bridge)
		n.stop()
	}()
	select {
	case <-n.running.Done():
	case <-n.replicator.Dismissed():
		n.stop()
	}
	n.api.Stop(errStopping)
	n.bridge.Close()
	stopReplicating()
	n.err = cmp.Or(<-result, n.close())
	if n.err == nil {
		n.config.Logger.Info("stopped")
	}
}

func (n *Node) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// observers passes each call of replication on to the bridge, and then to the API.
type observers struct{ bridge, api replication.Observer }

func (o observers) Applied(applied state.Applied) {
	o.bridge.Applied(applied)
	o.api.Applied(applied)
}

func (o observers) Interrupted(cause error) {
	o.bridge.Interrupted(cause)
	o.api.Interrupted(cause)
}

// WaitReady returns nil once the node has caught up with its cluster and would accept a publish. It returns an
// error if the node stops or ctx ends first.
func (n *Node) WaitReady(ctx context.Context) error {
	for {
		problem := n.ready()
		switch {
		case problem == nil:
			return nil
		case errors.Is(problem, errStopping):
			return errors.Join(n.Wait(), problem)
		case !wake.Sleep(ctx, 10*time.Millisecond):
			return fmt.Errorf("%w: %w", problem, context.Cause(ctx))
		}
	}
}

func (n *Node) ready() error {
	if n.running.Err() != nil {
		return errStopping
	}
	return n.replicator.Ready()
}

// Wait returns once the node has stopped. The error is nil after an orderly stop.
func (n *Node) Wait() error {
	<-n.stopped
	return n.err
}

// Close stops the node in order: it ends the connections, commits their progress, hands over leadership and
// flushes the store. It returns the same error as Wait.
func (n *Node) Close() error {
	n.stop()
	return n.Wait()
}
