package island_test

import (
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
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/island"
	"github.com/braidmq/braidmq/replication/internal/originlog"
	"github.com/braidmq/braidmq/store"
)

var quiet = slog.New(slog.DiscardHandler)

// site is a node in a synctest bubble. Its own store stands in for the cluster.
type site struct {
	t     *testing.T
	fsys  vfs.FS
	store *store.Store

	// The rest belongs to the current run.
	clock *ident.Clock
	ended []*originlog.Ended
	log   *originlog.Log
	// applying guards island and delivered, as a node's lock does.
	applying sync.Mutex
	island   *island.Island
	earlier  island.LogPoint
	// delivered is the payloads that the node's clients were given, by the fork or the cluster.
	delivered []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSite(t *testing.T) *site {
	s := &site{t: t, fsys: vfs.NewMem()}
	var err error
	s.store, err = store.Open(host.Host{FS: s.fsys}, "store", quiet)
	must(t, err)
	t.Cleanup(func() {
		s.stop()
		must(t, s.store.Close())
	})
	s.commit(entry.Barrier{})
	s.restart()
	return s
}

func (s *site) stop() {
	if s.island != nil {
		must(s.t, s.island.Close())
	}
	if s.island = nil; s.log != nil {
		s.log.EndShipping()
	}
}

func (s *site) restart() {
	s.stop()
	s.clock = ident.NewClock(time.Now)
	dir, ended, err := originlog.OpenDir(originlog.Config{
		FS: s.fsys, Dir: "origin", Node: "site", Clock: s.clock, Limit: limits.GiB, Logger: quiet,
		Applied: func(o ident.Incarnation) ident.Seq { return s.store.Origin(o).AppliedThrough },
	})
	must(s.t, err)
	s.ended, s.delivered = ended, nil
	s.log = dir.Create(ident.Origin{Node: "site", Incarnation: ident.NewIncarnation()}, func(err error) { s.t.Error(err) })
}

func (s *site) deliver(applied state.Applied) {
	for _, event := range applied.Events {
		if m, ok := event.(*state.Message); ok {
			s.delivered = append(s.delivered, string(m.Payload))
		}
	}
}

// commit has the cluster apply a command.
func (s *site) commit(command entry.Command) {
	s.applying.Lock()
	defer s.applying.Unlock()
	applied, err := s.store.Apply(s.store.Head().Index+1, entry.Commit{Time: ident.CommitTimeOf(time.Now()), Commands: []entry.Command{command}})
	if err != nil {
		s.t.Error(err)
	}
	if s.log != nil {
		s.log.Applied(s.store.Origin(s.log.Origin().Incarnation).AppliedThrough, nil)
	}
	if s.island == nil {
		s.deliver(applied)
	}
}

// next is what the shipper would send now.
func (s *site) next() entry.Batch {
	batch, err := s.log.Next(false)
	if err != nil {
		s.t.Error(err)
	}
	return batch
}

func (s *site) ship() {
	synctest.Wait()
	for batch := s.next(); batch.Count > 0; batch = s.next() {
		s.commit(batch)
	}
}

func (s *site) cut() {
	s.applying.Lock()
	defer s.applying.Unlock()
	var err error
	s.island, err = island.Open(island.Config{Store: s.store, EndedLogs: s.ended, Log: s.log, PreviousIsland: s.earlier, AwaitSpace: func() {}, Applied: s.deliver})
	must(s.t, err)
	must(s.t, s.island.Load(s.t.Context()))
}

func (s *site) rejoin() {
	s.applying.Lock()
	defer s.applying.Unlock()
	must(s.t, s.island.Finish())
	must(s.t, s.island.Close())
	s.island = nil
}

func (s *site) append(e entry.Entry) {
	if err := s.log.Append(s.t.Context(), e, nil); err != nil {
		s.t.Error(err)
	}
}

func (s *site) publish(payload string) {
	s.append(entry.Entry{Client: "sensor", Op: &entry.Publish{Topic: "t", QoS: 1, Payload: []byte(payload)}})
}
