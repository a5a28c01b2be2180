package simulation

import (
	"context"
	"errors"
	"log/slog"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/replication"
	"github.com/braidmq/braidmq/store"
)

// node is a machine, which outlives its runs.
type node struct {
	*world
	name string
	// disk is nil while it is empty, and flushed is what a crash has left on it.
	disk    *vfs.MemFS
	flushed ident.Index
	skew    time.Duration
	// muted keeps its commands on the wire, and lagging keeps commits from it.
	muted, lagging bool
	// run is nil while the node is down.
	*run
}

// run is one process.
type run struct {
	store      *store.Store
	hub        *hub.Hub
	replicator *replication.Simulated
	uplink     uplink
	stop       context.CancelFunc
	shipped    chan error
}

func (r *run) Applied(applied state.Applied) { r.hub.Dispatch(applied) }
func (r *run) Interrupted(cause error)       { r.hub.Interrupt(cause) }

func (n *node) wall() time.Time { return startTime.Add(n.now() + n.skew) }

func (n *node) setClock() {
	most := pick(n.world, 0, 300*time.Millisecond, 5*time.Second, time.Minute)
	n.skew = n.upTo(2*most) - most
	n.note("the clock of %s is off by %v", n.name, n.skew)
}

func (n *node) boot() {
	if n.disk == nil {
		n.disk = vfs.NewCrashableMem()
	}
	st, err := store.Open(host.Host{FS: n.disk}, "store", slog.New(slog.DiscardHandler))
	n.must(err)
	r := &run{store: st, hub: hub.New(st.Head().Position), shipped: make(chan error, 1)}
	r.replicator = replication.NewSimulated(replication.SimulatedConfig{
		Node: n.name, Store: st, Wall: n.wall, Observer: r, Cluster: &r.uplink,
		Incarnation: func() ident.Incarnation { return ident.Incarnation(n.random.Uint64() | 1) },
	})
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	go func() { r.shipped <- r.replicator.Ship(ctx) }()
	n.run = r
	synctest.Wait()
	n.note("%s starts at commit %d", r.replicator.Origin(), st.Head().Index)
	if st.Head().Index != n.flushed {
		n.fail("%s had flushed commit %d, and starts at %d", n.name, n.flushed, st.Head().Index)
	}
}

// halt ends the run, if there is one.
func (n *node) halt() error {
	r := n.run
	if n.run = nil; r == nil {
		return nil
	}
	r.stop()
	err := <-r.shipped
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	return errors.Join(err, r.store.Close())
}

// crash is a power loss: the disk keeps only what was fsynced, if it survives at all.
func (n *node) crash() {
	n.note("%s crashes", n.name)
	n.saw(crashed)
	n.leader.collect(n)
	n.disk, n.flushed = n.disk.CrashClone(vfs.CrashCloneCfg{}), n.store.Flushed()
	n.sawIf(n.flushed > 0 && n.flushed < n.store.Head().Index, crashUndid)
	if n.chance(20) {
		n.saw(diskLost)
		n.disk, n.flushed = nil, 0
	}
	for _, c := range n.conns {
		c.closed = c.closed || c.node == n
	}
	n.must(n.halt())
}

// repair ends each of the node's troubles, sooner or later.
func (n *node) repair() {
	over := func() bool { return n.healing || n.chance(12) }
	if n.run == nil && over() {
		n.boot()
	}
	if n.muted && over() {
		n.note("%s is heard again", n.name)
		n.muted = false
	}
	if n.lagging && over() {
		n.note("%s catches up", n.name)
		n.lagging = false
	}
}

func (n *node) hasGap() bool {
	return len(n.leader.node.store.Origin(n.replicator.Origin().Incarnation).Held) > 0
}

// serves reports whether the node takes connections.
func (n *node) serves() bool {
	if n.run == nil {
		return false
	}
	select {
	case <-n.replicator.Shipping():
		return true
	default:
		return false
	}
}

// follow applies some of what is committed.
func (n *node) follow() {
	if n.run == nil || n.lagging {
		return
	}
	if ahead := n.leader.node; ahead.store.Head().Index > n.store.Head().Index+2 && n.chance(10*n.faultRates.snapshot) {
		n.restore(ahead)
	}
	for index := n.store.Head().Index + 1; int(index) <= len(n.leader.log) && (n.healing || n.chance(90)); index++ {
		n.apply(index)
	}
}

func (n *node) apply(index ident.Index) {
	commit, err := entry.DecodeCommit(n.leader.log[index-1])
	n.must(err)
	applied, err := n.store.Apply(index, commit)
	n.must(err)
	n.note("%s applies commit %d", n.name, index)
	n.audit.applied(n, applied)
	origin := n.replicator.Origin()
	n.replicator.Applied(applied)
	synctest.Wait()
	n.sawIf(n.replicator.Origin() != origin, sealedAlive)
	n.uplink.reach(index)
}

func (n *node) restore(from *node) {
	snapshot, _, err := from.store.Export()
	n.must(err)
	n.must(errors.Join(n.store.Receive(snapshot), snapshot.Close()))
	_, err = n.store.Install()
	n.must(err)
	synctest.Wait()
	head := n.store.Head()
	n.note("%s installs a snapshot of %s at commit %d", n.name, from.name, head.Index)
	n.saw(snapshotTaken)
	if head != from.store.Head() {
		n.fail("a snapshot of %s at %+v has taken %s to %+v", from.name, from.store.Head(), n.name, head)
	}
	n.replicator.Restored(head)
	synctest.Wait()
	n.uplink.reach(head.Index)
}
