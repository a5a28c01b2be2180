package consensus

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/peernet"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
	"github.com/braidmq/braidmq/store"
)

// cluster is real Groups with real logs, in a synctest bubble, where sleeping costs no time.
// It fails the test as soon as two nodes apply different entries at one index.
type cluster struct {
	t       *testing.T
	network *network
	nodes   []*node

	mu      sync.Mutex
	applied map[ident.Index]string
}

type node struct {
	*Group
	cluster *cluster
	id      member.ID
	log     *raftlog.Log
	store   *store.Store
	mux     *peernet.Mux
	// syncDelay and applyDelay slow the next sync of the log's entries and the next apply.
	syncDelay, applyDelay atomic.Int64
	// fillsUp makes the next write of the log's entries find the disk full, after a millisecond.
	fillsUp atomic.Bool
	// leaderChanges counts how often Raft has named another leader, or none.
	leaderChanges atomic.Int64
}

// inCluster runs test on the named nodes, of which the first leads. Those in capitals are voters.
func inCluster(t *testing.T, names string, test func(c *cluster, nodes []*node)) {
	inClusterWithCache(t, limits.RaftCacheBytes, names, test)
}

// inClusterWithCache is inCluster with a choice of the size of each log's cache.
func inClusterWithCache(t *testing.T, cacheBytes int, names string, test func(c *cluster, nodes []*node)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, network: newNetwork(), applied: map[ident.Index]string{}}
		var members []member.Membership
		for _, name := range names {
			n := &node{cluster: c, id: member.ID(name) + "~1", store: memoryStore(t)}
			n.log = openLogOn(t, errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(n.disturbAppend)), cacheBytes)
			c.nodes, members = append(c.nodes, n), append(members, member.Membership{ID: n.id, Voter: name < 'a'})
			t.Cleanup(n.stop)
		}
		for _, n := range c.nodes[1:] {
			n.start(nil)
		}
		c.nodes[0].start(members)
		c.awaitLeader(c.nodes[0])
		c.converge()
		test(c, c.nodes)
	})
}

// disturbAppend delays or fails an append, and not the writes that store a term or a vote.
func (n *node) disturbAppend(op errorfs.Op) error {
	switch {
	case !strings.HasSuffix(op.Path, ".seg") || n.log == nil || n.log.AppendingSince() == nil:
	case op.Kind == errorfs.OpFileSyncData:
		n.delay(&n.syncDelay)
	case op.Kind == errorfs.OpFileWriteAt && n.fillsUp.Swap(false):
		time.Sleep(time.Millisecond)
		return syscall.ENOSPC
	}
	return nil
}

func (n *node) delay(next *atomic.Int64) {
	if d := time.Duration(next.Swap(0)); d > 0 {
		wake.Sleep(n.cluster.t.Context(), d)
	}
}

func (n *node) Self() member.Peer            { return member.Peer{ID: n.id, Addr: string(n.id), Boot: 1} }
func (*node) Generation() ident.Generation   { return 1 }
func (*node) Addr(id member.ID) string       { return string(id) }
func (*node) Learn(member.Peer)              {}
func (*node) ClusterTime() ident.CommitTime  { return ident.CommitTime(time.Now().UnixMilli()) }
func (*node) Await(context.Context)          {}
func (*node) MayHaveMissedTime() bool        { return false }
func (n *node) is(id member.ID) bool         { return id == n.id }
func (n *node) routeTo(other *node) route    { return route{string(n.id), string(other.id)} }
func (n *node) hasApplied(index uint64) bool { return uint64(n.store.Head().Index) >= index }

func (n *node) start(founders []member.Membership) {
	t, network := n.cluster.t, n.cluster.network
	appliedFile, err := OpenAppliedFile(vfs.NewMem(), "applied")
	must(t, err)
	dial := func(_ context.Context, addr string) (net.Conn, error) { return network.dial(route{string(n.id), addr}) }
	n.mux = peernet.Serve(network.listen(string(n.id)), dial, nil, n, quiet)
	n.Group, err = Start(Config{
		Self: n.id, Founders: founders, Log: n.log, AppliedFile: appliedFile, Store: n.store, Mux: n.mux, Clock: n, Logger: quiet,
		Supported: func(*Group) ident.RulesLevel { return 0 },
		Applying:  new(sync.Mutex), Applied: n.checkApplied, Installed: func(state.Head) {},
		Fail: func(err error) { t.Errorf("%s failed: %v", n.id, err) },
	})
	must(t, err)
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			n.leaderChanges.Add(1)
		}
		return false
	}))
}

