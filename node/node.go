// Package node runs a BraidMQ node, alone or in a cluster, inside a Go program.
// The braidmq command is a thin layer over it.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/accept"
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

	// listeners are by the name of their port, each for all of its addresses. One that is off is nil.
	listeners  map[string]net.Listener
	replicator *replication.Replicator
	bridge     *mqttbridge.Bridge
	api        *httpapi.API
	// closers undo what open did, last first.
	closers []func() error

	running context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	err     error
}

// Start opens the data directory and the ports, and returns while the node finds
// its cluster. Clients may connect at once: they are answered when it is ready.
// The node runs until ctx ends, Close is called, or it fails.
func Start(ctx context.Context, config Config) (*Node, error) {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	n := &Node{config: config, stopped: make(chan struct{})}
	n.running, n.stop = context.WithCancel(ctx)
	if err := n.open(config, host.From(ctx)); err != nil {
		n.stop()
		return nil, errors.Join(damage.Explain(config.DataDir, err), n.close())
	}
	go n.run(config.Logger)
	return n, nil
}

func (n *Node) open(config Config, h host.Host) (err error) {
	// Read first, so that a slip in one of them leaves no data directory behind.
	loaded, err := config.loadCredentials()
	if err != nil {
		return err
	}
	clusterKeys, err := config.clusterKeys()
	if err != nil {
		return err
	}
	n.credentials.Store(loaded)
	lock, err := datadir.Claim(h.FS, config.DataDir)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, lock.Close)
	sockets := config.share(openFiles())
	doors := sockets.doors()
	if err := n.listen(config, doors); err != nil {
		return err
	}
	if err := n.createLocalToken(); err != nil {
		return err
	}
	_, clusterPort, _ := splitAddr(addressesIn(config.Cluster)[0])
	hasEphemeralPort := config.Advertise == "" && clusterPort == 0
	if config.Advertise == "" {
		if config.Advertise, err = reachable(n.listeners["cluster"].Addr().(*net.TCPAddr), addressesIn(config.Cluster)[0]); err != nil {
			return err
		}
	}

	st, err := store.Open(h, filepath.Join(config.DataDir, storeDir), config.Logger)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, func() error {
		if err := st.Close(); !fsutil.IsFull(err) {
			return err
		}
		return nil // the Raft log has what was not flushed
	})
	retention := state.Policy{Age: config.RetentionAge, Size: entry.Size(config.RetentionSize)}
	if n.replicator, err = replication.Open(replication.Config{
		Name:        config.NodeID,
		Dir:         config.DataDir,
		Listener:    n.listeners["cluster"],
		Advertise:   config.Advertise,
		Join:        config.Join,
		Expect:      config.Expect,
		ClusterKeys: clusterKeys,
		LocalAck:    config.Ack == AckLocal,
		LogSize:     config.OriginLogSize,
		Retention:   retention,
		Store:       st,
		Host:        h,
		Logger:      config.Logger,

		EphemeralPort: hasEphemeralPort,
	}); err != nil {
		return err
	}
	n.closers = append(n.closers, n.replicator.Close)
	topics := topic.Limit{Bytes: config.MaxTopicLength, Levels: config.MaxTopicLevels}
	if n.bridge, err = mqttbridge.Serve(mqttbridge.Config{
		Listener:      n.listeners["mqtt"],
		MQTTS:         n.listeners["mqtts"],
		WS:            n.listeners["ws"],
		WSS:           n.listeners["wss"],
		TLS:           n.mqttTLS(),
		WSOrigins:     slices.Clone(config.WSOrigins),
		Log:           n.replicator,
		Store:         st,
		MaxPacketSize: config.MaxPacketSize,
		MaxKeepalive:  config.MaxKeepalive,
		LocalAck:      config.Ack == AckLocal,
		Rules:         loaded.rules,
		Hooks:         config.Hooks,
		Limits: mqttbridge.Limits{
			Connections: sockets.connections, Sessions: uint64(config.MaxSessions), Subscriptions: config.MaxSubscriptions,
			Replays: config.MaxReplays, PublishRate: config.MaxPublishRate, Topic: topics,
		},
		Logger: config.Logger,
	}); err != nil {
		return err
	}
	n.api = httpapi.New(httpapi.Config{
		Store:      st,
		Replicator: n.replicator,
		Bridge:     n.bridge,
		LocalAck:   config.Ack == AckLocal,
		LogSize:    config.OriginLogSize,
		Retention:  retention,
		MaxBody:    config.MaxPacketSize,
		Topics:     topics,
		Ready:      n.ready,
		Logger:     config.Logger,

		LocalToken:        n.localToken,
		Reload:            n.Reload,
		TokensAfterReload: n.tokensAfterReload,
	})
	n.api.SetTokens(n.adminTokens())
	n.serveHTTP(n.api.Handler(map[string]*accept.Limiter{"mqtt": doors[clients], "http": doors[admins], "cluster": doors[peers]}), config.Logger)
	n.logListening(config, sockets.connections)
	return nil
}

// reachable is the address to advertise for a listener that was asked for addr.
func reachable(bound *net.TCPAddr, addr string) (string, error) {
	name, _, err := net.SplitHostPort(addr)
	if bound.IP.IsUnspecified() {
		name, err = os.Hostname()
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell how peers reach this node, so give --advertise: %w", err)
	}
	return net.JoinHostPort(name, strconv.Itoa(bound.Port)), nil
}

// observers tells each of its members in turn.
type observers []replication.Observer

func (all observers) Applied(applied state.Applied) {
	for _, o := range all {
		o.Applied(applied)
	}
}

func (all observers) Interrupted(cause error) {
	for _, o := range all {
		o.Interrupted(cause)
	}
}

// run stops the clients before replication, which then commits their last progress.
func (n *Node) run(logger *slog.Logger) {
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
	if n.err = cmp.Or(<-result, n.close()); n.err == nil {
		logger.Info("stopped")
	}
}

func (n *Node) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (n *Node) ready() error {
	if n.running.Err() != nil {
		return errStopping
	}
	return n.replicator.Ready()
}

// WaitReady returns once the node has caught up with its cluster and would accept
// a publish, or with an error if the node stops or ctx ends first.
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

// Wait returns once the node has stopped. The error is nil after an orderly stop.
func (n *Node) Wait() error {
	<-n.stopped
	return n.err
}

// Close stops the node in order: it ends its connections, commits their progress,
// hands over leadership and flushes its store. It returns what Wait does.
func (n *Node) Close() error {
	n.stop()
	return n.Wait()
}
