package replication

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/replication/internal/raftlog"
	"github.com/braidmq/braidmq/store"
)

// nodeWithoutRaft is a node's store and origin logs in a synctest bubble. The test takes the place
// of Raft, so that it can stop between any two commits.
type nodeWithoutRaft struct {
	*Replicator
	t     *testing.T
	heard recorder
}

// recorder is a Site and an Observer that notes what an island's clients are told.
type recorder []string

func (d *recorder) Cut(*store.Fork)            { *d = append(*d, "cut") }
func (d *recorder) Rejoined(state.Head)        { *d = append(*d, "rejoined") }
func (d *recorder) Stranded(state.Head, error) { *d = append(*d, "stranded") }
func (*recorder) Applied(state.Applied)        {}
func (*recorder) Interrupted(error)            {}

func (d *recorder) ForkApplied(applied state.Applied) {
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			*d = append(*d, string(m.Payload))
		}
	}
}

func openWithoutRaft(t *testing.T, fsys vfs.FS, logSize int64) *nodeWithoutRaft {
	config := Config{LocalAck: true, LogSize: logSize, Host: host.Host{FS: fsys, Now: time.Now}, Logger: slog.New(slog.DiscardHandler)}
	var err error
	if config.Store, err = store.Open(config.Host, "store", config.Logger); err != nil {
		t.Fatal(err)
	}
	b := &nodeWithoutRaft{t: t, Replicator: newReplicator(config)}
	b.raftLog, b.fail = new(raftlog.Log), func(err error) { t.Error(err) }
	b.health.set(nil)
	b.must(b.openOrigins("site"))
	t.Cleanup(func() {
		b.shipper.Release()
		b.must(b.config.Store.Close())
	})
	return b
}

func (b *nodeWithoutRaft) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// work runs until it ends by itself or is stopped, and must not fail.
func (b *nodeWithoutRaft) work(run func(context.Context) error) (stop func()) {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(b.t.Context())
	running.Go(func() {
		if err := run(ctx); err != nil {
			b.t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	b.t.Cleanup(stop)
	synctest.Wait()
	return stop
}

func (b *nodeWithoutRaft) becomeIsland() (stop func()) {
	return b.work(func(ctx context.Context) error { return b.serveAsIsland(ctx, &b.heard, wake.NewSignal()) })
}

func (b *nodeWithoutRaft) publish(payload string) {
	b.t.Helper()
	b.must(b.Append(b.t.Context(), entry.Entry{Epoch: b.NewEpoch(ident.Epoch{}), Op: &entry.Publish{Topic: "t", Payload: []byte(payload)}}, nil))
	synctest.Wait()
}

func (b *nodeWithoutRaft) commit(command entry.Command) {
	b.applying.Lock()
	defer b.applying.Unlock()
	st := b.config.Store
	applied, err := st.Apply(st.Head().Index+1, entry.Commit{Commands: []entry.Command{command}})
	b.must(err)
	b.applied(applied, &b.heard)
}

// take is the next batch that the shipper would send.
func (b *nodeWithoutRaft) take() entry.Batch {
	batch, err := b.shipper.Log().Next(false)
	b.must(err)
	return batch
}
