package store

import (
	"errors"
	"fmt"
	"sort"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/store/internal/disk"
	"github.com/braidmq/braidmq/store/internal/kv"
	"github.com/braidmq/braidmq/store/internal/query"
)

// Fork is a copy of a store, to which an island applies its own origin log. Its clients are thus served by the usual
// rules, and their backlog is on disk. After a restart the island builds its fork again.
type Fork struct {
	*Store
	Island state.Island
}

// Fork copies the store, mostly by hard links. It must not run beside Apply. A write to the fork that
// finds the disk full calls awaitSpace, and is then tried once more.
func (s *Store) Fork(node string, awaitSpace func()) (_ *Fork, err error) {
	root := s.newScratchPath()
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("fork the store: %w", err), s.fs.RemoveAll(root))
		}
	}()
	current := s.fs.PathJoin(root, currentDir)
	if err := s.link(current); err != nil {
		return nil, err
	}
	if err := s.log.CopyLastSegment(s.fs.PathJoin(current, logDir)); err != nil {
		return nil, err
	}
	dir := directory{vfs.OnDiskFull(s.fs, awaitSpace), root, &disk.Health{Parent: s.health}}
	copied, err := open(dir, options{s.logger, kv.OpenScratch, s.segmentBytes})
	if err != nil {
		return nil, err
	}
	island := state.Island{Site: ident.SiteOf(node), Base: copied.Head().Position}
	copied.locked(func(r *replica) { r.machine.Fork(island) })
	copied.reads = s.reads
	copied.commitClock.Observe(s.commitClock.Now())
	copied.steadyClock.Observe(s.steadyClock.Now())
	return &Fork{Store: copied, Island: island}, nil
}

// Close removes the fork. It does not flush, which would take time and may find the disk full.
func (f *Fork) Close() error {
	f.stopBackground()
	return errors.Join(f.closeFiles(), f.fs.RemoveAll(f.root))
}

// Reach returns the last position, from after up to through, whose message is not newer than version.
// after must be at or above the island's base, because only there is the log in version order.
func (f *Fork) Reach(after, through ident.Position, version ident.Version) (ident.Position, error) {
	return query.Read(f, func(v *query.View) (_ ident.Position, err error) {
		isNewer := func(i int) bool {
			m, readErr := v.Message(after + ident.Position(i) + 1)
			err = errors.Join(err, readErr)
			return err != nil || m.Stamp.Version > version
		}
		if after >= through || isNewer(0) {
			return after, err
		}
		reach := after + ident.Position(sort.Search(int(through-after), isNewer))
		return reach, err
	})
}

// Site returns the site of the node that an origin ran on, or zero if the origin is unknown.
func (e *engine) Site(incarnation ident.Incarnation) ident.Site {
	if site, ok := e.sites.Load(incarnation); ok {
		return site.(ident.Site)
	}
	o := e.Origin(incarnation)
	if o.Node == "" {
		return 0
	}
	site := ident.SiteOf(o.Node)
	e.sites.Store(incarnation, site)
	return site
}