func (n *node) stop() {
	if n.Group != nil {
		must(n.cluster.t, errors.Join(n.mux.Close(), n.Close()))
		n.Group = nil
	}
}

// entryAt describes an entry of the node's log.
func (n *node) entryAt(index uint64) string {
	var log raft.Log
	if err := n.log.GetLog(index, &log); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%v %x of term %d", log.Type, log.Data, log.Term)
}

func (n *node) checkApplied(applied state.Applied) {
	n.delay(&n.applyDelay)
	c, index := n.cluster, applied.Head.Index
	own := n.entryAt(uint64(index))
	c.mu.Lock()
	defer c.mu.Unlock()
	if other, ok := c.applied[index]; ok && other != own {
		c.t.Errorf("at index %d, %s applied %s, and another node %s", index, n.id, own, other)
	}
	c.applied[index] = own
}

func (n *node) commit() error { return n.CommitAsLeader(n.cluster.t.Context(), entry.Barrier{}) }

// propose has the node log one commit, and returns its index without waiting for a quorum.
func (n *node) propose() uint64 {
	n.submit(n.ctx, forward.Encode(entry.Barrier{}))
	time.Sleep(2 * gatherTime)
	return n.raft.LastIndex()
}

// cut disconnects a node from the others that are named.
func (c *cluster) cut(n *node, others ...*node) {
	for _, other := range others {
		c.network.set(n.routeTo(other), refused)
		c.network.set(other.routeTo(n), refused)
	}
}

func (c *cluster) heal() {
	for _, n := range c.nodes {
		for _, other := range c.nodes {
			c.network.set(n.routeTo(other), healthy)
		}
	}
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	eventually.Check(c.t, func() error {
		if synctest.Wait(); !holds() {
			return errors.New("still waiting until " + what)
		}
		return nil
	})
}

// awaitLeader returns the first of these nodes that leads.
func (c *cluster) awaitLeader(among ...*node) *node {
	c.t.Helper()
	var at int
	c.await("a node leads", func() bool {
		at = slices.IndexFunc(among, func(n *node) bool { return n.Group != nil && n.Leads() })
		return at >= 0
	})
	return among[at]
}

// converge commits once more, and waits until every running member has applied that. Their logs
// must then hold all that any node has ever applied. It returns the leader.
func (c *cluster) converge() (leader *node) {
	c.t.Helper()
	c.await("a commit succeeds", func() bool {
		leader = c.awaitLeader(c.nodes...)
		return leader.commit() == nil
	})
	last := leader.raft.LastIndex()
	for _, n := range c.nodes {
		if n.Group == nil || !leader.IsMember(n.id) {
			continue
		}
		c.await(string(n.id)+" catches up", func() bool { return n.hasApplied(last) })
		c.mu.Lock()
		for index, want := range c.applied {
			if got := n.entryAt(uint64(index)); got != want && uint64(index) >= n.log.First() {
				c.t.Errorf("at index %d, %s has %s, but %s was applied", index, n.id, got, want)
			}
		}
		c.mu.Unlock()
	}
	return leader
}

// expectNoElection returns a check that no node has missed or changed its leader since this call.
func (c *cluster) expectNoElection() (check func()) {
	for _, n := range c.nodes {
		n.leaderChanges.Store(0)
	}
	return func() {
		c.t.Helper()
		for _, n := range c.nodes {
			if changes := n.leaderChanges.Load(); changes > 0 {
				c.t.Errorf("the leader of %s changed %d times", n.id, changes)
			}
		}
	}
}

// send delivers a request as it is, past the checks of the sender's transport.
func (n *node) send(to *node, req raft.AppendEntriesRequest) (resp raft.AppendEntriesResponse) {
	n.cluster.t.Helper()
	req.RPCHeader = n.transport.Header()
	id, addr := raftnet.Server(to.id)
	must(n.cluster.t, n.transport.NetworkTransport.AppendEntries(id, addr, &req, &resp))
	return resp
}
